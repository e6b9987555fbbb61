"""Find the runs in a tree of folders, and merge their shards."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fpzoo_bench.errors import UserError
from fpzoo_bench.results import file_stem, read_record, read_results
from fpzoo_bench.stats import Summary


@dataclass(eq=False)
class Run:
    record: dict[str, Any]
    rows: pd.DataFrame
    folders: list[Path]

    @property
    def config(self) -> dict[str, Any]:
        return self.record["config"]

    @property
    def attack(self) -> dict[str, Any]:
        return self.config["attack"]

    @property
    def subject(self) -> tuple[str, str]:
        """The dataset and the model. Other weights than the published ones make another model."""
        model = self.config["model"]
        own = model.get("checkpoint") or not model.get("pretrained", True)
        return self.config["dataset"]["name"], model["label"] + (" (own weights)" if own else "")

    @property
    def simulated(self) -> bool:
        return self.record["access"] == "simulated"

    @property
    def complete(self) -> bool:
        return len(self.rows) == self.record["sample_size"]

    @functools.cached_property
    def summary(self) -> Summary:
        return Summary.of(self.rows, self.config["max_queries"])

    def file(self, kind: str, image_id: str, suffix: str) -> Path | None:
        paths = (folder / kind / f"{file_stem(image_id)}{suffix}" for folder in self.folders)
        return next((path for path in paths if path.exists()), None)

    @functools.cached_property
    def details(self) -> dict[str, dict[str, Any]]:
        """What a multi-objective attack stored for each image, in the rows' order."""
        if not any((folder / "details").is_dir() for folder in self.folders):
            return {}
        found = {}
        for image_id in self.rows["image_id"]:
            if path := self.file("details", image_id, ".json"):
                try:
                    found[image_id] = json.loads(path.read_bytes())
                except ValueError as error:
                    raise UserError(f"{path} is not valid JSON.") from error
        return {image_id: facts for image_id, facts in found.items() if "front" in facts}


def find_runs(root: Path) -> list[Run]:
    folders = sorted({p.parent for name in ("run.json", "results.csv") for p in root.rglob(name)})
    if not folders:
        raise UserError(f"There is no run.json in or below {root}.")
    runs: dict[str, Run] = {}
    for folder in folders:
        record, table = read_record(folder / "run.json"), folder / "results.csv"
        running = record["status"] != "complete"
        if running and not table.exists():
            continue
        rows = read_results(table, torn=running)
        twice = rows["image_id"][rows["image_id"].duplicated()]
        if len(twice) or len(rows) > record["sample_size"]:
            what = f"image {twice.iloc[0]} twice" if len(twice) else "more rows than its sample"
            raise UserError(f"{table} has {what}.")
        identity = {k: v for k, v in record["identity"].items() if k not in ("shard", "num_shards")}
        run = runs.setdefault(json.dumps(identity, sort_keys=True), Run(record, rows, []))
        if run.folders:  # another shard, or a copy
            run.rows = pd.concat([run.rows, rows], ignore_index=True).drop_duplicates("image_id")
        run.folders.append(folder)
    return [run for run in runs.values() if len(run.rows)]
