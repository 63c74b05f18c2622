"""What the processes of one run say to each other. All of it works in a run of one process too.

Every process must make the same calls in the same order.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from teamdetr.errors import TeamDetrError

T = TypeVar("T")


class LostProcessError(TeamDetrError):
    """Another process of the run has ended or cannot be reached."""


_is_alone = ContextVar("is_alone", default=False)


def _is_joined() -> bool:
    return dist.is_available() and dist.is_initialized() and not _is_alone.get()


@contextmanager
def alone() -> Iterator[None]:
    """Act as a run's only process, for work that may fail in one process and not in the others."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


def rank() -> int:
    return dist.get_rank() if _is_joined() else 0


def world_size() -> int:
    return dist.get_world_size() if _is_joined() else 1


def is_first() -> bool:
    """Whether this is the process that writes the files."""
    return rank() == 0


def shard(items: Sequence[T]) -> Sequence[T]:
    """This process's part of ``items``. Parts are not padded to one length, so nothing counts twice."""
    return items[rank() :: world_size()]


def gather(value: T) -> list[T]:
    """Every process's ``value``, by rank. Tensors in it should be on the CPU."""
    values: list[Any] = [value] * world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def broadcast(value: T) -> T:
    """The first process's ``value``."""
    values = [value]
    if world_size() > 1:
        dist.broadcast_object_list(values, src=0)
    return values[0]


def total(tensor: Tensor) -> Tensor:
    """The sum of ``tensor`` over the processes, without a gradient."""
    tensor = tensor.detach()
    if world_size() > 1:
        dist.all_reduce(tensor := tensor.clone())
    return tensor


def largest(values: list[float]) -> list[float]:
    """The maximum of each value over the processes. It travels by the CPU, so no GPU waits for it."""
    if world_size() == 1:
        return values
    tensor = torch.tensor(values, dtype=torch.float64)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor.tolist()


def copy_from_first(tensors: Sequence[Tensor]) -> None:
    """Overwrite ``tensors`` with the first process's."""
    if world_size() > 1:
        for tensor in tensors:
            dist.broadcast(tensor, src=0)


@contextmanager
def joined(rendezvous: str = "env://") -> Iterator[None]:
    """Join the other processes that the environment names, as torchrun sets it, if there are any."""
    count = int(os.environ.get("WORLD_SIZE", "1"))
    joins = count > 1 and not _is_joined()
    try:
        if joins:
            has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
            backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
            dist.init_process_group(backend, rendezvous, rank=int(os.environ["RANK"]), world_size=count)
        yield
    except RuntimeError as error:
        # gloo reports a closed connection as a plain RuntimeError that names its source file.
        if count > 1 and (isinstance(error, dist.DistError) or "gloo" in str(error).lower()):
            reason = str(error).splitlines()[0].rpartition("] ")[2].partition(". ")[0]
            raise LostProcessError(f"Lost contact with another process of the run ({reason}).") from error
        raise
    finally:
        if joins and _is_joined():
            dist.destroy_process_group()
