"""Keep the model busy: retire finished images and fill their places."""

import functools
import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from fpzoo_bench.attacks.base import Attack
from fpzoo_bench.engine.oracle import Oracle
from fpzoo_bench.engine.state import State
from fpzoo_bench.results import Row
from fpzoo_bench.run.judge import NAN_ERROR, Judge, Outcome
from fpzoo_bench.run.sample import Item, Sample
from fpzoo_bench.streams import key_of

# Finished images are judged together at most this often: alone, each costs many queries' time.
VERDICT_SECONDS = 0.5


class Clock:
    """Shares the wall time out among the images that were being worked on."""

    def __init__(self) -> None:
        self.seconds: dict[int, float] = defaultdict(float)
        self.last = time.perf_counter()

    def charge(self, images: list[int]) -> None:
        now = time.perf_counter()
        for image in images:
            self.seconds[image] += (now - self.last) / len(images)
        self.last = now


@dataclass
class Scheduler:
    attack: Attack
    oracle: Oracle
    judge: Judge
    sample: Sample
    seed: int
    width: int  # images in flight
    keep_maps: bool = False

    def run(self, indices: list[int]) -> Iterator[list[Outcome]]:
        """Attack these items of the sample, yielding outcomes as soon as they are known."""
        self.clock = Clock()
        waiting = deque(indices)
        ready: State | None = None  # classified correctly, and waiting for a place
        active: State | None = None
        finished: list[State] = []
        flying: list[int] = []
        judged = -math.inf
        while waiting or ready or active:
            room = self.width - len(flying)
            if waiting and not ready:
                count = min(len(waiting), self.judge.plain.chunk)
                ready, settled = self.admit([waiting.popleft() for _ in range(count)])
                yield settled
                continue
            if ready and room > self.width // 8:  # a refill copies the state, so do several at once
                active = self.start(ready.select(ready.rows[:room]), active)
                ready, flying = ready.select(ready.rows[room:]), active.index.tolist()
            elif active:
                self.attack.step(active, self.oracle)
                active.iterations = active.iterations + 1
            assert active is not None
            over = active.done | active.broken | (active.queries >= self.oracle.budget)
            over |= active.iterations > self.oracle.budget  # an attack that has stopped asking
            over |= self.attack.finished(active, self.oracle)
            self.clock.charge(flying)
            if over.any():
                finished.append(active.select(over))
                active = active.select(~over)
                flying = active.index.tolist()
            if finished and (not active or self.clock.last > judged + VERDICT_SECONDS):
                yield self.retire(functools.reduce(State.join, finished))
                finished, judged = [], self.clock.last

    def admit(self, indices: list[int]) -> tuple[State | None, list[Outcome]]:
        """Classify clean images. Those that cannot be attacked get their rows at once."""
        items = {index: self.sample.items[index] for index in indices}
        rows: dict[int, Row] = {
            index: {"status": "error", "label": item.label, "error": item.error}
            for index, item in items.items()
            if item.error
        }
        readable = [index for index in indices if index not in rows]
        s = None
        if readable:
            s = self.classify([items[index] for index in readable])
            s.index = s.index.new_tensor(readable)
            finite = s.clean.amax(1).isfinite()
            correct = finite & (s.clean_pred == s.label)
            for i in (~correct).nonzero()[:, 0].tolist():
                row: Row = {"status": "error", "error": NAN_ERROR}
                if finite[i]:
                    row = {"status": "misclassified"}
                    row["clean_pred"] = row["adv_pred"] = int(s.clean_pred[i])
                    row["target"] = int(s.goal[i]) if self.oracle.targeted else None
                rows[readable[i]] = row | {"label": items[readable[i]].label}
            s = s.select(correct)
        self.clock.charge(indices)
        idle = {"success": False, "success_8bit": False, "queries": 0, "iterations": 0}
        return s, [self.sign(index, Outcome(idle | row)) for index, row in rows.items()]

    def classify(self, items: list[Item]) -> State:
        device = self.oracle.std.device
        images = self.oracle.threat.legal(
            torch.stack(list(map(self.sample.load, items))).to(device)
        )

        def keys(purpose: str) -> torch.Tensor:
            return torch.tensor([key_of(purpose, self.seed, i.image_id) for i in items]).to(device)

        key = keys("attack")
        given = key.new_tensor([-1 if item.label is None else item.label for item in items])
        clean = self.judge.scores(images, key, given, check=0)
        label, classes = given.where(given >= 0, clean.argmax(1)), clean.shape[1]
        target = (label + 1 + keys("target") % (classes - 1)) % classes
        return State.begin(images, label, target if self.oracle.targeted else label, clean, key)

    def start(self, new: State, active: State | None) -> State:
        taken = set(active.slot.tolist()) if active else set()
        free = [slot for slot in range(self.width) if slot not in taken]
        new.slot = new.slot.new_tensor(free[: len(new)])
        if self.oracle.labels_only:
            new.clean = torch.zeros_like(new.clean).scatter_(1, new.label[:, None], 1.0)
        if self.oracle.threat.radius == 0:  # there is nothing to search
            new.done = ~new.done
        self.attack.start(new, self.oracle)
        return active.join(new) if active else new

    def retire(self, s: State) -> list[Outcome]:
        indices = s.index.tolist()
        s.x = self.attack.answer(s)
        outcomes = self.judge.verify(s, self.attack.own_answer)
        maps = self.attack.maps(s) if self.keep_maps else {}
        for i, (index, outcome) in enumerate(zip(indices, outcomes, strict=True)):
            outcome.tensors |= {name: values[i].cpu() for name, values in maps.items()}
            outcome.details = self.attack.details(s, i)
            cause = self.oracle.errors.pop(index, None)
            if cause and outcome.row["status"] == "failed":
                outcome.row |= {"status": "error", "error": cause}
        self.clock.charge(indices)
        return [self.sign(*pair) for pair in zip(indices, outcomes, strict=True)]

    def sign(self, index: int, outcome: Outcome) -> Outcome:
        outcome.row.setdefault("backward_passes", 0)
        outcome.row |= {
            "image_id": self.sample.items[index].image_id,
            "time_s": self.clock.seconds.pop(index),
            "access": self.attack.access,
        }
        return outcome
