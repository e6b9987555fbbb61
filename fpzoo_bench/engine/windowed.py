"""Route window queries through the incremental path wherever that pays."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fpzoo_bench.engine.dense import DenseEngine
from fpzoo_bench.engine.geometry import Layout
from fpzoo_bench.engine.incremental import Cache, Plan
from fpzoo_bench.engine.program import Program
from fpzoo_bench.engine.queries import Probes, expand
from fpzoo_bench.engine.replay import Replay
from fpzoo_bench.engine.workers import spread

# Each new window size costs a plan, a cache and new kernels, which only a steady size repays.
STEADY = 24


@dataclass(frozen=True)
class Tuning:
    chunk: int  # whole images in one call
    window_chunk: int  # windows in one call
    bases: int  # cached images, when each has many probes
    grades: int  # window lengths for each axis; 1 keeps every shape fixed
    tile_overhead: float  # multiply-adds that fit in the fixed time of handling one tile
    workers: int = 1  # threads that each take whole chunks
    replay: bool = False  # CUDA graphs


class WindowedEngine(DenseEngine):
    """Many probes of an image share one pass over it.

    With one probe an image, as in a random search, the base is kept from call to call instead,
    and a probe that the attack accepted becomes the new base without another pass.
    """

    def __init__(self, program: Program, tuning: Tuning, device: torch.device) -> None:
        super().__init__(program.run, tuning.chunk)
        self.program, self.tuning, self.device = program, tuning, device
        self.window_chunk, self.workers = tuning.window_chunk, tuning.workers
        self.plan = functools.lru_cache(maxsize=16)(functools.partial(Plan, program))
        self.streak: tuple[tuple[int, ...], int] = (), 0  # the last walks' size, and their count
        self.reset()

    def reset(self) -> None:
        self.cache: Cache | None = None
        self.last: tuple[Tensor, Tensor, Tensor, Tensor] | None = None  # the last walk's probes
        self.evaluators: dict[Layout, Callable[..., Tensor]] = {}
        self.forward = self._fixed(self.program.run, self.chunk)

    def shrink(self) -> None:
        self.window_chunk = max(1, self.window_chunk // 2)
        self.reset()
        super().shrink()

    def evaluate(self, queries: Tensor | Probes) -> Tensor:
        if isinstance(queries, Tensor):
            return super().evaluate(queries)
        size, images = tuple(queries.values.shape[-2:]), len(queries.base)
        walking = len(queries) <= images
        if walking:
            self.streak = size, self.streak[1] + 1 if size == self.streak[0] else 1
            if self.streak[1] < STEADY or int(queries.slot.max()) >= self.window_chunk:
                return super().evaluate(queries)
        plan = self.plan(size, 1 if walking else self.tuning.grades)
        if not self.pays(plan, len(queries), 0 if walking else images):
            return super().evaluate(queries)
        scores = self.walk(plan, queries) if walking else self.share(plan, queries)
        self.windowed_queries += len(queries)
        return scores

    def pays(self, plan: Plan, probes: int, bases: int) -> bool:
        calls = -(-probes // self.window_chunk)
        overhead = calls * len(plan.sources) * self.tuning.tile_overhead
        work = probes * plan.widest.work + bases * self.program.work + overhead
        return bool(plan.sources) and work < 0.9 * probes * self.program.work

    def _fixed(self, function: Callable[..., Tensor], most: int) -> Callable[..., Tensor]:
        return Replay(function, most) if self.tuning.replay else function

    def _cache(self, plan: Plan, slots: int) -> Cache:
        if self.cache is None or self.cache.plan is not plan or self.cache.slots != slots:
            self.cache, self.last, self.evaluators = None, None, {}  # free before allocating
            self.cache = Cache(
                self.program, plan, slots, self.window_chunk, self.workers, self.device
            )
            self.evaluators = {
                layout: self._fixed(
                    functools.partial(self.cache.evaluate, layout), self.window_chunk
                )
                for layout in plan.layouts.values()
            }
        return self.cache

    def _fill(self, cache: Cache, slot: Tensor, images: Tensor) -> None:
        for i in range(0, len(slot), self.chunk):
            cache.fill(slot[i : i + self.chunk], images[i : i + self.chunk])

    def share(self, plan: Plan, probes: Probes) -> Tensor:
        cache, self.last = self._cache(plan, self.tuning.bases), None
        firsts = torch.arange(0, len(probes.base) + cache.slots, cache.slots, device=self.device)
        bounds = torch.searchsorted(probes.row, firsts).tolist()
        order: list[Tensor] = []
        scores: list[Tensor] = []
        for group, images in enumerate(probes.base.split(cache.slots)):
            start, stop = bounds[group : group + 2]
            if start == stop:
                continue
            self._fill(cache, torch.arange(len(images), device=self.device), images)
            mine = replace(probes[start:stop], row=probes.row[start:stop] - group * cache.slots)
            chunks = plan.chunks(mine.top, mine.left, self.window_chunk)
            parts = [(mine[rows], layout) for rows, layout in chunks]
            scores += spread(self._evaluate_part, parts, self.workers)
            order += [rows + start for rows, _ in chunks]
        return torch.cat(scores)[torch.cat(order).argsort()]

    def _evaluate_part(self, worker: int, part: tuple[Probes, Layout]) -> Tensor:
        probes, layout = part
        batch = probes.row, probes.top, probes.left, probes.values
        return (
            self.evaluators[layout](*batch, worker) if worker else self.evaluators[layout](*batch)
        )

    def walk(self, plan: Plan, probes: Probes) -> Tensor:
        cache = self._cache(plan, self.window_chunk)
        wanted = cache.images.index_copy(0, probes.slot, probes.base)
        if self.last is not None:
            slot, top, left, images = self.last
            [accepted] = (images == wanted[slot]).flatten(1).all(1).nonzero(as_tuple=True)
            if len(accepted):
                cache.adopt(accepted, slot[accepted], top[accepted], left[accepted])
                cache.images[slot[accepted]] = images[accepted]
        stale = (cache.images[probes.slot] != probes.base).flatten(1).any(1)
        self._fill(cache, probes.slot[stale], probes.base[stale])
        slot = probes.slot[probes.row]
        self.last = slot, probes.top.clone(), probes.left.clone(), expand(probes)
        return self.evaluators[plan.widest](slot, probes.top, probes.left, probes.values)
