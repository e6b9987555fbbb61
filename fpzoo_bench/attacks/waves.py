"""Cosine waves inside patches, and what each image has shown about which of them matter."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fpzoo_bench.attacks.dct import dct_basis
from fpzoo_bench.attacks.patches import Patches
from fpzoo_bench.engine.state import State

COLOURS = ((1.0, 1.0, 1.0), (1.0, 0.0, -1.0), (1.0, -2.0, 1.0))
# A spectrum gives each colour's gradient energy at these shares of the Nyquist frequency.
FREQUENCIES = (0, 0.08, 0.17, 0.35, 0.55, 0.9, 1.4)
BANDS = 32  # for each axis, at most
GREED = 25  # a wave is drawn in proportion to this power of its expected slope
SIMILAR = 0.12  # the distance, in shares of an axis, over which a slope speaks for its neighbours
REUSE, FORGET = 800, 330  # queries after which a wave is new again, and a slope is old


def _similarity(points: Tensor) -> Tensor:
    return (-torch.cdist(points, points).square() / (2 * SIMILAR**2)).exp()


def _edges(length: int) -> Tensor:
    """Each frequency is a band, or if they are too many, the bands widen as they rise."""
    if length <= BANDS:
        return torch.arange(length + 1)
    return (torch.linspace(0, 1, BANDS * 2 // 3).square() * length).round().long().unique()


class Waves:
    """A wave has a place, which is one of the patches, and a band: colour x two frequencies.

    Its expected slope is a factor for the place times one for the band. Each factor is a prior
    times the mean ratio by which similar waves beat their expectation on this image.
    """

    def __init__(self, patches: Patches, spectrum: tuple[tuple[float, ...], ...]) -> None:
        self.patches, channels, device = patches, patches.shape[0], patches.places.device
        colours = torch.tensor(COLOURS) if channels == 3 else torch.eye(channels)
        edges = [_edges(length) for length in patches.size]
        low = torch.cartesian_prod(*(e[:-1] for e in edges))
        width = torch.cartesian_prod(*(e.diff() for e in edges))
        radial = ((low + width / 2) / torch.tensor(patches.size)).norm(dim=1)
        rows = spectrum if channels == 3 else spectrum[:1] * channels
        energy = torch.tensor(np.array([np.interp(radial, FREQUENCIES, row) for row in rows]))
        ranks = torch.cartesian_prod(*(torch.arange(len(e) - 1) / (len(e) - 1) for e in edges))
        self.low, self.width = low.to(device), width.to(device)
        self.colours = F.normalize(colours, dim=1).to(device)
        self.capacity = self.width.prod(1).repeat(channels)
        self.band_prior = energy.flatten().sqrt().to(device, torch.float32)
        self.place_prior = (-2 * patches.places.square().sum(1)).exp()
        self.band_kernel = _similarity(ranks).to(device)
        self.place_kernel = _similarity(patches.places)

    def start(self, s: State) -> None:
        # Sums of ratios, and of their weights.
        s.place_votes, s.band_votes = (
            s.zeros(2, len(self.place_prior)),
            s.zeros(2, len(self.capacity)),
        )
        s.used, s.typical = s.zeros(len(self.place_prior), len(self.capacity)), s.zeros()

    def expected(self, s: State) -> tuple[Tensor, Tensor]:
        place, band = ((v[:, 0] + 1) / (v[:, 1] + 1) for v in (s.place_votes, s.band_votes))
        return place * self.place_prior, band * self.band_prior

    def draw(self, s: State, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """The places, bands and (N, count, C, h, w) pixels of the most promising fresh waves."""
        by_place, by_band = self.expected(s)
        fresh = (1 - s.used / self.capacity).clamp_(min=1e-3).sqrt_()
        slope = fresh.mul_(by_place[:, :, None]).mul_(by_band[:, None]).flatten(1)
        noise = s.uniform(slope.shape[1]).log_().neg_().log_()
        index = slope.log_().sub_(noise, alpha=1 / GREED).topk(count).indices
        place, band = index // len(self.capacity), index % len(self.capacity)
        s.used *= math.exp(-count / REUSE)
        s.used[s.rows[:, None], place, band] += 1
        colour, cell = band // len(self.low), band % len(self.low)
        frequency = self.low[cell] + (s.uniform(count, 2) * self.width[cell]).long()
        down, across = (
            dct_basis(length, s.x.device)[frequency[..., axis]]
            for axis, length in enumerate(self.patches.size)
        )
        plane = down[:, :, None, :, None] * across[:, :, None, None, :]
        return place, band, self.colours[colour][..., None, None] * plane

    def learn(self, s: State, place: Tensor, band: Tensor, slopes: Tensor, rate: Tensor) -> None:
        by_place, by_band = self.expected(s)
        by_place, by_band = by_place.gather(1, place), by_band.gather(1, band)
        s.typical = s.typical.lerp((slopes.abs() / (by_place * by_band)).mean(1), rate)
        sizes = slopes.abs() / (s.typical[:, None] + 1e-30)
        colour = F.one_hot(band // len(self.low), len(self.colours))[..., None]
        similar_bands = (colour * self.band_kernel[band % len(self.low)][:, :, None]).flatten(2)
        for votes, similar, ratio in (
            (s.place_votes, self.place_kernel[place], sizes / (self.place_prior[place] * by_band)),
            (s.band_votes, similar_bands, sizes / (self.band_prior[band] * by_place)),
        ):
            ballots = torch.stack([ratio, torch.ones_like(ratio)], 1)
            votes.baddbmm_(ballots, similar, beta=math.exp(-place.shape[1] / FORGET))
