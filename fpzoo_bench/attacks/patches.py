"""A grid of overlapping patches with soft edges."""

import math

import torch
from torch import Tensor

from fpzoo_bench.engine.queries import crop
from fpzoo_bench.engine.state import State


class Patches:
    def __init__(self, shape: tuple[int, ...], device: torch.device, side: float, taper: float):
        """`side` is a share of the image's. A patch fades out as a sine to the power `taper`."""
        self.shape, self.size = shape, [max(1, round(side * n)) for n in shape[1:]]
        self.stride = side / 3
        line = torch.linspace(side - 1, 1 - side, 1 + round((1 - side) / self.stride)) / 2
        self.places = torch.cartesian_prod(line, line).to(device)  # centres, from the image's
        down, across = (((torch.arange(n) + 0.5) * math.pi / n).sin() ** taper for n in self.size)
        self.envelope = (down[:, None] * across).to(device)

    def corners(self, centres: Tensor) -> tuple[Tensor, Tensor]:
        top, left = (
            (centres[..., axis] * full + (full - size) / 2).round().long().clamp(0, full - size)
            for axis, (full, size) in enumerate(zip(self.shape[1:], self.size, strict=True))
        )
        return top, left

    def near(self, s: State, place: Tensor) -> tuple[Tensor, Tensor]:
        """The corners of patches at (N, Q) places, shifted at random within the grid's stride."""
        return self.corners(self.places[place] + (s.uniform(place.shape[1], 2) - 0.5) * self.stride)

    def energy(self, images: Tensor) -> Tensor:
        """(N, places): the squared norm of each patch."""
        top, left = self.corners(self.places.expand(len(images), -1, -1))
        squares = crop(images.square().sum(1, keepdim=True), top, left, *self.size)
        return (squares * self.envelope**2).sum((2, 3, 4))
