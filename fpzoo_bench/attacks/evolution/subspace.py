"""The two small networks with which MOEA/PSL learns where the good solutions lie."""

import math

import torch
from torch import Tensor

from fpzoo_bench.attacks.evolution.operators import Operators

EPOCHS = 10
RATE = 0.1


class RBM:
    """A restricted Boltzmann machine on the mask columns where the training rows disagree."""

    def __init__(
        self, masks: Tensor, hidden: int, random: Operators, batch: int, shared_bias: bool
    ) -> None:
        """`shared_bias` gives each unit the sum of all units' bias steps, as PlatEMO does."""
        self.random, self.unanimous = random, masks[0]
        self.columns = (masks != masks[0]).any(0).nonzero()[:, 0]
        data = masks[:, self.columns]
        # Each bias is one more row or column of the weights, whose partner unit is always on.
        self.weights = 0.1 * random.normal(hidden + 1, len(self.columns) + 1)
        self.weights[-1], self.weights[:, -1] = 0, 0
        velocity, data = torch.zeros_like(self.weights), _with_one(data)
        for _ in range(EPOCHS):
            for rows in random.uniform(len(data)).argsort().split(batch):
                visible = data[rows]
                before = self._hidden(visible)
                chances = self._visible(random.bernoulli(before))
                sample = random.bernoulli(chances)
                after = self._hidden(sample)
                steps = (visible - sample).mean(0), (before - after).mean(0)
                biases = [
                    0.9 * old + RATE * (step.sum() if shared_bias else step)
                    for old, step in zip((velocity[-1], velocity[:, -1]), steps, strict=True)
                ]
                hidden_units, units = torch.cat([before, -after]), torch.cat([visible, chances])
                velocity.addmm_(hidden_units.T, units, beta=0.9, alpha=RATE / len(rows))
                velocity[-1], velocity[:, -1] = biases
                self.weights += velocity

    def _hidden(self, visible: Tensor) -> Tensor:
        return _last_on((visible @ self.weights.T).sigmoid_())

    def _visible(self, hidden: Tensor) -> Tensor:
        return _last_on((hidden @ self.weights).sigmoid_())

    def encode(self, masks: Tensor) -> Tensor:
        return self.random.bernoulli(self._hidden(_with_one(masks[:, self.columns])))[:, :-1]

    def decode(self, codes: Tensor) -> Tensor:
        masks = self.unanimous.repeat(len(codes), 1)
        masks[:, self.columns] = self.random.bernoulli(self._visible(_with_one(codes)))[:, :-1]
        return masks


def _with_one(rows: Tensor) -> Tensor:
    return torch.cat([rows, rows.new_ones(len(rows), 1)], 1)


def _last_on(rows: Tensor) -> Tensor:
    rows[:, -1] = 1
    return rows


class Autoencoder:
    """A denoising autoencoder with one sigmoid hidden layer, on min-max scaled columns."""

    def __init__(self, reals: Tensor, hidden: int, random: Operators) -> None:
        self.low, high = reals.aminmax(dim=0)
        self.span = high - self.low
        rows, variables = reals.shape
        bound = 4 * math.sqrt(6 / (variables + hidden))
        self.inner = random.uniform(hidden, variables + 1).sub_(0.5).mul_(2 * bound)
        self.outer = random.uniform(hidden + 1, variables).sub_(0.5).mul_(2 * bound)
        clean = self._scaled(reals)
        noisy = _with_one(random.uniform(rows, variables).lt_(0.5).mul_(clean))
        inner_velocity, outer_velocity = torch.zeros_like(self.inner), torch.zeros_like(self.outer)
        slope = torch.ops.aten.sigmoid_backward
        for _ in range(EPOCHS):
            codes = (noisy @ self.inner.T).sigmoid_()
            output = (_with_one(codes) @ self.outer).sigmoid_()
            error = slope(output - clean, output)
            code_error = slope(error @ self.outer[:-1].T, codes)
            self.outer -= outer_velocity.addmm_(
                _with_one(codes).T, error, beta=0.5, alpha=RATE / rows
            )
            self.inner -= inner_velocity.addmm_(code_error.T, noisy, beta=0.5, alpha=RATE / rows)

    def _scaled(self, reals: Tensor) -> Tensor:
        return (reals - self.low).mul_((1 / self.span).nan_to_num_(0, 0, 0))

    def encode(self, reals: Tensor) -> Tensor:
        return (_with_one(self._scaled(reals)) @ self.inner.T).sigmoid_()

    def decode(self, codes: Tensor) -> Tensor:
        return (_with_one(codes) @ self.outer).sigmoid_().mul_(self.span).add_(self.low)
