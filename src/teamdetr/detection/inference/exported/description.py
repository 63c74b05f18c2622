"""What an exported model says about itself: one JSON text, under the metadata key ``teamdetr``."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from teamdetr import settings
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.models.base import DetectionModel
from teamdetr.errors import InputError

KEY = "teamdetr"
FORMAT = "teamdetr-export"
FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Description(ModelInfo):
    scoring: Literal["sigmoid", "softmax"]  # with softmax, the logits end with a "no object" slot
    detections: int  # kept per image

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.detections < 1:
            raise InputError(f"detections must be at least 1; got {self.detections}.")

    @property
    def softmax(self) -> bool:
        return self.scoring == "softmax"


def describe(module: DetectionModel, info: ModelInfo) -> Description:
    scoring: Literal["sigmoid", "softmax"] = "softmax" if module.softmax else "sigmoid"
    return Description(**vars(info), scoring=scoring, detections=module.config.detections)


def to_text(description: Description) -> str:
    return json.dumps({"format": FORMAT, "format_version": FORMAT_VERSION, **settings.to_dict(description)})


def from_text(text: str | None, file: Path) -> Description:
    if text is None:
        raise InputError(
            f"{file}: has no '{KEY}' metadata, so its classes and preprocessing are unknown. "
            "Only models written by 'teamdetr export' can be run."
        )
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: its metadata is not valid JSON. Export the model again.") from error
    if not isinstance(values, dict) or values.pop("format", None) != FORMAT:
        raise InputError(f"{file}: its metadata does not describe a teamdetr detector.")
    if (version := values.pop("format_version", None)) != FORMAT_VERSION:
        raise InputError(
            f"{file}: has format version {version}, and this teamdetr reads version {FORMAT_VERSION}. "
            "Upgrade teamdetr."
        )
    try:
        return settings.build(Description, values)
    except InputError as error:
        raise InputError(f"{file}: its metadata is damaged, or from a newer teamdetr: {error}") from error
