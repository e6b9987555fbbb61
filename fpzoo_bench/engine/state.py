"""The images under attack, as tensors with a leading image axis."""

from types import SimpleNamespace

import torch
from torch import Tensor

from fpzoo_bench import streams


class State(SimpleNamespace):
    """An attack adds its own tensors as attributes; the runner removes and appends rows.

    Draw random numbers on every step, whatever the other images need: a draw that depends on
    batch mates would make an image's result depend on them.
    """

    original: Tensor
    label: Tensor
    goal: Tensor  # the target in a targeted run, else the label
    clean_pred: Tensor
    clean: Tensor  # scores of the original, which cost no query
    x: Tensor  # the attack's current image
    done: Tensor  # set by an attack that has nothing more to try
    iterations: Tensor  # finished steps
    # Kept by the oracle.
    queries: Tensor
    backward_passes: Tensor
    first_success: Tensor  # the count at the first adversarial query, or 0
    found: Tensor  # the closest adversarial query within the radius
    found_distance: Tensor
    broken: Tensor  # the model returned NaN
    # Kept by the runner.
    index: Tensor  # position in the sample
    slot: Tensor  # a place in the engine's cache, held for as long as the image is in flight
    key: Tensor
    stream: Tensor

    @classmethod
    def begin(
        cls, original: Tensor, label: Tensor, goal: Tensor, clean: Tensor, key: Tensor
    ) -> "State":
        rows = torch.arange(len(original), device=original.device)
        counters = ("iterations", "queries", "backward_passes", "first_success")
        return cls(
            original=original,
            label=label,
            goal=goal,
            clean=clean,
            clean_pred=clean.argmax(1),
            x=original.clone(),
            found=original.clone(),
            found_distance=original.new_full(rows.shape, torch.inf),
            done=rows < 0,
            broken=rows < 0,
            index=rows,
            slot=rows,
            key=key,
            stream=key,
            **{name: torch.zeros_like(rows) for name in counters},
        )

    def __len__(self) -> int:
        return len(self.original)

    @property
    def fooled(self) -> Tensor:
        return self.found_distance < torch.inf

    @property
    def rows(self) -> Tensor:
        return torch.arange(len(self), device=self.original.device)

    def select(self, rows: Tensor) -> "State":
        return State(**{name: value[rows] for name, value in vars(self).items()})

    def join(self, other: "State") -> "State":
        return State(**{k: torch.cat([v, getattr(other, k)]) for k, v in vars(self).items()})

    def zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return self.original.new_zeros((len(self), *shape), dtype=dtype)

    def uniform(self, *shape: int) -> Tensor:
        self.stream = streams.next_key(self.stream)
        return streams.uniform(self.stream, *shape)

    def normal(self, *shape: int) -> Tensor:
        self.stream = streams.next_key(self.stream)
        return streams.normal(self.stream, *shape)

    def signs(self, *shape: int) -> Tensor:
        return (self.uniform(*shape) - 0.5).sign_()

    def choose(self, weights: Tensor, n: int) -> Tensor:
        """Draw n distinct indices along the last axis; those of weight 0 come last, at random."""
        gumbel = -(-self.uniform(*weights.shape[1:]).log_()).log_()
        return (weights.log().clamp_(min=-100) + gumbel).topk(n).indices
