"""The format of results.csv, for those who write it and those who read it."""

import csv
import io
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

FORMAT_VERSION = 1
STATUSES = ("success", "failed", "misclassified", "error")
COLUMNS = {
    "image_id": "string",
    **dict.fromkeys(["label", "target", "clean_pred", "adv_pred"], "Int64"),
    "status": "string",
    **dict.fromkeys(["success", "success_8bit"], "bool"),
    **dict.fromkeys(["queries", "queries_to_success", "iterations"], "Int64"),
    **dict.fromkeys(["margin", "l2", "linf"], "float64"),
    "l0": "Int64",
    **dict.fromkeys(["rms_normalized", "ssim", "psnr", "time_s"], "float64"),
    "backward_passes": "Int64",
    **dict.fromkeys(["access", "error"], "string"),
}
HEADER = ",".join(COLUMNS) + "\n"
Row = dict[str, Any]
_FORMULA_START = ("=", "+", "-", "@", "\t", "\r", "'")


def as_text(text: str) -> str:
    """Keep a spreadsheet from running text as a formula."""
    return "'" + text if text.startswith(_FORMULA_START) else text


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.8g}"
    if isinstance(value, str):
        return as_text(value)
    return "" if value is None or value is pd.NA else str(value)


def format_rows(rows: Iterable[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [_cell(row.get(column)) for column in COLUMNS] for row in rows
    )
    return text.getvalue()


def read_results(file: Path | io.StringIO) -> pd.DataFrame:
    frame = pd.read_csv(file, dtype=COLUMNS, keep_default_na=False, na_values=[""])
    for column in ("image_id", "error"):
        frame[column] = frame[column].str.removeprefix("'")
    return frame
