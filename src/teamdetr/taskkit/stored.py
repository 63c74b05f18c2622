"""The model folders of the three tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from teamdetr.errors import InputError
from teamdetr.files import read_json
from teamdetr.pretrained.weights import read_weights
from teamdetr.settings import build, to_dict
from teamdetr.stored import (
    CONFIG_FILE,
    MAX_CONFIG_BYTES,
    WEIGHTS_FILE,
    Fields,
    Format,
    find_model_folder,
    write_model_folder,
)

Config = TypeVar("Config")
Module = TypeVar("Module", bound=nn.Module)


def _without_decoding(fields: Fields) -> Fields:
    """Version 1 named a rule for reading unusual images. There is one rule now."""
    return {key: value for key, value in fields.items() if key != "decoding"}


# By the command group that runs the model.
FORMATS = {
    task: Format(f"a model of `teamdetr {task} train`", {"task": task}, migrations)
    for task, migrations in {"translate": [], "caption": [_without_decoding], "points": []}.items()
}


def save_model(folder: Path, task: str, config: Any, module: nn.Module) -> None:
    """``config`` is a dataclass."""
    write_model_folder(folder, FORMATS[task].stamp(to_dict(config)), module)


@dataclass(frozen=True)
class StoredModel:
    folder: Path
    fields: dict[str, Any]

    @classmethod
    def open(cls, path: Path, task: str) -> "StoredModel":
        """``path`` is a model folder, or a run folder that holds one."""
        if (folder := find_model_folder(path)) is None:
            raise InputError(f"{path}: holds no model. Give a run folder of `teamdetr {task} train`.")
        file = folder / CONFIG_FILE
        return cls(folder, FORMATS[task].read(read_json(file, MAX_CONFIG_BYTES), file))

    def load(self, kind: type[Config], make: Callable[[Config], Module]) -> tuple[Config, Module]:
        """The config, and the module that ``make`` builds from it, with its weights, in evaluation mode."""
        try:
            config = build(kind, self.fields)
            with torch.random.fork_rng(devices=[]):
                module = make(config)
        except InputError as error:
            raise InputError(f"{self.folder / CONFIG_FILE}: {error}") from error
        file = self.folder / WEIGHTS_FILE
        try:
            module.load_state_dict(read_weights(file).tensors)
        except RuntimeError as error:
            raise InputError(
                f"{file}: is from another model than {CONFIG_FILE}. Copy the model again."
            ) from error
        return config, module.eval()
