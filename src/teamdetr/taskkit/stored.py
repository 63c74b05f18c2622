"""Model folders: ``config.json`` and ``model.safetensors``."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
from torch import nn

from teamdetr.errors import InputError
from teamdetr.files import read_json, write_bytes, write_json
from teamdetr.settings import build, to_dict

FORMAT_VERSION = 1

Config = TypeVar("Config")
Module = TypeVar("Module", bound=nn.Module)


def save_model(folder: Path, task: str, config: Any, module: nn.Module) -> None:
    """``task`` is the command group that runs the model, and ``config`` is a dataclass."""
    weights = {name: tensor.detach().cpu().contiguous() for name, tensor in module.state_dict().items()}
    write_bytes(folder / "model.safetensors", safetensors.torch.save(weights))
    write_json(folder / "config.json", {"format_version": FORMAT_VERSION, "task": task, **to_dict(config)})


@dataclass(frozen=True)
class StoredModel:
    folder: Path
    fields: dict[str, Any]

    @classmethod
    def open(cls, path: Path, task: str) -> "StoredModel":
        """``path`` is a model folder, or a run folder that holds one."""
        folder = path / "model" if (path / "model" / "config.json").is_file() else path
        file = folder / "config.json"
        if not file.is_file():
            raise InputError(f"{path}: holds no model. Give a run folder of `teamdetr {task} train`.")
        fields = read_json(file)
        if not isinstance(fields, dict) or fields.pop("task", None) != task:
            raise InputError(f"{path}: is another kind of model. Give a run of `teamdetr {task} train`.")
        if (version := fields.pop("format_version", None)) != FORMAT_VERSION:
            raise InputError(
                f"{file}: has format version {version}, and this teamdetr reads {FORMAT_VERSION}. Upgrade it."
            )
        return cls(folder, fields)

    def load(self, kind: type[Config], make: Callable[[Config], Module]) -> tuple[Config, Module]:
        """The config, and the module that ``make`` builds from it, with its weights, in evaluation mode."""
        try:
            config = build(kind, self.fields)
            module = make(config)
        except InputError as error:
            raise InputError(f"{self.folder / 'config.json'}: {error}") from error
        file = self.folder / "model.safetensors"
        try:
            module.load_state_dict(safetensors.torch.load(file.read_bytes()))
        except (OSError, RuntimeError, safetensors.SafetensorError) as error:
            raise InputError(
                f"{file}: is missing, damaged or from another model than config.json. Copy the model again."
            ) from error
        return config, module.eval()
