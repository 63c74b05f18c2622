"""Getting tensors from a file or from the Hugging Face hub, without running code that a file names."""

import argparse
import pickle
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from teamdetr.errors import InputError
from teamdetr.runtime.clock import paused

# A file that ends in the middle of a name is reported in the same words, but without a module and a class.
_FOREIGN_OBJECT = re.compile(r"GLOBAL (\w+(?:\.\w+)+)")
LOG_IN = "log in with 'hf auth login', or set HF_TOKEN, using a token"


class DownloadError(InputError):
    """A file could not be had from the hub or from its local cache."""


@dataclass(frozen=True)
class Weights:
    tensors: dict[str, Tensor]
    options: dict[str, Any] = field(default_factory=dict)  # a published checkpoint's ``args``


def fetch(repository: str, filename: str) -> Path:
    """A hub file's place in the cache. A cached file is used as it is, so no network is needed twice."""
    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(repository, filename)
        if isinstance(cached, str):
            return Path(cached)
        with paused():
            return Path(huggingface_hub.hf_hub_download(repository, filename))
    except Exception as error:  # the client's errors share no base: HTTP, sockets, names, the cache's disk
        raise DownloadError(
            f"'{repository}': {filename} could not be downloaded from the Hugging Face hub "
            f"({type(error).__name__}). {_advice(error)}"
        ) from error


def _advice(error: BaseException) -> str:
    """The hub answers alike for a repository that does not exist and for one that the caller may not see."""
    from huggingface_hub import errors

    causes: tuple[Any, ...] = error, error.__cause__  # the client wraps a refusal as a miss in its cache
    status = next((c.response.status_code for c in causes if getattr(c, "response", None) is not None), None)
    if isinstance(error, errors.RepositoryNotFoundError) or status in (401, 403):
        return f"Check the name. If the repository is private or gated, {LOG_IN} that may read it."
    return "The repository has no such file." if status == 404 else "Check the name and the network."


def read_weights(path: Path) -> Weights:
    """A safetensors file, or a PyTorch file with a state dict, bare or under ``model``."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.")
    weights = _read(path)
    for key, tensor in weights.tensors.items():
        total = tensor.detach().float().sum() if tensor.is_floating_point() else torch.zeros(())
        if total.isnan() or (total.isinf() and key.endswith(("weight", "bias"))):  # a mask may be infinite
            raise InputError(
                f"{path}: '{key}' holds NaN or infinite values, so the model cannot work. The file is "
                "damaged, or its training diverged. Use another copy, or an earlier checkpoint."
            )
    return weights


def _read(path: Path) -> Weights:
    if path.suffix == ".safetensors":
        try:
            return Weights(load_file(path))
        except (SafetensorError, OSError) as error:
            raise InputError(
                f"{path}: is cut short or damaged ({error}). Copy or download it again."
            ) from error
    content = _unpickle_tensors(path)
    tensors = content.get("model", content) if isinstance(content, dict) else None
    if not (
        isinstance(tensors, dict)
        and tensors
        and all(isinstance(key, str) and isinstance(value, Tensor) for key, value in tensors.items())
    ):
        raise InputError(f"{path}: holds no state dict, bare or under the key 'model'.")
    options = content.get("args")
    options = vars(options) if isinstance(options, argparse.Namespace) else options
    return Weights(dict(tensors), options if isinstance(options, dict) else {})


def _unpickle_tensors(path: Path) -> Any:
    try:
        with torch.serialization.safe_globals([argparse.Namespace]), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about pickle protocols, and followed by an error if it matters
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # damaged bytes make the unpickler raise nearly anything
        foreign = isinstance(error, pickle.UnpicklingError) and _FOREIGN_OBJECT.search(str(error))
        if foreign:
            raise InputError(
                f"{path}: holds a pickled {foreign[1]}, and loading such objects can run code. If you trust "
                "the file, load it in the program that wrote it and save only its 'model' entry."
            ) from error
        raise InputError(
            f"{path}: is cut short, damaged or not a PyTorch checkpoint. Copy or download it again."
        ) from error
