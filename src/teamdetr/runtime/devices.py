"""Choosing a device and a precision, and moving batches there."""

import copy
import dataclasses
import gc
import os
import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from teamdetr.console import log
from teamdetr.errors import InputError
from teamdetr.runtime import check_device_name
from teamdetr.runtime.cpu import limit_threads

T = TypeVar("T")
_MPS_WATERMARK = 1.7  # PyTorch's default
_OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",
    "_STATUS_ALLOC_FAILED",  # cuBLAS and cuDNN
    "Invalid buffer size",  # one tensor is larger than Apple's GPU allows
)


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, or the best one here. One that is present but does not work gives way to the CPU."""
    limit_threads()
    device = _find(str(name))
    if device.type == "cpu":
        return device
    try:
        _compute_on(device)
    except RuntimeError as error:
        return fall_back(device, error)
    return device


def fall_back(device: torch.device, error: Exception) -> torch.device:
    reason = str(error).strip().partition("\n")[0]
    advice = ""
    if device.type == "mps" and isinstance(error, NotImplementedError):
        reason = reason.partition(". ")[0]
        advice = (
            f" PyTorch {torch.__version__} cannot train this model on Apple's GPU, and a newer one may: "
            "deformable attention needs 2.13."
        )
    log.warning(f"{device} failed a trial step ({reason}). Using the CPU instead.{advice}")
    return torch.device("cpu")


def _find(name: str) -> torch.device:
    check_device_name(name)
    if name == "auto":
        has_mps = torch.backends.mps.is_available() and os.environ.get("WORLD_SIZE", "1") == "1"
        name = "cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu"
    if name.startswith("mps") and not torch.backends.mps.is_available():
        raise InputError("This machine has no MPS device. Use --device cpu, or leave the choice to auto.")
    if not name.startswith("cuda"):
        return torch.device(name)
    index = int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
    if index >= (count := torch.cuda.device_count()):
        raise InputError(
            f"There is no cuda:{index}: PyTorch finds {count} CUDA devices here, and each process needs its "
            "own. Use --device cpu, or a device and a number of processes that this machine has."
        )
    return torch.device("cuda", index)


def _compute_on(device: torch.device) -> float:
    """Fails where the driver is too old or PyTorch has no kernels for the card."""
    with torch.inference_mode(False), torch.enable_grad():
        pixels = torch.ones(1, 4, 4, 4, device=device, requires_grad=True)
        total = torch.conv2d(pixels, pixels).flatten(1) @ pixels[0, 0, :1, :1]
        total.backward()
        return total.item()


def autocast_type(precision: str, device: torch.device) -> torch.dtype | None:
    """The type that a forward pass computes in, or None for plain float32."""
    if precision == "auto":
        is_fast = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        precision = "bfloat16" if is_fast else "float32"
    return None if precision == "float32" else getattr(torch, precision)


def autocast(dtype: torch.dtype | None, device: torch.device) -> AbstractContextManager[Any]:
    """For what ``autocast_type`` gave. It holds in the calling thread only."""
    return torch.autocast(device.type, dtype) if dtype else nullcontext()


def seed_device(seed: int, device: torch.device) -> None:
    """``torch.manual_seed`` for the CPU and one device only, which is cheap enough for every step."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def keeping_random_state(device: torch.device) -> Iterator[None]:
    """Leave Python's, NumPy's and PyTorch's global generators, and the device's, as the block found them."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    accelerators = [device] if device.type in ("cuda", "mps") else []
    try:
        with torch.random.fork_rng(accelerators, device_type=device.type if accelerators else "cpu"):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error) for sign in _OUT_OF_MEMORY)
    )


def release_device_memory(device: torch.device) -> None:
    gc.collect()
    if device.type in ("cuda", "mps"):
        torch.get_device_module(device).empty_cache()


@contextmanager
def memory_limit(device: torch.device, share: float) -> Iterator[None]:
    """Run out of memory at this share of a GPU's. Windows and macOS would spill into slow memory instead."""
    if device.type == "cuda":
        before = torch.cuda.get_per_process_memory_fraction(device)
        limit = partial(torch.cuda.set_per_process_memory_fraction, device=device)
    elif device.type == "mps":
        before = float(os.environ.get("PYTORCH_MPS_HIGH_WATERMARK_RATIO", _MPS_WATERMARK))
        limit = partial(torch.mps.set_per_process_memory_fraction)
    else:
        yield
        return
    limit(share * min(before or 1.0, 1.0))  # on MPS, 0 means no limit
    try:
        yield
    finally:
        limit(before)


def to_device(batch: T, device: torch.device) -> T:
    """``batch`` with its tensors on ``device``."""
    return map_tensors(batch, lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))


class Uploader:
    """Moves pinned batches to a GPU on a stream of their own, while it is still busy with the step before."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def __call__(self, batch: T) -> T:
        if self._stream is None:
            return batch if self._device.type == "cpu" else to_device(batch, self._device)
        computing = torch.cuda.current_stream(self._device)

        def upload(tensor: Tensor) -> Tensor:
            moved = tensor.to(self._device, non_blocking=True)
            moved.record_stream(computing)  # or the next batch could take its memory too early
            return moved

        with torch.cuda.stream(self._stream):
            batch = map_tensors(batch, upload)
        computing.wait_stream(self._stream)
        return batch


def map_tensors(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """Apply ``change`` to the tensors in tuples, lists, dicts and dataclasses."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: map_tensors(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        rebuild = getattr(value, "_make", type(value))  # a named tuple has _make
        return rebuild(map_tensors(item, change) for item in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        changed = copy.copy(value)  # not replace(): checks in __post_init__ would wait for the device
        for field in dataclasses.fields(value):
            object.__setattr__(changed, field.name, map_tensors(getattr(value, field.name), change))
        return changed
    return value
