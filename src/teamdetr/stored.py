"""What the package stores: formats with a version, and the model folder that every task writes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from teamdetr.errors import InputError
from teamdetr.files import write_bytes, write_json

if TYPE_CHECKING:
    from torch import nn

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
MAX_CONFIG_BYTES = 16_000_000

Fields = dict[str, Any]


@dataclass(frozen=True)
class Format:
    """A kind of stored document. To change it, append a migration: that also raises its version."""

    what: str  # for messages: "a teamdetr detector"
    marks: Mapping[str, str]  # the fields that tell it from other documents: {"format": "teamdetr-detector"}
    migrations: Sequence[Callable[[Fields], Fields]] = ()  # the first turns version 1 into 2, and so on

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def stamp(self, fields: Mapping[str, Any]) -> Fields:
        """The document to store."""
        return {**self.marks, "format_version": self.version, **fields}

    def read(self, document: Any, source: str | Path) -> Fields:
        """The fields of a stored document, as today's version has them. Errors name ``source``."""
        if not isinstance(document, dict) or any(document.get(k) != mark for k, mark in self.marks.items()):
            raise InputError(f"{source}: does not describe {self.what}.")
        fields = {key: value for key, value in document.items() if key not in self.marks}
        version = fields.pop("format_version", None)
        if type(version) is not int or not 1 <= version <= self.version:
            raise InputError(
                f"{source}: has format version {version!r}, and the newest that this teamdetr reads is "
                f"version {self.version}. Upgrade teamdetr."
            )
        for migrate in self.migrations[version - 1 :]:
            fields = migrate(fields)
        return fields


def write_model_folder(folder: Path, document: Fields, module: "nn.Module") -> None:
    """The description goes last, since it is what makes a folder a model."""
    from safetensors.torch import save

    tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in module.state_dict().items()}
    write_bytes(folder / WEIGHTS_FILE, save(tensors))
    write_json(folder / CONFIG_FILE, document)


def find_model_folder(path: Path) -> Path | None:
    """``path`` if it is a model folder, or the one in it if it is a run."""
    return next((folder for folder in (path, path / "model") if (folder / CONFIG_FILE).is_file()), None)
