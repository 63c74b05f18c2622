"""The model folder: ``config.json`` and ``model.safetensors``. It loads anywhere, with no network."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from teamdetr import files, settings
from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.models.outline import outline
from teamdetr.detection.models.presets import ARCHITECTURES, architecture_of, build_model
from teamdetr.detection.storage.model_card import write_card
from teamdetr.errors import InputError
from teamdetr.pretrained.weights import read_weights

__all__ = ["ModelInfo", "Preprocessing", "load_model", "save_model"]

FORMAT = "teamdetr-detector"
FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
MAX_CONFIG_BYTES = 16_000_000


def save_model(folder: str | Path, module: DetectionModel, info: ModelInfo) -> None:
    if len(info.classes) != module.config.num_classes:
        raise ValueError(f"{len(info.classes)} class names do not fit {module.config.num_classes} slots.")
    tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in module.state_dict().items()}
    files.write_bytes(Path(folder, WEIGHTS_FILE), save(tensors))
    description = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "architecture": architecture_of(module.config),
        "model": settings.to_dict(module.config),
        **settings.to_dict(info),
    }
    files.write_json(Path(folder, CONFIG_FILE), description)
    write_card(folder, module, info)


def load_model(folder: str | Path) -> tuple[DetectionModel, ModelInfo]:
    """The model, on the CPU and in evaluation mode."""
    config, info = read_description(Path(folder, CONFIG_FILE))
    weights = Path(folder, WEIGHTS_FILE)
    return restore(config, read_weights(weights).tensors, weights), info


def read_description(path: Path) -> tuple[Any, ModelInfo]:
    """The model's config and its info, from a ``config.json``."""
    values = files.read_json(path, MAX_CONFIG_BYTES)
    if not isinstance(values, dict) or values.pop("format", None) != FORMAT:
        raise InputError(f"{path}: does not describe a teamdetr detector.")
    version, architecture = values.pop("format_version", None), str(values.pop("architecture", None))
    if version != FORMAT_VERSION or architecture not in ARCHITECTURES:
        raise InputError(
            f"{path}: has format version {version!r} and architecture '{architecture}'. This teamdetr reads "
            f"version {FORMAT_VERSION} of {', '.join(ARCHITECTURES)}. Upgrade teamdetr."
        )
    try:
        config: Any = settings.build(
            ARCHITECTURES[architecture][0], values.pop("model", None), section="model"
        )
        info = settings.build(ModelInfo, values)
    except InputError as error:
        raise InputError(f"{path}: is damaged, or from a newer teamdetr: {error}") from error
    if len(info.classes) != config.num_classes:
        raise InputError(f"{path}: names {len(info.classes)} classes for {config.num_classes} class slots.")
    return config, info


def restore(config: Any, tensors: Mapping[str, Tensor], source: str | Path) -> DetectionModel:
    """A model in evaluation mode that holds exactly these tensors, or a refusal that names ``source``."""
    try:
        module = outline(config)  # nothing is allocated until the shapes are known to fit
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    state = {}
    for key, wanted in module.state_dict().items():
        found = tensors.get(key)
        if found is None and key.endswith(".num_batches_tracked"):
            found = torch.zeros(())
        if found is None or found.shape != wanted.shape:
            has = "is missing" if found is None else f"has shape {list(found.shape)}"
            raise InputError(f"{source}: '{key}' {has}; the model needs {list(wanted.shape)}.")
        state[key] = torch.empty_like(wanted, device="cpu").copy_(found)
    if extra := sorted(tensors.keys() - state.keys()):
        raise InputError(f"{source}: the model has no place for '{extra[0]}' ({len(extra)} such tensors).")
    module.load_state_dict(state, assign=True)
    if any(buffer.is_meta for buffer in module.buffers()):  # a buffer that is computed, not stored
        with torch.random.fork_rng(devices=[]):
            module = build_model(config)
        module.load_state_dict(state)
    return module.eval()
