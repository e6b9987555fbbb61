"""The fast paths compute the model's own function."""

import random

import pytest
import torch
from support import attack, cnn, images, run, seeded
from torch import nn
from torch.nn import functional as F

from fpzoo_bench.engine import winograd
from fpzoo_bench.engine.dense import DenseEngine
from fpzoo_bench.engine.device import strict_float32
from fpzoo_bench.engine.queries import Probes, expand
from fpzoo_bench.engine.select import select_engine
from fpzoo_bench.engine.trace import trace
from fpzoo_bench.engine.windowed import Tuning, WindowedEngine

DEVICES = [
    "cpu",
    pytest.param(
        "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
    ),
]


class Branches(nn.Module):
    def __init__(self, first, second, concatenate):
        super().__init__()
        self.first, self.second, self.concatenate = first, second, concatenate

    def forward(self, x):
        a, b = self.first(x), self.second(x)
        return (
            torch.cat([a[:, :4], b[:, :4]], 1)
            if self.concatenate == "sliced"
            else (torch.cat([a, b], 1) if self.concatenate else (a + b).relu_())
        )


def random_network(rng):
    def same(outputs):
        kernel, dilation = (rng.choice([1, 3, 5]), rng.choice([1, 3])), rng.choice([1, 2])
        return nn.Conv2d(8, outputs, kernel, 1, "same", dilation, rng.choice([1, 2, 4]))

    def convolution():
        kernel, stride = (
            (rng.randint(1, 4), rng.randint(1, 4)),
            (rng.randint(1, 2), rng.randint(1, 2)),
        )
        padding, dilation = rng.randint(0, 2), rng.randint(1, 2)
        return nn.Conv2d(8, 8, kernel, stride, padding, dilation, rng.choice([1, 2, 8]))

    def norm():
        layer = nn.BatchNorm2d(8)
        for values in (layer.running_mean, layer.running_var, layer.weight, layer.bias):
            values.data.uniform_(0.3, 1.3)
        return layer

    kinds = [
        convolution,
        lambda: nn.Sequential(convolution(), norm(), nn.ReLU(inplace=True)),
        lambda: nn.Sequential(norm(), rng.choice([nn.SiLU(), nn.PReLU(8), nn.Hardswish()])),
        lambda: nn.MaxPool2d(3, rng.randint(1, 2), rng.randint(0, 1), ceil_mode=rng.random() < 0.5),
        lambda: nn.AvgPool2d(3, rng.randint(1, 2), 1, count_include_pad=rng.random() < 0.7),
        lambda: Branches(same(8), rng.choice([nn.Identity(), same(8)]), False),
        lambda: Branches(same(4), same(4), rng.choice([True, "sliced"])),
    ]
    layers = [nn.Conv2d(3, 8, 3, padding=1), *(rng.choice(kinds)() for _ in range(3))]
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(4))


def random_probes(rng, base, size, each):
    """Half of the corners lie on the borders."""
    count = len(base) * each
    top, left = (
        torch.tensor(
            [
                rng.choice([0, n - k, rng.randint(0, n - k), rng.randint(0, n - k)])
                for _ in range(count)
            ]
        )
        for n, k in zip(base.shape[2:], size, strict=True)
    )
    rows, values = torch.arange(len(base)), images(count, (3, *size), rng.randrange(999))
    parts = rows, rows.repeat_interleave(each), top, left, values
    return Probes(base, *(part.to(base.device) for part in parts))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(24))
@torch.no_grad()
def test_windows_equal_the_whole_model(seed, device):
    rng = random.Random(seed)
    base = images(3, (3, rng.randint(44, 52), rng.randint(44, 52)), seed).to(device)
    model = seeded(lambda: random_network(rng), seed).eval().to(device)
    seeded(lambda: model(base))
    fixed_shapes = seed % 3 == 0  # as on a GPU
    tuning = Tuning(4, 4, 2, 1 if fixed_shapes else 3, 0, 1 + (seed % 3 == 1), fixed_shapes)
    size = rng.randint(1, 5), rng.randint(1, 5)
    with strict_float32(torch.device(device)):
        engine = WindowedEngine(trace(model, base[:2]), tuning, torch.device(device))
        probes = random_probes(rng, base, size, 9)
        scores = engine.share(engine.plan(size, tuning.grades), probes)
        assert torch.allclose(scores, model(expand(probes)), atol=1e-5)
        for step in range(4):  # a random search: one image accepts its probe, one may jump
            probes = random_probes(rng, base, size, 1)
            scores = engine.walk(engine.plan(size, 1), probes)
            assert torch.allclose(scores, model(expand(probes)), atol=1e-5)
            base = torch.stack([expand(probes)[0], base[1], base[2] * (0.9 if step % 2 else 1)])


