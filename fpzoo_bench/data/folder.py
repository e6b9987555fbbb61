"""The user's own images: in class folders, with a CSV of labels, or unlabelled."""

import csv
import io
import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from fpzoo_bench.data.classes import ClassNames, read_text
from fpzoo_bench.data.images import image_files, open_image
from fpzoo_bench.data.source import Source
from fpzoo_bench.errors import UserError

_FILE_HEADERS = {"file", "filename", "filepath", "path", "image", "imageid", "imagename", "name"}
_FILE_HEADERS |= {"imagepath", "imagefile", "img", "id"}
_LABEL_HEADERS = ["label", "labels", "truelabel", "class", "classid", "classname", "category"]
_LABEL_HEADERS += ["target", "y"]


def load_folder(root: Path, labels: str, classes: ClassNames) -> Source:
    """`labels` is auto, folders, predicted or the path of a CSV file."""
    if not root.is_dir():
        raise UserError(f"dataset.path: there is no folder {root}.")
    paths = image_files(root)
    if not paths:
        raise UserError(f"dataset.path: there are no images in {root}.")
    # Bytes that are not UTF-8 in a file's name could not be written to results.csv.
    ids = [
        os.fsencode(p.relative_to(root).as_posix()).decode(errors="backslashreplace") for p in paths
    ]
    if labels == "auto":
        labels = _guess_layout(root, ids)
    known: list[int | None] = [None] * len(ids)
    if labels == "folders":
        # An image beside the class folders is a stray, such as a chart.
        paths = [path for path, name in zip(paths, ids, strict=True) if "/" in name]
        ids = [name for name in ids if "/" in name]
        known = [classes.number(name.partition("/")[0], f"folder in {root}") for name in ids]
    elif labels != "predicted":
        table = Path(labels).expanduser()
        listed = _read_labels(root / table if (root / table).exists() else table, ids, classes)
        present = dict(zip(ids, paths, strict=True))
        ids = sorted(listed)
        paths, known = [present.get(name, root / name) for name in ids], [listed[n] for n in ids]
    return Source(ids, known, lambda i: open_image(paths[i]), None)


def _guess_layout(root: Path, ids: Sequence[str]) -> str:
    files = [path for path in sorted(root.iterdir()) if not path.name.startswith((".", "~$"))]
    tables = [path.name for path in files if path.suffix.lower() in (".csv", ".tsv")]
    named = [name for name in tables if Path(name).stem.lower() == "labels"]
    in_folders = sum("/" in name for name in ids) * 2 >= len(ids)
    several = len({name.partition("/")[0] for name in ids if "/" in name}) > 1
    if named or (len(tables) == 1 and not (in_folders and several)):
        return (named or tables)[0]
    if in_folders:
        return "folders"
    if tables:
        raise UserError(f"{root} has several tables ({', '.join(tables)}): set dataset.labels.")
    return "predicted"


def _fold(name: str) -> str:
    """A path as it compares across systems."""
    name = unicodedata.normalize("NFC", name.strip()).replace("\\", "/")
    return str(PurePosixPath(name)).casefold()


def _table(path: Path) -> list[tuple[int, list[str]]]:
    """Rows that hold something, with their line numbers, under the delimiter that splits most."""
    text = read_text(path)
    try:
        readings = [
            [
                (line, [cell.strip() for cell in row])
                for line, row in enumerate(csv.reader(io.StringIO(text), delimiter=delimiter), 1)
                if any(map(str.strip, row))
            ]
            for delimiter in ",;\t|"
        ]
    except csv.Error as error:
        raise UserError(f"{path} is not a CSV file: {error}.") from error
    return max(readings, key=lambda rows: sum(len(row) > 1 for _, row in rows))


def _read_labels(path: Path, ids: Sequence[str], classes: ClassNames) -> dict[str, int | None]:
    """A listed file that is missing is kept, and gets an error row."""
    spellings: dict[str, set[str]] = defaultdict(set)
    for name in ids:
        file = PurePosixPath(_fold(name))
        for spelling in (file, file.with_suffix(""), file.name, file.stem):
            spellings[str(spelling)].add(name)
    exact = set(ids)

    def images(cell: str) -> set[str]:
        parts = _fold(cell).split("/")  # a path may start above the dataset's folder
        endings = (spellings.get("/".join(parts[i:])) for i in range(len(parts)))
        return {cell} if cell in exact else next(filter(None, endings), set())

    rows = _table(path)
    files, labels, first = _columns(
        path, rows, [[bool(images(c)) for c in r] for _, r in rows[:50]]
    )
    listed: dict[str, int | None] = {}
    for line, row in rows[first:]:
        cell, label = (row[column] if column < len(row) else "" for column in (files, labels))
        where, matches = f"line {line} of {path}", images(cell)
        if len(matches) > 1:
            raise UserError(f"{where}: '{cell}' could be {' or '.join(sorted(matches)[:2])}.")
        if (first and row == rows[first - 1][1]) or not (matches or (cell and label)):
            continue  # a repeated header, or a remark
        name, number = next(iter(matches), cell), classes.number(label, f"label on {where}")
        if listed.setdefault(name, number) != number:
            raise UserError(f"{where}: {name} has two different labels.")
    if not exact & set(listed):
        raise UserError(f"{path} names none of the images in its folder.")
    return listed


def _columns(
    path: Path, rows: list[tuple[int, list[str]]], is_image: list[list[bool]]
) -> tuple[int, int, int]:
    """The columns of files and of labels, and the first row of data."""
    for number, (_, row) in enumerate(rows[: len(is_image)]):
        headers = ["".join(filter(str.isalnum, cell.casefold())) for cell in row]
        labels = [headers.index(name) for name in _LABEL_HEADERS if name in headers]
        files = [i for i, header in enumerate(headers) if header in _FILE_HEADERS]
        if labels and files:
            votes = [sum(flags[i : i + 1] == [True] for flags in is_image) for i in files]
            if headers.count(headers[labels[0]]) > 1:
                raise UserError(f"{path} has two columns called '{row[labels[0]]}'.")
            return files[votes.index(max(votes))], labels[0], number + 1
    for number, flags in enumerate(is_image):  # no known header: two columns will do
        filled = [i for i, cell in enumerate(rows[number][1]) if cell]
        if len(filled) == 2 and any(flags):
            files_first = flags[filled[0]]
            return filled[not files_first], filled[files_first], number
    raise UserError(f"{path} needs a header with the columns 'file' and 'label'.")
