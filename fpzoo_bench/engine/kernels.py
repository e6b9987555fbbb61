"""A convolution with the batch norm, residual sum and ReLU that follow it folded in."""

from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional as F

from fpzoo_bench.engine import winograd


@dataclass
class Conv:
    weight: Tensor
    bias: Tensor
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    groups: int
    largest_tile: int  # of Winograd's algorithm
    relu: bool = False
    owns_residual: bool = False  # no later step reads it, so the sum may overwrite it
    _packed: dict[tuple[int, ...] | int, Tensor] = field(default_factory=dict)

    def fold(self, scale: Tensor, shift: Tensor) -> None:
        """Absorb a following `output * scale + shift`."""
        self.weight = (self.weight * scale[:, None, None, None]).float()
        self.bias = (self.bias * scale + shift).float()

    def whole(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        return self._run(x, residual, self.padding)

    def tile(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """For an input that already holds its surroundings."""
        return self._run(x, residual, [0, 0])

    def _run(self, x: Tensor, residual: Tensor | None, padding: list[int]) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        native = x.is_cpu and not torch.is_autocast_enabled("cpu")
        if native and (side := self._winograd_side(x, padding)):
            if side not in self._packed:
                self._packed[side] = winograd.prepare(self.weight, side)
            y = winograd.convolve(x, self._packed[side], self.bias, padding, side)
        elif native and torch.backends.mkldnn.is_available():
            return self._fused(x, residual, padding)
        else:
            self.weight = self.weight.contiguous(memory_format=torch.channels_last)
            layout = self.stride, padding, self.dilation, self.groups
            y = F.conv2d(x, self.weight, self.bias, *layout)
        y = y if residual is None else y.add_(residual)
        return y.relu_() if self.relu else y

    def _winograd_side(self, x: Tensor, padding: list[int]) -> int:
        if self.weight.shape[2:] != (3, 3) or max(*self.stride, *self.dilation, self.groups) > 1:
            return 0
        n, channels, height, width = x.shape
        size = height + 2 * padding[0] - 2, width + 2 * padding[1] - 2
        return winograd.best_side(n, *size, channels, len(self.bias), self.largest_tile)

    def _fused(self, x: Tensor, residual: Tensor | None, padding: list[int]) -> Tensor:
        """The oneDNN operators that torch.compile emits, without its compile time."""
        layout = padding, self.stride, self.dilation, self.groups
        ops, key = torch.ops.mkldnn, tuple(padding)
        if key not in self._packed:
            self._packed[key] = ops._reorder_convolution_weight(self.weight, *layout, x.shape)
        operands = (self._packed[key], self.bias, *layout)
        if residual is None:
            return ops._convolution_pointwise(x, *operands, "relu" if self.relu else "none", [], "")
        if not (self.owns_residual and residual.is_contiguous(memory_format=torch.channels_last)):
            residual = residual.clone(memory_format=torch.channels_last)
        return ops._convolution_pointwise_.binary(
            residual, x, *operands, "add", None, "relu" if self.relu else None, [], None
        )
