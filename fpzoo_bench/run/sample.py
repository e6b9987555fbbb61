"""Which images a run attacks, and their pixels as the model takes them."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor

from fpzoo_bench.data.images import to_rgb
from fpzoo_bench.data.source import Source
from fpzoo_bench.errors import UserError, brief
from fpzoo_bench.streams import key_of


@dataclass(frozen=True)
class Item:
    row: int  # in the source
    image_id: str
    label: int | None  # None: take the model's prediction
    error: str | None = None


@dataclass(frozen=True)
class Sample:
    items: list[Item]
    load: Callable[[Item], Tensor]
    sha256: str  # of ids, labels and decoded pixels, before any resizing
    n_classes: int | None
    of_class: Callable[[int], list[Item]]  # from the whole dataset, sampled or not


def draw_rows(
    ids: Sequence[str], n: int, seed: int, shuffle: bool = True, skip: int = 0
) -> list[int]:
    """The first n after `skip`, in an order set by the seed and the ids alone.

    So a larger sample contains a smaller one, and `skip` gives disjoint ones.
    """
    rows = list(range(len(ids)))
    if shuffle:
        rows.sort(key=lambda row: key_of("sample", seed, ids[row]))
    if skip >= len(rows):
        raise UserError(f"skip={skip} leaves none of the dataset's {len(rows)} images.")
    return sorted(rows[skip : skip + n])


def read_sample(
    source: Source, rows: list[int], resize: Callable[[Image.Image], Image.Image] | None
) -> Sample:
    """Decode each image once, to hash it and to find those that cannot be read."""
    digest, items = hashlib.sha256(), []
    sizes: dict[tuple[int, int], str] = {}

    def decode(row: int) -> Image.Image:
        with source.open(row) as image:
            return to_rgb(image)

    for row in rows:
        image_id, label, error = source.ids[row], source.labels[row], None
        digest.update(ascii((image_id, label)).encode())
        try:
            image = decode(row)
            digest.update(image.tobytes())
            sizes.setdefault(image.size, image_id)
        except Exception as problem:  # each decoder has its own exceptions
            unknown = isinstance(problem, Image.UnidentifiedImageError)
            error = f"unreadable image: {'unknown format' if unknown else brief(problem)}"
        items.append(Item(row, image_id, label, error))
    if not sizes:
        raise UserError(f"No sampled image can be read. {items[0].image_id}: {items[0].error}")
    if len(sizes) > 1 and resize is None:
        first, second = (f"{name} is {w}x{h}" for (w, h), name in list(sizes.items())[:2])
        raise UserError(f"The images differ in size ({first}, {second}): set model.input_size.")

    def load(item: Item) -> Tensor:
        image = decode(item.row)
        return pil_to_tensor(resize(image) if resize else image).to(torch.float32) / 255

    @functools.cache
    def of_class(label: int) -> list[Item]:
        pairs = enumerate(zip(source.ids, source.labels, strict=True))
        return [Item(row, image_id, label) for row, (image_id, other) in pairs if other == label]

    return Sample(items, load, digest.hexdigest(), source.n_classes, of_class)