@pytest.mark.parametrize("side", [2, 4])
@pytest.mark.parametrize(
    ("size", "padding"), [((8, 8), [1, 1]), ((7, 10), [0, 0]), ((3, 5), [2, 1])]
)
def test_winograd_equals_the_direct_sum(side, size, padding):
    x, weight, bias = seeded(
        lambda: (torch.randn(2, 5, *size), torch.randn(6, 5, 3, 3), torch.randn(6))
    )
    ours = winograd.convolve(x, winograd.prepare(weight, side), bias, padding, side)
    assert torch.allclose(ours, F.conv2d(x, weight, bias, padding=padding), atol=1e-4)


class Noisy(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x)


class Gate(nn.Module):
    def forward(self, x):
        return x * x.mean((2, 3), keepdim=True).sigmoid()


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (nn.Sequential(Gate(), cnn()), "reaches all"),
        (nn.Sequential(Noisy(), cnn()), "random"),
        (lambda x: torch.from_numpy(x.numpy().mean((2, 3))), "tracing failed"),
    ],
)
def test_what_windows_cannot_serve_is_dense_and_says_why(model, reason):
    rows = attack(model, images(2, (3, 32, 32)), "attack.max_iterations=1")
    engine = rows.attrs["run"]["engine"]
    assert engine["path"] != "incremental" and reason in engine["reason"]


@torch.no_grad()
def test_a_wrong_fast_path_is_caught_at_the_start(monkeypatch):
    model = nn.Sequential(
        *seeded(lambda: [nn.Conv2d(3, 32, 3), nn.Conv2d(32, 32, 3)]), cnn(32)
    ).eval()
    share = WindowedEngine.share
    monkeypatch.setattr(WindowedEngine, "share", lambda *arguments: share(*arguments) * 1.01)
    engine = select_engine(model, images(1, (3, 32, 32))[0])
    assert not isinstance(engine, WindowedEngine) and "disagrees" in engine.reason


def test_the_engine_changes_no_count():
    job = "n_images=4 attack.max_iterations=3 attack.h=0.01 attack.c=1"
    (fast, record), (plain, _) = run(job, "fast"), run(f"{job} engine=plain", "plain")
    assert record["engine"]["path"] == "incremental"
    assert list(fast["queries"]) == list(plain["queries"])
    assert list(fast["l2"].dropna()) == pytest.approx(list(plain["l2"].dropna()), rel=0.02)


def test_the_chunk_halves_when_memory_runs_out():
    def cramped(x):
        if len(x) > 5:
            raise torch.OutOfMemoryError
        return x.flatten(1)

    engine, x = DenseEngine(cramped, 32), images(20)
    assert torch.equal(engine(x), x.flatten(1)) and engine.chunk == 4


def test_tf32_is_off_during_a_run_and_restored_after():
    model, seen = cnn(), set()

    def watched(x):
        seen.add(torch.backends.cudnn.conv.fp32_precision)
        return model(x)

    before = torch.backends.cudnn.conv.fp32_precision
    attack(watched, images(1), "max_queries=9")
    assert seen == {"ieee"} and torch.backends.cudnn.conv.fp32_precision == before != "ieee"


def test_lower_precision_is_still_judged_in_float32():
    rows, record = run(
        "attack=square threat.norm=linf precision=bfloat16 n_images=3 max_queries=150"
    )
    assert record["precision"] == "bfloat16" and rows["success"].any()
    assert (rows["margin"][rows["success"]] < 0).all()
