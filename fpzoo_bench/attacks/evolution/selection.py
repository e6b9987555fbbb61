"""Environmental selection, by pymoo. Only the objectives leave the device."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pymoo.algorithms.moo.spea2 import SPEA2Survival
from pymoo.core.population import Population
from pymoo.core.problem import Problem
from pymoo.operators.survival.rank_and_crowding import RankAndCrowding

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Survivors:
    rows: list[int]  # best first, so the lower place wins a tournament
    front: int  # how many of the first are non-dominated


def survivors(objectives: Floats, count: int, strength: bool = False) -> Survivors:
    """By fronts and crowding distance, or with `strength` as in SPEA2. Duplicates are dropped."""
    finite = np.flatnonzero(np.isfinite(objectives).all(1))
    distinct = finite[np.sort(np.unique(objectives[finite], axis=0, return_index=True)[1])]
    if len(distinct) < 2:
        return Survivors(distinct.tolist() or [0], 1)
    values = objectives[distinct] - objectives[distinct].min(0)
    population = Population.new(F=values / values.max(0).clip(min=1e-300), row=distinct)
    method = SPEA2Survival() if strength else RankAndCrowding()
    kept = method.do(Problem(), population, n_survive=count, random_state=np.random.default_rng(0))
    level = kept.get("SPEA_R" if strength else "rank")
    order = np.lexsort((kept.get("SPEA_D") if strength else -kept.get("crowding"), level))
    return Survivors(kept.get("row")[order].tolist(), int((level == 0).sum()))


def best_front(objectives: Floats, count: int) -> Floats:
    """At most `count` non-dominated rows, spread evenly."""
    kept = survivors(objectives, count)
    return objectives[kept.rows[: kept.front]]
