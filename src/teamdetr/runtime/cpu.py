"""Settings of the process that make PyTorch faster on a CPU. Training and prediction both use them."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch

from teamdetr.runtime.cores import chosen_threads, usable_cores

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's malloc.h
_MEGABYTE = 2**20
_USERS_CHOICE = ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_", "GLIBC_TUNABLES")


@cache
def limit_threads() -> None:
    """PyTorch counts the host's cores, whatever a container's quota. Done once, so a later choice stands."""
    if not chosen_threads() and torch.get_num_threads() > (cores := usable_cores()):
        torch.set_num_threads(cores)


@cache
def has_fast_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself. Where it is emulated, float32 is faster."""
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


@contextmanager
def fast_cpu() -> Iterator[None]:
    """Reuse freed memory and, on one thread, count denormal numbers as zero. It is cheap, and may nest.

    glibc gives a large block back to the system when it is freed, so each step pays for a page fault on
    every 4 kB of its activations. The memory stays with the process after the block, for the next
    prediction, until ``release_memory``. Denormals, which can cost a hundred cycles each, are restored.
    """
    _set_thresholds(own_mapping=256 * _MEGABYTE, kept=1024 * _MEGABYTE)
    # The mode belongs to a thread, and those that PyTorch started meanwhile would inherit it for good.
    if _flushes_denormals() or torch.get_num_threads() > 1:
        yield
        return
    np.finfo(np.float32), np.finfo(np.float64)  # NumPy warns if it first works these out without denormals
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def release_memory() -> None:
    """Give back what ``fast_cpu`` kept, and return to the thresholds that glibc would have grown to."""
    _set_thresholds(own_mapping=32 * _MEGABYTE, kept=64 * _MEGABYTE)
    trim_memory()


def trim_memory() -> None:
    """Give back what is free just now. Each thread has its own pool, which the others cannot draw on."""
    if glibc := _glibc():
        glibc.malloc_trim(0)


def _set_thresholds(own_mapping: int, kept: int) -> None:
    if glibc := _glibc():
        for size in (32 * _MEGABYTE, own_mapping):  # old versions refuse more than the first
            glibc.mallopt(_M_MMAP_THRESHOLD, size)
        glibc.mallopt(_M_TRIM_THRESHOLD, kept)


@cache
def _glibc() -> Any:
    """The C library, if it is glibc and the user has not tuned its allocator."""
    if sys.platform != "linux" or any(name in os.environ for name in _USERS_CHOICE):
        return None
    library = ctypes.CDLL(None)
    return library if hasattr(library, "gnu_get_libc_version") else None


def _flushes_denormals() -> bool:
    return sys.float_info.min / 2 == 0
