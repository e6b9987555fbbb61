"""3x3 convolutions with fewer multiplications (Lavin and Gray's use of Winograd's algorithm).

A CPU runs a direct convolution at its arithmetic peak, so only less arithmetic can be faster.
Tiles of side 2 round no worse than the direct sum. Tiles of side 4 round about three times worse.
"""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_POINTS: dict[int, list[float]] = {2: [0, 1, -1], 4: [0, 1, -1, 0.5, -2]}


@functools.cache
def _transforms(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """For inputs along one axis, and for kernels and outputs along both."""

    def powers(count: int) -> Tensor:  # at the points, and at infinity
        finite = np.vander(_POINTS[side], count, increasing=True)
        return torch.from_numpy(np.vstack([finite, np.eye(count)[-1]]))

    kernel, output = powers(3), powers(side).T.contiguous()
    inputs = powers(side + 2).inverse().T.float().contiguous()
    return inputs, torch.kron(kernel, kernel), torch.kron(output, output).float()


@functools.cache
def best_side(images: int, height: int, width: int, inputs: int, outputs: int, most: int) -> int:
    """The tile side that is clearly cheapest for outputs of this size, or 0 for a direct sum."""
    # In multiply-adds: transforming one value, and fetching one weight. Fitted on AVX2; wider
    # vectors speed up the arithmetic more than the memory.
    wide = 1 if torch.backends.cpu.get_cpu_capability() == "AVX2" else 2
    transform, fetch, call = 40 * wide, 20 * wide, 4e6 * wide
    costs = {0: 0.9 * images * height * width * 9 * inputs * outputs}
    for side in (side for side in _POINTS if side <= most):
        tiles = images * -(-height // side) * -(-width // side)
        each = (tiles + fetch) * inputs * outputs + tiles * transform * (inputs + outputs)
        costs[side] = (side + 2) ** 2 * each + call
    return min(costs, key=costs.__getitem__)


def prepare(weight: Tensor, side: int) -> Tensor:
    """(points, input channels, output channels)."""
    flat = weight.double().flatten(2).permute(2, 1, 0).flatten(1)
    return (_transforms(side)[1] @ flat).float().view(-1, weight.shape[1], len(weight))


def convolve(x: Tensor, prepared: Tensor, bias: Tensor, padding: list[int], side: int) -> Tensor:
    to_points, _, from_points = _transforms(side)
    n, span, channels = len(x), side + 2, len(bias)
    height, width = (size + 2 * pad - 2 for size, pad in zip(x.shape[2:], padding, strict=True))
    rows, columns = -(-height // side), -(-width // side)
    below, right = padding[0] + -height % side, padding[1] + -width % side
    x = x.permute(0, 2, 3, 1)
    if below or right:
        x = F.pad(x, (0, 0, padding[1], right, padding[0], below))
    tiles = x.unfold(1, span, side).unfold(2, span, side).permute(4, 5, 0, 1, 2, 3)
    points = to_points @ (to_points @ tiles.reshape(span, -1)).view(span, span, -1)
    products = torch.bmm(points.view(span**2, n * rows * columns, -1), prepared)
    tiles = (from_points @ products.view(span**2, -1)).view(side, side, n, rows, columns, channels)
    y = x.new_empty(n, rows, side, columns, side, channels)
    torch.add(tiles.permute(2, 3, 0, 4, 1, 5), bias, out=y)
    y = y.view(n, rows * side, columns * side, channels)[:, :height, :width]
    return y.contiguous().permute(0, 3, 1, 2)
