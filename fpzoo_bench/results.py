"""The format of a run's files, for those who write them and those who read them."""

import csv
import hashlib
import io
import json
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from fpzoo_bench.errors import UserError, brief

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
_OF_A_SUCCESS = ("queries_to_success", "margin", "l2")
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


def file_stem(image_id: str) -> str:
    """A name that is safe everywhere, and differs for different ids."""
    if image_id.isascii() and image_id.isdigit():
        return image_id
    readable = re.sub(r"[^A-Za-z0-9]+", "_", image_id)[-80:]
    return f"{readable}_{hashlib.sha256(ascii(image_id).encode()).hexdigest()[:10]}"


def read_record(path: Path) -> dict[str, Any]:
    """A run.json."""
    try:
        record = json.loads(path.read_bytes())
        version, _, _ = record["format_version"], record["identity"], record["config"]["attack"]
    except FileNotFoundError:
        raise UserError(f"{path.parent} holds results without a run.json.") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not a record of a run.") from error
    if version != FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, which needs a newer fpzoo_bench.")
    return record


def whole_lines(content: bytes) -> bytes:
    """Without a last line that a crash tore."""
    end = content.rfind(b"\n") + 1
    while content.count(b'"', 0, end) % 2:  # that line break is inside a quoted cell
        end = content.rfind(b"\n", 0, end - 1) + 1
    return content[:end]


def read_results(path: Path, torn: bool = False) -> pd.DataFrame:
    """Rows as they were written, also after a spreadsheet has saved them.

    `torn`: the run has not finished, so its last line may be incomplete.
    """
    try:
        content = path.read_bytes()
        text = (whole_lines(content) if torn else content).decode("utf-8-sig")
        header = re.search(r"(?i)[^\r\n]*image_id[^\r\n]*", text[:10_000])
        if not header:
            raise UserError(f"{path} has no header with the column image_id.")
        cells = pd.read_csv(
            io.StringIO(text[header.start() :]),
            sep=max(",;\t|", key=header[0].count),
            dtype="string",
            keep_default_na=False,
            index_col=False,
        )
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (OSError, pd.errors.ParserError) as error:
        raise UserError(f"Cannot read {path}: {brief(error)}") from error
    cells.columns = cells.columns.str.strip().str.lower()
    if missing := [column for column in COLUMNS if list(cells.columns).count(column) != 1]:
        raise UserError(f"{path} must have each column once: check {', '.join(missing)}.")
    cells = cells[list(COLUMNS)].astype("string").fillna("")
    unset = cells[cells["status"].str.strip() == ""]
    cells = cells.drop([number for number, *row in unset.itertuples() if not "".join(row).strip()])
    columns = {}
    for kind in sorted(set(COLUMNS.values())):  # a kind at once, for trees of many files
        names = [name for name in COLUMNS if COLUMNS[name] == kind]
        typed = _typed(_stacked(cells, names).str.strip(), kind, path).array
        for number, name in enumerate(names):
            columns[name] = typed[number * len(cells) : (number + 1) * len(cells)]
    rows = pd.DataFrame({name: columns[name] for name in COLUMNS})
    won = rows["success"]
    for name, wrong, reason in (
        ("status", ~rows["status"].isin(STATUSES), "is not a status"),
        ("success", won != (rows["status"] == "success"), "contradicts the status"),
        *((name, won & rows[name].isna(), "is empty for a success") for name in _OF_A_SUCCESS),
    ):
        if wrong.any():
            _refuse(path, _stacked(cells, [name]), wrong, reason)
    return rows


def _stacked(cells: pd.DataFrame, names: list[str]) -> pd.Series:
    return pd.concat([cells[name] for name in names], keys=names)


def _typed(cells: pd.Series, kind: str, path: Path) -> pd.Series:
    if kind == "string":
        return cells.str.removeprefix("'").mask(cells == "")
    if kind == "bool":
        words = cells.str.lower()
        true = words.isin(["true", "1"])
        _refuse(path, cells, ~true & ~words.isin(["false", "0"]), "is neither True nor False")
        return true.astype(bool)
    if kind == "Int64":  # 1.000 could be one or a thousand
        cells = cells.str.replace(r"[.,]0{1,2}$", "", regex=True)
        _refuse(path, cells, ~cells.str.fullmatch(r"\d{0,18}"), "is not a plain whole number")
        return cells.mask(cells == "").astype("int64[pyarrow]").astype(kind)
    decimal = cells.str.replace(",", ".")
    number = decimal.str.fullmatch(r"(?i)([-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf))?")
    _refuse(path, cells, ~number, "is not a plain number")
    if cells.str.contains(".", regex=False).any():
        _refuse(path, cells, decimal != cells, "has a comma, where other rows have a point")
    return decimal.mask(cells == "").astype("float64[pyarrow]").astype(kind)


def _refuse(path: Path, cells: pd.Series, wrong: pd.Series, reason: str) -> None:
    if wrong.any():
        name, row = cells.index[wrong.argmax()]
        raise UserError(f"{path}, row {row + 1}: {name} '{cells[name, row]}' {reason}.")
