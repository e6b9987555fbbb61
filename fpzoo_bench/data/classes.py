"""From what a user calls a class to the model's number for it. Never by a folder's rank."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from timm.data import ImageNetInfo

from fpzoo_bench.data.imagenet import wordnet_labels
from fpzoo_bench.errors import UserError

CIFAR10 = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").casefold().split())


class ClassNames:
    def __init__(self, names: Sequence[str] | None = None, known: str | None = None) -> None:
        """`names` in the model's order; else `known`, the dataset that it was trained on."""
        self.names = names or (CIFAR10 if known == "cifar10" else None)
        self.imagenet = known == "imagenet" and not names

    @functools.cached_property
    def numbers(self) -> dict[str, set[int]]:
        numbers: dict[str, set[int]] = defaultdict(set)
        for number, name in enumerate(self.names or ()):
            numbers[_fold(name)].add(number)
        if self.imagenet:
            info = ImageNetInfo()
            for number in range(info.num_classes()):
                description = info.index_to_description(number)
                for name in (description, *description.split(",")):
                    numbers[_fold(name)].add(number)
        return numbers

    def number(self, name: str, what: str) -> int:
        matches = self.numbers.get(_fold(name), set())
        if len(matches) == 1:
            return next(iter(matches))
        if matches:
            raise UserError(f"'{name}' ({what}) names the classes {sorted(matches)}: use a number.")
        if whole := re.fullmatch(r"\+?(\d{1,9})([.,]0{1,2})?", name.strip(), re.ASCII):
            return int(whole[1])
        if name in wordnet_labels() and not self.names:
            return wordnet_labels()[name]
        raise UserError(
            f"'{name}' ({what}) is no class number, WordNet id or known class name. Set "
            "model.class_names, or dataset.labels=predicted to go without labels."
        )
