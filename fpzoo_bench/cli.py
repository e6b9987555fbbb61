"""The command line. It imports torch only once there is a job, so that --help is instant."""

import contextlib
import hashlib
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from fpzoo_bench.compose import CONF_DIR, CONFIG_ERRORS, explain, plain_values
from fpzoo_bench.errors import UserError


@contextlib.contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        sys.exit(f"error: {error}")
    except CONFIG_ERRORS as error:
        sys.exit(f"error: {explain(error)}")
    except KeyboardInterrupt:
        print("\nStopped. Finished rows are kept; the same command continues.", file=sys.stderr)
        sys.exit(130)


def job_folder(values: dict[str, Any], overrides: list[str], sweep: bool) -> Path:
    """A sweep's job, or a run without output_dir, gets a folder named after its settings."""
    from fpzoo_bench.run.experiment import INCIDENTAL

    root = Path(str(values["output_dir"] or "runs")).expanduser()
    if values["output_dir"] and not sweep:
        return root
    named = [o.lstrip("+") for o in overrides if o.lstrip("+").split("=")[0] not in INCIDENTAL]
    readable = re.sub(r"[^\w=,.-]+", "_", ",".join(sorted(named)), flags=re.ASCII)[:160]
    essential = {key: value for key, value in values.items() if key not in INCIDENTAL}
    digest = hashlib.sha256(json.dumps(essential, sort_keys=True).encode()).hexdigest()
    return root / f"{readable or 'default'}_{digest[:8]}"


def run_job(cfg: DictConfig, sweep: bool) -> None:
    from fpzoo_bench.run.config import Config
    from fpzoo_bench.run.experiment import run_experiment
    from fpzoo_bench.run.summary import closing_summary

    launch, values = HydraConfig.get(), plain_values(cfg)
    config = Config.from_values(values)
    if config.hparams != config.attack["small"].preset:
        print(f"This attack has no {config.hparams} preset: using its defaults.", file=sys.stderr)
    folder = job_folder(values, list(launch.overrides.task), sweep)
    rows, record = run_experiment(config, folder, launch.job.num if sweep else 0)
    print(closing_summary(rows, record, folder), flush=True)


@hydra.main(config_path=str(CONF_DIR), config_name="config", version_base="1.3")
def dispatch(cfg: DictConfig) -> None:
    if HydraConfig.get().mode == RunMode.MULTIRUN:
        run_job(cfg, sweep=True)  # Hydra goes on to the other jobs, and raises the error after them
    else:
        with one_line_errors():
            run_job(cfg, sweep=False)


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors instead of printing them
    if os.getcwd() not in sys.path:  # as `python -m` does, so that model.factory is found
        sys.path.append(os.getcwd())
    with one_line_errors():
        dispatch()
