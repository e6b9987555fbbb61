"""Threads that each take whole chunks, which beats splitting every small layer among them."""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

Part = TypeVar("Part")


@functools.cache
def _pool(workers: int, threads: int) -> ThreadPoolExecutor:
    pool, started = ThreadPoolExecutor(workers), threading.Barrier(workers)

    def configure(_: int) -> None:
        torch.get_num_threads()  # a thread takes the global count on first use: get that over with
        torch.set_num_threads(max(1, threads // workers))
        torch.set_grad_enabled(False)
        started.wait()

    list(pool.map(configure, range(workers)))
    torch.set_num_threads(threads)
    return pool


def spread(run: Callable[[int, Part], Tensor], parts: Sequence[Part], workers: int) -> list[Tensor]:
    """`run(worker number, part)` for each part, in order."""
    if workers == 1 or len(parts) < 2 * workers:
        return [run(0, part) for part in parts]
    queue, results = list(enumerate(parts)), {}

    def work(worker: int) -> None:
        while True:
            try:
                number, part = queue.pop()
            except IndexError:
                return
            results[number] = run(worker, part)

    try:
        list(_pool(workers, torch.get_num_threads()).map(work, range(workers)))
    finally:
        queue.clear()  # after Ctrl-C or an error, the others stop too
    return [results[number] for number in range(len(parts))]
