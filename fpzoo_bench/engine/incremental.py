"""Evaluate a window by recomputing only the activations that it can change."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fpzoo_bench.engine import geometry
from fpzoo_bench.engine.geometry import FIRST_PIXEL_ROW, Layout
from fpzoo_bench.engine.program import Program

TABLE_BYTES = 2**28  # for the look-up tables of a plan's layouts, which number grades squared


class Plan:
    """The layouts for windows of one size."""

    def __init__(self, program: Program, size: tuple[int, int], grades: int) -> None:
        widest = Layout(program, *(geometry.Axis(program, i, size[i]) for i in (0, 1)))
        grades = max(1, min(grades, math.isqrt(TABLE_BYTES // max(1, widest.table_bytes))))
        vertical, self.top_grade = geometry.graded_axes(program, 0, size[0], grades)
        horizontal, self.left_grade = geometry.graded_axes(program, 1, size[1], grades)
        self.layouts = {
            (i, j): Layout(program, down, across)
            for i, down in enumerate(vertical)
            for j, across in enumerate(horizontal)
        }
        self.widest = self.layouts[len(vertical) - 1, len(horizontal) - 1]
        self.sources = sorted({s for layout in self.layouts.values() for s in layout.sources})

    def chunks(self, top: Tensor, left: Tensor, size: int) -> list[tuple[Tensor, Layout]]:
        """Group probes that need similar windows, and give each group the layout that fits."""
        if len(self.layouts) == 1:
            rows = torch.arange(len(top), device=top.device)
            return [(part, self.widest) for part in rows.split(size)]
        i, j = self.top_grade[top.cpu().numpy()], self.left_grade[left.cpu().numpy()]
        order = np.lexsort((np.where(i % 2, -j, j), i))  # snake, so neighbours stay alike
        return [
            (torch.from_numpy(part).to(top.device), self.layouts[i[part].max(), j[part].max()])
            for part in np.split(order, range(size, len(order), size))
        ]


class Cache:
    """Activations of `slots` base images, with room for the windows of each worker's chunk."""

    def __init__(
        self,
        program: Program,
        plan: Plan,
        slots: int,
        chunk: int,
        workers: int,
        device: torch.device,
    ) -> None:
        self.program, self.plan, self.slots = program, plan, slots
        self.images = torch.full((slots, *program.steps[0].shape), torch.nan, device=device)
        self.room = [chunk * area for area in plan.widest.area]
        self.pixels: dict[int, Tensor] = {}
        self.bases: dict[int, Tensor] = {}
        self.windows: dict[int, Tensor] = {}
        for source in plan.sources:
            channels, height, width = program.steps[source].shape
            end = FIRST_PIXEL_ROW + slots * height * width
            pixels = torch.empty(
                end + workers * chunk * plan.widest.area[source], channels, device=device
            )
            pixels[geometry.MINUS_INFINITY_ROW], pixels[geometry.ZERO_ROW] = -torch.inf, 0
            self.pixels[source], self.windows[source] = pixels, pixels[end:]
            self.bases[source] = pixels[FIRST_PIXEL_ROW:end].view(slots, height, width, channels)
        for layout in plan.layouts.values():
            layout.load(slots, self.room, device)
        self.starts = {
            source: [torch.from_numpy(axis.start[source]).to(device) for axis in plan.widest.axes]
            for source in plan.sources
        }

    def fill(self, slot: Tensor, images: Tensor) -> None:
        """Compute the base activations of these slots."""

        def keep(number: int, value: Tensor) -> Tensor:
            if number in self.bases:
                self.bases[number][slot] = value.permute(0, 2, 3, 1)
            return value

        self.images[slot] = images
        self.program.run(
            keep(0, images),
            lambda number, inputs: keep(number, self.program.steps[number].whole(*inputs)),
            until=self.plan.sources[-1],
        )

    def evaluate(
        self,
        layout: Layout,
        slot: Tensor,
        top: Tensor,
        left: Tensor,
        values: Tensor,
        worker: int = 0,
    ) -> Tensor:
        indices, n = layout.indices(slot, top, left, worker), len(slot)
        stored: set[int] = set()

        def gather(tile: geometry.Tile, window: Tensor) -> Tensor:
            if tile.source not in stored:
                stored.add(tile.source)
                window = window.permute(0, 2, 3, 1)
                start = worker * self.room[tile.source]
                room = self.windows[tile.source][start : start + n * layout.area[tile.source]]
                room.view(window.shape).copy_(window)
            rows = self.pixels[tile.source].index_select(0, indices[:, tile.columns].reshape(-1))
            return rows.view(n, tile.height, tile.width, -1).permute(0, 3, 1, 2)

        def run_step(number: int, inputs: list[Any]) -> Any:
            step = self.program.steps[number]
            if number not in layout.tiles:
                return step.whole(*inputs)
            pairs = zip(layout.tiles[number], inputs, strict=True)
            return (step.tile or step.whole)(*(gather(t, x) if t else x for t, x in pairs))

        return self.program.run(values, run_step)

    def adopt(self, probe: Tensor, slot: Tensor, top: Tensor, left: Tensor) -> None:
        """Make probes of the last `evaluate`, in the widest layout, the bases of their slots."""
        vertical, horizontal = self.plan.widest.axes
        for source, (tops, lefts) in self.starts.items():
            height, width = vertical.length[source], horizontal.length[source]
            base = self.bases[source]
            windows = self.windows[source].view(-1, height, width * base.shape[-1])
            places = base.flatten(2).unfold(1, height, 1)
            places = places.unfold(2, windows.shape[-1], base.shape[-1])
            places[slot, tops[top], lefts[left]] = windows[probe]
