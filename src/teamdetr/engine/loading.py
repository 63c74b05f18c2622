"""Dealing out the stream of samples, and loading batches ahead of the step that needs them."""

import os
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from teamdetr.engine import processes
from teamdetr.engine.devices import map_tensors
from teamdetr.engine.schedule import Schedule
from teamdetr.engine.task import Draw, Task


def sample_indices(draw: Draw, count: int) -> list[int]:
    """The items that a draw takes from a dataset of ``count``, which is shuffled anew for every epoch."""
    return [int(_order(draw.seed, position // count, count)[position % count]) for position in draw.samples]


@lru_cache(maxsize=4)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def draws(schedule: Schedule) -> Iterator[Draw]:
    """This process's draws, one for each pass, from where the schedule stands."""
    config, step, start = schedule.config, schedule.at.step, schedule.at.samples
    parts, first_part = processes.world_size() * config.accumulation, processes.rank() * config.accumulation
    progress = 0.0
    while config.epochs is None or schedule.progress_at(start) < 1:
        progress = max(progress, schedule.progress_at(start))
        for part in range(first_part, first_part + config.accumulation):
            low, high = (start + config.batch_size * edge // parts for edge in (part, part + 1))
            yield Draw(seed=config.seed, step=step, samples=range(low, high), progress=progress)
        step, start = step + 1, start + config.batch_size


@contextmanager
def batches(
    task: Task[Any], schedule: Schedule, device: torch.device
) -> Iterator[Iterator[tuple[Draw, Any]]]:
    """Each draw with its batch, still on the CPU."""

    def load(draw: Draw) -> tuple[Draw, Any]:
        batch = task.batch(draw)
        if device.type == "cuda":
            with torch.cuda.device(device):  # or every process would open a context on the first GPU
                batch = map_tensors(batch, lambda tensor: tensor.pin_memory() if tensor.is_cpu else tensor)
        return draw, batch

    def ahead() -> Iterator[tuple[Draw, Any]]:
        waiting: deque[Future[tuple[Draw, Any]]] = deque()
        for draw in draws(schedule):
            waiting.append(pool.submit(load, draw))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    threads = _thread_count(schedule.config.loader_threads, device)
    if threads == 0:
        yield map(load, draws(schedule))
        return
    pool = _start_threads(threads)
    try:
        yield ahead()
    finally:
        pool.shutdown(cancel_futures=True)


def _thread_count(chosen: int | None, device: torch.device) -> int:
    if chosen is not None:
        return chosen
    cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return 1 if device.type == "cpu" else max(2, min(8, cores - 1))


def _start_threads(count: int) -> ThreadPoolExecutor:
    """Threads that each compute on one core. With teams of their own they would crowd out the step's."""
    compute_threads, all_started = torch.get_num_threads(), threading.Barrier(count)

    def keep_to_one_core() -> None:
        torch.get_num_threads()  # a thread's first call applies the default, which would undo the next line
        torch.set_num_threads(1)
        all_started.wait()

    pool = ThreadPoolExecutor(count, thread_name_prefix="loader")
    for started in [pool.submit(keep_to_one_core) for _ in range(count)]:
        started.result()
    torch.set_num_threads(compute_threads)  # the default for later threads was changed too
    return pool
