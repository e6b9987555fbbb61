"""Pick the fastest engine that agrees with the plain model."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn

from fpzoo_bench.engine import streams
from fpzoo_bench.engine.dense import DenseEngine
from fpzoo_bench.engine.queries import Probes, expand
from fpzoo_bench.engine.trace import Untraceable, trace
from fpzoo_bench.engine.windowed import Tuning, WindowedEngine
from fpzoo_bench.errors import brief

Precision = Literal["float32", "bfloat16", "float16"]
# Tracing takes about a second, which a run with fewer input values than this cannot win back.
SMALL_RUN = 10_000_000
TOLERANCE = 1e-4  # of the largest score


def tune(shape: torch.Size, device: torch.device, batch_size: int | None) -> Tuning:
    """On a CPU, chunks that stay in its caches; on a GPU, chunks that fill it."""
    side = math.sqrt(shape[-1] * shape[-2])
    if device.type == "cpu":
        chunk = (2048 if side <= 64 else 1024) / side * max(1, torch.get_num_threads() / 2)
        tuning = Tuning(1 << round(math.log2(max(1, chunk))), 0, 0, 4, 1e7, False)
    else:
        chunk = 1 << round(math.log2(max(1, min(2048, 2**23 / side**2))))
        tuning = Tuning(chunk, 0, 0, 1, 5e8, device.type == "cuda" and side <= 64)
    most = batch_size or 2 * tuning.chunk + 2 * tuning.chunk * (side > 64)
    return replace(
        tuning,
        chunk=min(tuning.chunk, most),
        window_chunk=min(most, tuning.chunk * (2 if side <= 64 else 4)),
        bases=max(2, tuning.chunk // 4),
    )


def select_engine(
    model: nn.Module,
    example: Tensor,
    *,
    plain: bool = False,
    batch_size: int | None = None,
    precision: Precision = "float32",
    most_queries: float = math.inf,
) -> DenseEngine:
    """`example` is one image on the model's device. The engine's `reason` explains a fallback."""
    tuning = tune(example.shape, example.device, batch_size)
    engine = DenseEngine(model, tuning.chunk)
    if plain:
        engine.reason = "engine=plain"
    elif most_queries * example.numel() < SMALL_RUN:
        engine.reason = "the run is too small to repay tracing"
    else:
        try:
            engine = _checked(model, example, tuning, precision == "float32")
        except Exception as error:  # the user's model, traced by torch: anything may be raised
            engine.reason = f"tracing failed: {brief(error, 160)}"
    if precision != "float32":
        engine = DenseEngine(_autocast(engine.forward, precision), engine.chunk, engine.reason)
    return engine


def _autocast(forward: Callable[[Tensor], Tensor], precision: str) -> Callable[[Tensor], Tensor]:
    def run(images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, getattr(torch, precision)):
            return forward(images).float()

    return run


def _checked(model: nn.Module, example: Tensor, tuning: Tuning, windows: bool) -> DenseEngine:
    """Trace the model, then compare whole images and windows, corners included, with it."""
    plain = DenseEngine(model, tuning.chunk)
    _, height, width = example.shape
    noise = streams.uniform(torch.tensor([1, 2], device=example.device), *example.shape)
    base = torch.stack([example, (example + noise[0]) / 2])
    size = max(1, height // 8), max(1, width // 8)
    row, top, left = torch.tensor(
        [[0, 0, 1], [0, height - size[0], height // 2 - 1], [width - size[1], 0, width // 2 - 1]],
        device=example.device,
    ).clamp(min=0)
    values = noise[1, :, : size[0], : size[1]].expand(3, -1, -1, -1).contiguous()
    probes = Probes(base, row.unique(), row, top, left, values)
    expected = plain(probes)

    def agrees(scores: Tensor) -> bool:
        return bool((scores - expected).abs().max() <= TOLERANCE * expected.abs().max())

    program = trace(model, base)
    if not agrees(DenseEngine(program.run, tuning.chunk)(expand(probes))):
        raise Untraceable("the traced graph disagrees with the model, which may be random")
    if not windows:
        return DenseEngine(program.run, tuning.chunk)
    engine = WindowedEngine(program, tuning, example.device)
    if not engine.pays(engine.plan((1, 1), 1), 2**20, 0):
        engine.reason = "a change reaches all of the early layers, so windows save nothing"
    elif not agrees(engine.share(engine.plan(size, 1), probes)):
        reason = "the incremental path disagrees with the model"
        return DenseEngine(program.run, tuning.chunk, reason)
    return engine
