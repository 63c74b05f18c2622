"""An exported model on disk: where its files lie, and what it says about itself."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from teamdetr import settings
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.errors import InputError
from teamdetr.stored import Format, find_model_folder

SUFFIXES = {"onnx": ".onnx", "openvino": ".xml"}
METADATA_KEY = "teamdetr"
_FORMAT = Format("a teamdetr detector", {"format": "teamdetr-export"})


@dataclass(frozen=True, kw_only=True)
class Description(ModelInfo):
    """The graph's metadata: one JSON text, under ``METADATA_KEY``."""

    scoring: Literal["sigmoid", "softmax"]  # with softmax, the logits end with a "no object" slot
    detections: int  # kept per image
    end_to_end: bool = False  # the graph takes an image, and gives its objects

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.detections < 1:
            raise InputError(f"detections must be at least 1; got {self.detections}.")

    @property
    def softmax(self) -> bool:
        return self.scoring == "softmax"

    def to_text(self) -> str:
        return json.dumps(_FORMAT.stamp(settings.to_dict(self)))


def read_metadata(text: str | None, file: Path) -> Description:
    if text is None:
        raise InputError(
            f"{file}: has no '{METADATA_KEY}' metadata, so its classes and preprocessing are unknown. "
            "Only models written by 'teamdetr export' can be run."
        )
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: its metadata is not valid JSON. Export the model again.") from error
    fields = _FORMAT.read(document, file)
    try:
        return settings.build(Description, fields)
    except InputError as error:
        raise InputError(f"{file}: its metadata is damaged, or from a newer teamdetr: {error}") from error


def exported_file(path: Path) -> Path | None:
    """The .onnx or .xml file that ``path`` names or holds. A folder's PyTorch model comes first."""
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises on an unknown ~user)
    if not os.path.isdir(path):  # noqa: PTH112 (Path's raises on a name that is too long)
        return path if path.suffix.lower() in SUFFIXES.values() else None
    if find_model_folder(path):
        return None
    inside = (path / f"model{suffix}" for suffix in SUFFIXES.values())
    return next((file for file in inside if file.is_file()), None)


def is_exported(model: str | os.PathLike[str]) -> bool:
    """Whether ``model`` names an exported model, or a folder that holds one.

    >>> is_exported("detector.onnx"), is_exported("facebook/detr-resnet-50")
    (True, False)
    """
    return exported_file(Path(model)) is not None
