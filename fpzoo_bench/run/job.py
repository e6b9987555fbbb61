"""Wire a model, a sample and an attack together, and run them."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import torch
from tqdm import tqdm

from fpzoo_bench.engine.dense import DenseEngine
from fpzoo_bench.engine.device import keep_freed_memory, strict_float32
from fpzoo_bench.engine.oracle import Oracle
from fpzoo_bench.engine.select import select_engine, tune
from fpzoo_bench.files import resolve_data_dir
from fpzoo_bench.models.classifier import LoadedModel
from fpzoo_bench.models.proxy import Proxy
from fpzoo_bench.run.config import Config
from fpzoo_bench.run.judge import Judge, Outcome
from fpzoo_bench.run.preflight import check_proxy, preflight, require_gradients
from fpzoo_bench.run.sample import Sample
from fpzoo_bench.run.scheduler import Scheduler


class Progress:
    def __init__(self, total: int, shown: bool) -> None:
        self.bar = tqdm(total=total, unit="image", disable=not shown, miniters=0, mininterval=0.5)
        self.queries = self.attacked = self.successes = 0
        self.began = time.perf_counter()

    def add_queries(self, count: int) -> None:
        self.queries += count
        rate = self.queries / (time.perf_counter() - self.began)
        text = f"success {self.successes}/{self.attacked}, {rate:,.0f} queries/s"
        self.bar.set_postfix_str(text, refresh=False)
        self.bar.update(0)

    def add_outcomes(self, outcomes: list[Outcome]) -> None:
        statuses = [outcome.row["status"] for outcome in outcomes]
        self.successes += statuses.count("success")
        self.attacked += statuses.count("success") + statuses.count("failed")
        self.add_queries(0)
        self.bar.update(len(outcomes))


class Job:
    def __init__(
        self, config: Config, model: LoadedModel, sample: Sample, device: torch.device
    ) -> None:
        keep_freed_memory()
        self.config, self.model, self.device = config, model.classifier.to(device), device
        with self.arithmetic():
            self.sample, self.example, scores = preflight(
                self.model, sample, device, config.batch_size, config.check_accuracy
            )
            self.hashes = {"weights_sha256": model.weights_hash()}
            self.attack = config.attack_for(*self.example.shape[1:])
            self.threat = config.threat_for(self.attack)
            self.proxy = self.load_proxy(scores)
        self.facts: dict[str, Any] = {}  # known once the job has run

    def load_proxy(self, scores: torch.Tensor) -> Proxy | None:
        if not (self.attack.needs.proxy and self.config.proxy):
            return None
        loaded = self.config.proxy.load(resolve_data_dir(self.config.data_dir))
        proxy = Proxy(loaded, *self.example.shape[1:]).to(self.device)
        with loaded.classifier.adopting_modules(self.device):
            check_proxy(proxy, self.example, scores, self.attack.needs.proxy == "gradients")
        self.hashes["proxy_sha256"] = loaded.weights_hash()
        return proxy

    @contextlib.contextmanager
    def arithmetic(self) -> Iterator[None]:
        with torch.no_grad(), strict_float32(self.device):
            yield

    def run(self, indices: list[int]) -> Iterator[list[Outcome]]:
        """Attack these items of the sample."""
        with self.arithmetic():
            began = time.perf_counter()
            scheduler = self.scheduler(len(indices))
            preparing = time.perf_counter() - began
            progress = Progress(len(indices), self.config.progress)
            scheduler.oracle.on_queries = progress.add_queries
            with progress.bar:
                for outcomes in scheduler.run(indices):
                    progress.add_outcomes(outcomes)
                    yield outcomes
        self.facts = {
            "engine": self.engine.describe(),
            "prepare_time_s": preparing,
            "model_time_s": scheduler.oracle.model_seconds,
        }

    def example_of(self, label: int, k: int) -> torch.Tensor | None:
        try:
            return self.sample.load(self.sample.of_class(label)[k]).to(self.device)
        except (IndexError, OSError, ValueError):  # too few, or unreadable
            return None

    def scheduler(self, images: int) -> Scheduler:
        config, needs = self.config, self.attack.needs
        white_box = needs.access == "gradients" or self.attack.access == "simulated"
        if white_box:
            require_gradients(self.model, self.example)
        self.engine = select_engine(
            self.model,
            self.example,
            plain=config.engine == "plain" or needs.access == "gradients",
            batch_size=config.batch_size,
            precision=config.precision,
            differences=needs.differences and not needs.coarse,
            most_queries=images * config.max_queries,
        )
        std = torch.tensor(config.dataset.std, device=self.device)
        channels = len(self.example)
        std = (std if channels == 3 else std.mean().expand(channels))[:, None, None]
        oracle = Oracle(
            self.engine,
            self.threat,
            config.max_queries,
            config.targeted,
            std,
            config.defense,
            labels_only=needs.access == "labels",
            tolerance=1e-5 if config.precision == "float32" else 3e-2,
            example_of=self.example_of,
            proxy=self.proxy,
            _model=self.model if white_box else None,
        )
        tuning = tune(self.example.shape, self.device, config.batch_size)
        plain = DenseEngine(self.model, tuning.chunk)
        judge = Judge(plain, config.defense, self.threat, config.targeted, std)
        width = min(tuning.window_chunk, -(-8 * tuning.window_chunk // self.attack.step_cost))
        width = tuning.chunk if white_box else width
        width = 1 if needs.alone else config.in_flight or width
        return Scheduler(
            self.attack, oracle, judge, self.sample, config.seed, width, config.save_examples
        )
