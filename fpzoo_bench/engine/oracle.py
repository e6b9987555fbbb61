"""The only way from an attack to the model. It counts, caps and keeps the best example."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fpzoo_bench import streams
from fpzoo_bench.engine import goal
from fpzoo_bench.engine.dense import DenseEngine
from fpzoo_bench.engine.queries import Probes, Windows, expand
from fpzoo_bench.engine.state import State
from fpzoo_bench.engine.threat import Threat
from fpzoo_bench.errors import UserError
from fpzoo_bench.models.defenses import Defended, Defense


@dataclass(frozen=True)
class Reply:
    """One entry for each query. A query that was not made has NaN scores, so it never wins."""

    scores: Tensor
    goal: Tensor
    targeted: bool
    margin: Tensor
    adversarial: Tensor  # by enough to survive rounding; says nothing of the radius

    @property
    def answered(self) -> Tensor:
        return ~self.margin.isnan()

    @property
    def log_odds(self) -> Tensor:
        return goal.log_odds(self.scores, self.goal, self.targeted)

    @property
    def cross_entropy(self) -> Tensor:
        """Of the label, or minus that of the target. An attack wants it to rise."""
        return -F.softplus(self.log_odds) if self.targeted else F.softplus(-self.log_odds)


@dataclass
class Oracle:
    _engine: DenseEngine
    threat: Threat
    budget: int
    targeted: bool
    std: Tensor  # (C, 1, 1): the dataset's scale, for attacks that work in normalised units
    _defense: Defense = field(default_factory=Defense)
    labels_only: bool = False
    # Engines differ in rounding, so a lead below this share of the largest score is not trusted.
    tolerance: float = 1e-5
    on_queries: Callable[[int], None] = lambda count: None
    # The k-th dataset image of a class, if there is one.
    example_of: Callable[[int, int], Tensor | None] = lambda label, k: None
    proxy: nn.Module | None = None
    _model: nn.Module | None = None  # set for white-box attacks only
    errors: dict[int, str] = field(default_factory=dict)  # an attack's own, by `State.index`
    model_seconds: float = 0.0

    def __call__(self, s: State, query: Tensor | Windows, where: Tensor | None = None) -> Reply:
        """Evaluate (N, C, H, W) images, (N, Q, C, H, W) images, or windows.

        Queries are clipped to [0, 1]. Those outside `where` or past the budget are not made.
        """
        batch, reply, asked, number = self._ask(s, query, where)
        confirmed = self._record(s, batch, reply, asked, number)
        return self._hide(s, reply) if self.labels_only else confirmed

    def _ask(
        self, s: State, query: Tensor | Windows, where: Tensor | None
    ) -> tuple[Tensor | Probes, Reply, Tensor, Tensor]:
        shape = query.top.shape if isinstance(query, Windows) else query.shape[:-3]
        asked, number = self._charge(s, shape, where)
        row, column = asked.nonzero(as_tuple=True)
        scores = s.clean.new_full((*asked.shape, s.clean.shape[-1]), torch.nan)
        batch = self._flatten(s, query, row, column, asked.numel())
        if len(row):
            began = time.perf_counter()
            if self._defense.changes_images:
                keys = streams.branch(s.key[row], number[row, column])
                scores[row, column] = self._defended(batch, keys)
            else:
                scores[row, column] = self._engine(batch)
            self.model_seconds += time.perf_counter() - began
            self.on_queries(len(row))
        return batch, self._reply(s, scores.view(*shape, -1)), asked, number

    def _defended(self, batch: Tensor | Probes, keys: Tensor) -> Tensor:
        size = self._engine.chunk
        parts = (slice(start, start + size) for start in range(0, len(batch), size))
        return torch.cat(
            [self._engine(self._defense.apply(expand(batch[part]), keys[part])) for part in parts]
        )

    def differentiate(
        self, s: State, images: Tensor, loss: Callable[[Reply], Tensor]
    ) -> tuple[Reply, Tensor]:
        """White box: one forward pass, charged as a query, and one backward pass of `loss`."""
        reply, gradient = self._backward(s, images, loss)
        s.backward_passes = s.backward_passes + 1
        return self.witness(s, images, reply.scores), gradient

    def witness(self, s: State, images: Tensor, scores: Tensor) -> Reply:
        """Charge and record (N, [Q,] C, H, W) images that a white-box attack has evaluated."""
        asked, number = self._charge(s, images.shape[:-3], None)
        row, column = asked.nonzero(as_tuple=True)
        batch = self._flatten(s, images, row, column, asked.numel())
        self.on_queries(len(row))
        return self._record(s, batch, self._reply(s, scores.detach()), asked, number)

    def simulate(self, s: State, images: Tensor, probes: Tensor) -> Tensor:
        """The margin's exact gradient, for the price of `probes` queries that are never made."""
        s.queries = (s.queries + probes).clamp(max=self.budget)
        self.on_queries(int(probes.sum()))
        return self._backward(s, images, lambda reply: reply.margin)[1]

    @property
    def model(self) -> nn.Module:
        if self._model is None:
            raise UserError("This attack uses the model's gradients but did not declare it.")
        return Defended(self._defense, self._model)

    def _backward(
        self, s: State, images: Tensor, loss: Callable[[Reply], Tensor]
    ) -> tuple[Reply, Tensor]:
        scores: list[Tensor] = []
        gradients: list[Tensor] = []
        for rows in self.batches(s.rows):
            with torch.enable_grad():
                leaf = self.threat.legal(images[rows].detach()).requires_grad_()
                part = self.model(leaf)
                value = loss(self._judged(part, s.goal[rows])).sum()
                gradients += torch.autograd.grad(value, leaf, materialize_grads=True)
            scores.append(part.detach())
        return self._reply(s, torch.cat(scores)), torch.cat(gradients).nan_to_num_(0, 0, 0)

    @property
    def radius(self) -> float:
        if self.threat.radius is None:
            raise UserError("This attack needs threat.radius.")
        return self.threat.radius

    @property
    def defended(self) -> bool:
        """Whether images are changed before the model sees them, which an attacker would know."""
        return self._defense.changes_images

    def scale(self, units: str) -> Tensor:
        """(C, 1, 1): one `normalized` or `pixel` unit, in pixels."""
        return self.std if units == "normalized" else torch.ones_like(self.std)

    def batches(self, images: Tensor) -> tuple[Tensor, ...]:
        return images.split(self._engine.chunk)

    def remaining(self, s: State) -> Tensor:
        return self.budget - s.queries

    def _charge(self, s: State, shape: torch.Size, where: Tensor | None) -> tuple[Tensor, Tensor]:
        """Which of the (N, Q) queries are made, and each one's number in its image's count."""
        wanted = s.zeros(*shape[1:], dtype=torch.bool).logical_not_() if where is None else where
        wanted = wanted.expand(shape).reshape(len(s), -1)
        number = wanted.cumsum(1).add_(s.queries[:, None])
        s.queries = number[:, -1].clamp(max=self.budget)
        return wanted & (number <= self.budget), number

    def _flatten(
        self, s: State, query: Tensor | Windows, row: Tensor, column: Tensor, total: int
    ) -> Tensor | Probes:
        pixels = query.values if isinstance(query, Windows) else query
        pixels = pixels.detach().reshape(total, *pixels.shape[-3:])
        if len(row) < total:
            pixels = pixels[row * (total // len(s)) + column]
        pixels = self.threat.legal(pixels)
        if isinstance(query, Tensor):
            return pixels
        base = self.threat.legal(query.base)
        return Probes(base, s.slot, row, query.top[row, column], query.left[row, column], pixels)

    def _reply(self, s: State, scores: Tensor) -> Reply:
        wanted = s.goal if scores.ndim == 2 else s.goal[:, None].expand(scores.shape[:2])
        return self._judged(scores, wanted)

    def _judged(self, scores: Tensor, wanted: Tensor) -> Reply:
        margin = goal.margin(scores, wanted, self.targeted)
        slack = self.tolerance * scores.amax(-1).abs().clamp(min=1)
        return Reply(scores, wanted, self.targeted, margin, margin < -slack)

    def _hide(self, s: State, reply: Reply) -> Reply:
        """Leave nothing but the predicted class. A tie within rounding goes against the attack."""
        scores = reply.scores.clone()
        near = ~reply.adversarial & (reply.margin <= 0)
        bias = torch.where(near, -1.0 if self.targeted else 1.0, 0.0)
        scores.scatter_add_(-1, reply.goal[..., None], bias[..., None])
        one_hot = torch.zeros_like(scores).scatter_(-1, scores.argmax(-1, keepdim=True), 1.0)
        return self._reply(s, one_hot.where(reply.answered[..., None], torch.nan))

    def _record(
        self, s: State, batch: Tensor | Probes, reply: Reply, asked: Tensor, number: Tensor
    ) -> Reply:
        """Returns the reply, less any success that a random defence does not let stand."""
        margin = reply.margin.view(asked.shape)
        if not (asked & ~((margin >= 0) & (margin < torch.inf))).any():  # the usual case
            return reply
        s.broken = s.broken | (asked & ~reply.scores.amax(-1).view(asked.shape).isfinite()).any(1)
        if self._defense.evaluations > 1:
            self._confirm(s, batch, margin.where(asked, torch.inf), asked)
            fooled = s.fooled.view(-1, *[1] * (reply.margin.ndim - 1))
            return replace(reply, adversarial=reply.adversarial & fooled)
        row, number = asked.nonzero()[:, 0], number[asked]
        [hits] = (margin[asked] < 0).nonzero(as_tuple=True)
        sure = reply.adversarial.view(asked.shape)[asked]
        for start in range(0, len(hits), self._engine.chunk):
            part = hits[start : start + self._engine.chunk]
            self._keep(s, row[part], expand(batch[part]), number[part], sure[part])
        return reply

    def _confirm(self, s: State, batch: Tensor | Probes, margin: Tensor, asked: Tensor) -> None:
        """Ask again for each image's best query, at the attack's cost, until one answer differs.

        An attack that stopped at a lucky draw would make the defence look better than it is.
        """
        lowest, column = margin.min(1)
        place = asked.flatten().cumsum(0).view(asked.shape)[s.rows, column] - 1
        images = expand(batch[place.clamp(min=0)])
        distance = self.threat.distance(images - s.original)
        holds = (lowest < 0) & self.threat.allows(distance) & (distance < s.found_distance)
        for _ in range(self._defense.evaluations):
            if not holds.any():
                return
            holds = self._ask(s, images, holds)[1].adversarial
        self._keep(s, s.rows, images, s.queries.where(holds, self.budget + 1), holds)

    def _keep(self, s: State, row: Tensor, images: Tensor, number: Tensor, sure: Tensor) -> None:
        """Record adversarial queries: the first one's count, and the closest one's image."""
        distance = self.threat.distance(images - s.original[row])
        inside = self.threat.allows(distance)
        first = torch.full_like(s.queries, self.budget + 1)
        first.scatter_reduce_(0, row[inside], number[inside], "amin")
        s.first_success = first.where(
            (s.first_success == 0) & (first <= self.budget), s.first_success
        )
        mine = (row == s.rows[:, None]) & inside & sure
        closest, which = distance.where(mine, torch.inf).min(1)
        better = closest < s.found_distance
        s.found[better] = images[which[better]]
        s.found_distance = torch.minimum(closest, s.found_distance)
