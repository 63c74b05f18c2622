"""Telling a run, a model folder, a checkpoint and a hub name apart, and saving any as a model folder."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from teamdetr import files
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.models.presets import PRESETS
from teamdetr.detection.storage.importers.class_names import imported_info
from teamdetr.detection.storage.importers.published import import_published
from teamdetr.detection.storage.importers.transformers_format import import_transformers
from teamdetr.detection.storage.model_folder import read_description, restore, save_model
from teamdetr.errors import InputError
from teamdetr.pretrained.weights import DownloadError, fetch, read_weights
from teamdetr.stored import CONFIG_FILE, MAX_CONFIG_BYTES, WEIGHTS_FILE, find_model_folder

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".safetensors", ".json", ".onnx", ".xml")
_KINDS = "a run folder, a model folder, a checkpoint file or a hub name such as facebook/detr-resnet-50"


def open_model(name_or_path: str | os.PathLike[str]) -> tuple[DetectionModel, ModelInfo]:
    """A model on the CPU, in evaluation mode, and its info.

    Takes a run folder, a model folder, a checkpoint as the papers' authors publish them, a folder saved by
    transformers, or the hub name of either kind of folder. What exists locally wins over the hub.

    >>> module, info = open_model("runs/first")
    >>> info.name
    'team-nano'
    """
    name = os.fspath(name_or_path)
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on an unknown ~user)
    if path.is_file() and path.name in (CONFIG_FILE, WEIGHTS_FILE, "pytorch_model.bin"):
        path = path.parent if path.with_name(CONFIG_FILE).is_file() else path
    if path.is_file():
        return import_published(path)
    if path.is_dir():
        if folder := find_model_folder(path):
            return _open_folder(partial(Path, folder))
        if (path / "config.yaml").is_file():
            raise InputError(f"{path}: this run has saved no model yet. It does so at its first validation.")
        raise InputError(f"{path}: holds no model (there is no {CONFIG_FILE}). Give {_KINDS}.")
    if name in PRESETS:
        raise InputError(f"'{name}' is an architecture, with no trained weights. Train it, or give {_KINDS}.")
    if not _could_be_on_the_hub(name):
        raise InputError(f"{name}: there is no such file or folder. Give {_KINDS}.")
    try:
        return _open_folder(partial(fetch, name))
    except DownloadError as error:
        raise DownloadError(f"There is no file or folder {name} here. {error}") from error


def _could_be_on_the_hub(name: str) -> bool:
    """A mistyped local path should fail at once, and not be sent to the hub."""
    owner = name.partition("/")[0]
    is_local = owner == "runs" or Path(owner).exists() or name.endswith(_FILE_SUFFIXES)
    return bool(_HUB_NAME.fullmatch(name)) and not is_local


def _open_folder(locate: Callable[[str], Path]) -> tuple[DetectionModel, ModelInfo]:
    """``locate`` gives the path of a file of the folder, fetching it if need be."""
    config_file = locate(CONFIG_FILE)
    description = files.read_json(config_file, MAX_CONFIG_BYTES)
    if isinstance(description, dict) and "model_type" in description:
        return import_transformers(description, config_file, locate)
    config, info = read_description(config_file)
    weights = locate(WEIGHTS_FILE)
    return restore(config, read_weights(weights).tensors, weights), info


def import_model(source: str, out: Path, class_file: Path | None = None) -> ModelInfo:
    """``class_file`` names the class slots, a line each; "-" marks an unused one."""
    files.new_folder(out, out)
    module, info = open_model(source)
    if class_file is not None:
        named = imported_info(info.name, _read_classes(class_file, len(info.classes)))
        info = replace(info, classes=named.classes, category_ids=named.category_ids)
    save_model(out, module, info)
    return info


def _read_classes(path: Path, slots: int) -> list[str | None]:
    lines = [line.strip() for line in files.read_text(path).strip().splitlines()]
    names = [line for line in lines if line != "-"]
    if len(lines) != slots or "" in names or len(set(names)) != len(names):
        raise InputError(
            f"{path}: has {len(lines)} lines, and the model has {slots} class slots. Give each slot a line "
            "with a name of its own, or '-' if it is unused."
        )
    return [None if line == "-" else line for line in lines]
