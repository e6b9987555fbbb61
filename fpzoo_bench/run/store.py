"""A run's folder. Rows are appended as images finish, so a crash loses only images in flight."""

import contextlib
import io
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
import safetensors.torch
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from fpzoo_bench.errors import UserError, brief
from fpzoo_bench.results import (
    FORMAT_VERSION,
    HEADER,
    file_stem,
    format_rows,
    read_record,
    read_results,
    whole_lines,
)
from fpzoo_bench.run.judge import Outcome

_OURS = ("run.json", "results.csv", "examples", "details")


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def _first_difference(stored: Any, wanted: Any, key: str = "") -> str | None:
    if not (isinstance(stored, dict) and isinstance(wanted, dict)):
        return None if stored == wanted else f"{key} is {stored} there and {wanted} here"
    differences = (
        _first_difference(value, wanted.get(name), f"{key}.{name}".lstrip("."))
        for name, value in stored.items()
    )
    return next(filter(None, differences), None)


class Store:
    def __init__(self, folder: Path, record: Mapping[str, Any], save_examples: bool) -> None:
        """`record` becomes run.json. Its `identity` says which experiment this is."""
        self.folder, self.save_examples = folder, save_examples
        self.record = json.loads(json.dumps({"format_version": FORMAT_VERSION, **record}))
        self.csv, self.json = folder / "results.csv", folder / "run.json"

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the folder. One that belongs to another experiment or process is left untouched."""
        self._check()
        with self._writing():
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.folder / ".lock")
            try:
                lock.acquire(timeout=0)
            except filelock.Timeout:
                raise UserError(f"Another process is writing to {self.folder}.") from None
        try:
            with self._writing():
                if not self._check():
                    self.write_record(status="running")
                self._repair()
            yield
        finally:
            lock.release()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(
                f"Cannot write to {self.folder}: {brief(error)}. Finished rows are kept, and the "
                "same command continues the run."
            ) from error

    def _check(self) -> bool:
        """Whether the folder holds this experiment already."""
        if not any((self.folder / name).exists() for name in _OURS):
            return False
        try:
            self.stored = read_record(self.json)
            if difference := _first_difference(self.stored["identity"], self.record["identity"]):
                raise UserError(f"{self.folder} holds a different experiment: {difference}.")
        except UserError as error:
            raise UserError(f"{error} Choose another output_dir.") from error
        return True

    def _repair(self) -> None:
        """Cut off a last line that a crash tore."""
        content = self.csv.read_bytes() if self.csv.exists() else b""
        if HEADER.encode().startswith(content):
            write_atomically(self.csv, HEADER.encode())
        elif not content.startswith(HEADER.encode()):  # another program has saved it
            rows = format_rows(self.rows().to_dict("records"))
            write_atomically(self.csv, (HEADER + rows).encode())
        elif len(kept := whole_lines(content)) < len(content):
            os.truncate(self.csv, len(kept))

    def rows(self) -> pd.DataFrame:
        return read_results(self.csv)

    def write_record(self, **facts: Any) -> None:
        self.stored = self.record | facts
        write_atomically(self.json, (json.dumps(self.stored, indent=2) + "\n").encode())

    def append(self, outcomes: list[Outcome]) -> None:
        """An image's files are written before its row, so a row vouches for them."""
        with self._writing():
            for outcome in outcomes:
                self._write_files(outcome)
            with self.csv.open("ab") as file:
                file.write(format_rows(outcome.row for outcome in outcomes).encode())

    def _write_files(self, outcome: Outcome) -> None:
        about = {"image_id": outcome.row["image_id"]}
        stem = file_stem(about["image_id"])
        if outcome.details:
            content = json.dumps(about | outcome.details).encode()
            write_atomically(self.folder / "details" / f"{stem}.json", content)
        if self.save_examples and outcome.tensors:
            tensors = {name: value.contiguous().clone() for name, value in outcome.tensors.items()}
            content = safetensors.torch.save(tensors, about)
            write_atomically(self.folder / "examples" / f"{stem}.safetensors", content)
            self._write_png(f"{stem}_original", tensors["original"])
            self._write_png(
                f"{stem}_adversarial",
                tensors["adversarial"] if outcome.row["success_8bit"] else None,
            )

    def _write_png(self, name: str, image: Tensor | None) -> None:
        """None removes what an interrupted attempt at this image may have left."""
        path = self.folder / "examples" / f"{name}.png"
        if image is None or len(image) not in (1, 3):
            path.unlink(missing_ok=True)
            return
        file = io.BytesIO()
        to_pil_image((image * 255).round().byte()).save(file, "PNG")
        write_atomically(path, file.getvalue())

    def finish(self, order: list[str], **facts: Any) -> None:
        """Put the rows in the sample's order, and mark the run complete."""
        rows = self.rows()
        position = {image_id: i for i, image_id in enumerate(order)}
        records = sorted(rows.to_dict("records"), key=lambda row: position[row["image_id"]])
        with self._writing():
            write_atomically(self.csv, (HEADER + format_rows(records)).encode())
            self.write_record(status="complete", wall_time_s=float(rows["time_s"].sum()), **facts)
