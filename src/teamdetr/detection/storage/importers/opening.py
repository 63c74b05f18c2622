"""Telling a run, a model folder, a checkpoint and a hub name apart."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from teamdetr import files
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.models.presets import PRESETS
from teamdetr.detection.storage import model_folder as store
from teamdetr.detection.storage.importers.published import import_published
from teamdetr.detection.storage.importers.transformers_format import import_transformers
from teamdetr.errors import InputError
from teamdetr.pretrained.weights import DownloadError, fetch, read_weights

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".safetensors", ".json", ".onnx", ".xml")
_KINDS = "a run folder, a model folder, a checkpoint file or a hub name such as facebook/detr-resnet-50"


def open_model(name_or_path: str | os.PathLike[str]) -> tuple[DetectionModel, ModelInfo]:
    """A model on the CPU, in evaluation mode, and its info.

    Takes a run folder, a model folder, a checkpoint as the papers' authors publish them, a folder saved by
    transformers, or the hub name of either kind of folder. What exists locally wins over the hub.
    """
    name = os.fspath(name_or_path)
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on an unknown ~user)
    if path.is_file() and path.name in (store.CONFIG_FILE, store.WEIGHTS_FILE, "pytorch_model.bin"):
        path = path.parent if path.with_name(store.CONFIG_FILE).is_file() else path
    if path.is_file():
        return import_published(path)
    if path.is_dir():
        for folder in (path, path / "model"):
            if (folder / store.CONFIG_FILE).is_file():
                return _open_folder(partial(Path, folder))
        if (path / "config.yaml").is_file():
            raise InputError(f"{path}: this run has saved no model yet. It does so at its first validation.")
        raise InputError(f"{path}: holds no model (there is no {store.CONFIG_FILE}). Give {_KINDS}.")
    if name in PRESETS:
        raise InputError(f"'{name}' is an architecture, with no trained weights. Train it, or give {_KINDS}.")
    if not _could_be_on_the_hub(name):
        raise InputError(f"{name}: there is no such file or folder. Give {_KINDS}.")
    try:
        return _open_folder(partial(fetch, name))
    except DownloadError as error:
        raise DownloadError(
            f"{error} Nor is it a file or folder here. Check the name and the network."
        ) from error


def _could_be_on_the_hub(name: str) -> bool:
    """A mistyped local path should fail at once, and not be sent to the hub."""
    owner = name.partition("/")[0]
    is_local = owner == "runs" or Path(owner).exists() or name.endswith(_FILE_SUFFIXES)
    return bool(_HUB_NAME.fullmatch(name)) and not is_local


def _open_folder(locate: Callable[[str], Path]) -> tuple[DetectionModel, ModelInfo]:
    """``locate`` gives the path of a file of the folder, fetching it if need be."""
    config_file = locate(store.CONFIG_FILE)
    description = files.read_json(config_file, store.MAX_CONFIG_BYTES)
    if isinstance(description, dict) and "model_type" in description:
        return import_transformers(description, config_file, locate)
    config, info = store.read_description(config_file)
    weights = locate(store.WEIGHTS_FILE)
    return store.restore(config, read_weights(weights).tensors, weights), info
