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
from teamdetr.engine.config import TrainConfig
from teamdetr.engine.schedule import Schedule
from teamdetr.engine.task import BatchRequest, Task
from teamdetr.runtime.cores import usable_cores
from teamdetr.runtime.devices import map_tensors

_BUSY_LOOKAHEAD = 16  # batches; the work of a loader with a share of the threads comes in bursts


class ThreadBudget:
    """Divides PyTorch's threads between the steps and a loader that has asked for a share of them."""

    def __init__(self, task: Task[Any], config: TrainConfig) -> None:
        self._task, self._total = task, torch.get_num_threads()
        wanted = round(task.loader_share * self._total) if config.loader_threads != 0 else 0
        self.for_loader = min(wanted, self._total - 1)

    def share(self) -> None:
        """Before a step."""
        self._use(self._total - (self.for_loader if self._task.loader_share else 0))

    def take_all(self) -> None:
        """Before a validation, and at the end."""
        self._use(self._total)

    @staticmethod
    def _use(threads: int) -> None:
        if threads != torch.get_num_threads():  # setting it empties oneDNN's cache
            torch.set_num_threads(threads)


def sample_indices(request: BatchRequest, count: int) -> list[int]:
    """The items that a request takes from a dataset of ``count``, shuffled anew for every epoch."""
    return [
        int(_order(request.seed, position // count, count)[position % count]) for position in request.samples
    ]


@lru_cache(maxsize=4)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def batch_requests(schedule: Schedule, passes: int) -> Iterator[BatchRequest]:
    """This process's requests, one for each pass, from where the schedule stands."""
    config, step, start = schedule.config, schedule.state.step, schedule.state.samples
    parts = processes.world_size() * passes
    first_part = processes.rank() * passes
    progress = 0.0
    while config.epochs is None or schedule.progress_at(start) < 1:
        progress = max(progress, schedule.progress_at(start))
        for part in range(first_part, first_part + passes):
            low, high = (start + config.batch_size * edge // parts for edge in (part, part + 1))
            yield BatchRequest(seed=config.seed, step=step, samples=range(low, high), progress=progress)
        step, start = step + 1, start + config.batch_size


@contextmanager
def batches(
    task: Task[Any], schedule: Schedule, device: torch.device, passes: int, cores: int = 0
) -> Iterator[Iterator[tuple[BatchRequest, Any]]]:
    """Each request with its batch, still on the CPU. Loading computes on so many ``cores``, if given."""

    def load(request: BatchRequest) -> tuple[BatchRequest, Any]:
        batch = task.batch(request)
        if device.type == "cuda":
            with torch.cuda.device(device):  # or every process would open a context on the first GPU
                batch = map_tensors(batch, lambda tensor: tensor.pin_memory() if tensor.is_cpu else tensor)
        return request, batch

    def ahead() -> Iterator[tuple[BatchRequest, Any]]:
        waiting: deque[Future[tuple[BatchRequest, Any]]] = deque()
        for request in batch_requests(schedule, passes):
            waiting.append(pool.submit(load, request))
            while len(waiting) > (_BUSY_LOOKAHEAD if cores and task.loader_share else threads):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    threads = _thread_count(schedule.config.loader_threads, device)
    if threads == 0:
        yield map(load, batch_requests(schedule, passes))
        return
    pool = _start_threads(threads, max(1, cores))
    try:
        yield ahead()
    finally:
        pool.shutdown(cancel_futures=True)


def _thread_count(chosen: int | None, device: torch.device) -> int:
    if chosen is not None:
        return chosen
    cores = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return 1 if device.type == "cpu" else max(2, min(8, cores - 1))


def _start_threads(count: int, cores: int) -> ThreadPoolExecutor:
    """Threads that each compute on so many cores. With full teams they would crowd out the step's."""
    compute_threads, all_started = torch.get_num_threads(), threading.Barrier(count)

    def keep_to_its_cores() -> None:
        torch.get_num_threads()  # a thread's first call applies the default, which would undo the next line
        torch.set_num_threads(cores)
        all_started.wait()

    pool = ThreadPoolExecutor(count, thread_name_prefix="loader")
    for started in [pool.submit(keep_to_its_cores) for _ in range(count)]:
        started.result()
    torch.set_num_threads(compute_threads)  # the default for later threads was changed too
    return pool
