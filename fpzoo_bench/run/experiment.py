"""From settings to a finished folder."""

import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from fpzoo_bench import __version__
from fpzoo_bench.engine.device import describe, resolve_device
from fpzoo_bench.errors import UserError
from fpzoo_bench.files import resolve_data_dir
from fpzoo_bench.run.config import Config
from fpzoo_bench.run.job import Job
from fpzoo_bench.run.naming import INCIDENTAL
from fpzoo_bench.run.sample import draw_rows, read_sample
from fpzoo_bench.run.store import Store

_PACKAGES = ("torch", "torchvision", "timm", "numpy", "pillow", "hydra-core")


def resolved_config(job: Job) -> dict[str, Any]:
    """Every setting, with the values that the image size and the attack's defaults gave."""
    values = job.config.model_dump(mode="json", exclude={"attack"}, serialize_as_any=True)
    attack = job.attack.model_dump(mode="json", serialize_as_any=True)
    attack["label"] = job.attack.label or type(job.attack).__name__
    threat = {"norm": job.threat.norm, "radius": job.threat.radius}
    return values | {"attack": attack, "threat": threat}


def describe_run(job: Job) -> dict[str, Any]:
    config = resolved_config(job)
    hashes = {**job.hashes, "sample_sha256": job.sample.sha256}
    identity = {key: value for key, value in config.items() if key not in INCIDENTAL} | hashes
    for group in ("dataset", "model", "proxy"):  # the hashes stand for the files, wherever they are
        identity[group] = {
            k: v for k, v in (config[group] or {}).items() if k not in ("path", "checkpoint")
        }
    return {
        "config": config,
        "versions": {
            "fpzoo_bench": __version__,
            "python": platform.python_version(),
            **{name: metadata.version(name) for name in _PACKAGES},
        },
        "device": str(job.device),
        "hardware": describe(job.device),
        "precision": job.config.precision,
        "access": job.attack.access,
        "image_shape": list(job.example.shape),
        "sample_size": len(job.sample.items),
        **hashes,
        "identity": identity,
    }


def prepare_job(config: Config, job_number: int = 0) -> Job:
    device, data_dir = resolve_device(config.device, job_number), resolve_data_dir(config.data_dir)
    source = config.dataset.load(data_dir, config.model.classes())
    model = config.model.load(data_dir)
    rows = draw_rows(source.ids, config.n_images, config.seed, config.shuffle, config.skip)
    sample = read_sample(source, rows, model.resize)
    return Job(config, model, sample, device)


def run_experiment(
    config: Config, folder: Path, job_number: int = 0
) -> tuple[pd.DataFrame, dict[str, Any]]:
    return run_in_folder(prepare_job(config, job_number), folder)


def run_in_folder(job: Job, folder: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Do what the folder still lacks, and return its rows and its run.json."""
    store = Store(folder, describe_run(job), job.config.save_examples)
    ids = [item.image_id for item in job.sample.items]
    with store.claim():
        finished = set(store.rows()["image_id"])
        if strangers := finished - set(ids):
            raise UserError(f"{store.csv} has a row for '{min(strangers)}', which is not sampled.")
        mine = range(job.config.shard, len(ids), job.config.num_shards)
        pending = [index for index in mine if ids[index] not in finished]
        for outcomes in job.run(pending) if pending else []:
            store.append(outcomes)
        if pending or store.stored["status"] != "complete":
            store.finish(ids, **job.facts)
        return store.rows(), store.stored
