"""Opening the PyTorch weights of a model, and saving any as a model folder."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from teamdetr import files
from teamdetr.detection.core.model_format import MAX_BYTES
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.storage.importers.class_names import imported_info
from teamdetr.detection.storage.importers.transformers_format import import_transformers
from teamdetr.detection.storage.kinds import WITH_WEIGHTS, ModelLike, resolve
from teamdetr.detection.storage.model_folder import read_description, restore, save_model
from teamdetr.errors import InputError
from teamdetr.pretrained.weights import DownloadError, fetch, read_weights
from teamdetr.publishing import publishing
from teamdetr.stored import CONFIG_FILE, WEIGHTS_FILE


def open_model(model: ModelLike) -> tuple[DetectionModel, ModelInfo]:
    """The PyTorch model that MODEL names, in evaluation mode, and its info. A file's is on the CPU."""
    resolved = resolve(model)
    if resolved.kind.weights is None:
        raise InputError(
            f"{resolved}: is {resolved.kind.what}, which has no PyTorch weights. Give {WITH_WEIGHTS}."
        )
    return resolved.kind.weights(resolved)


def open_folder(folder: Path) -> tuple[DetectionModel, ModelInfo]:
    """A model folder of ours, or one that transformers saved."""
    return _open_folder(partial(Path, folder))


def open_hub(name: str) -> tuple[DetectionModel, ModelInfo]:
    try:
        return _open_folder(partial(fetch, name))
    except DownloadError as error:
        raise DownloadError(f"There is no file or folder {name} here. {error}") from error


def _open_folder(locate: Callable[[str], Path]) -> tuple[DetectionModel, ModelInfo]:
    """``locate`` gives the path of a file of the folder, fetching it if need be."""
    config_file = locate(CONFIG_FILE)
    description = files.read_json(config_file, MAX_BYTES)
    if isinstance(description, dict) and "model_type" in description:
        return import_transformers(description, config_file, locate)
    config, info = read_description(config_file)
    weights = locate(WEIGHTS_FILE)
    return restore(config, read_weights(weights).tensors, weights), info


def import_model(source: str, out: Path, class_file: Path | None = None) -> ModelInfo:
    """``class_file`` names the class slots, a line each; "-" marks an unused one."""
    with publishing(out) as staging:
        module, info = open_model(source)
        if class_file is not None:
            named = imported_info(info.name, _read_classes(class_file, len(info.classes)))
            info = replace(info, classes=named.classes, category_ids=named.category_ids)
        save_model(staging, module, info)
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
