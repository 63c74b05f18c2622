"""What an exported model says about itself."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from teamdetr.detection.core import model_format
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.errors import InputError
from teamdetr.stored import Format

METADATA_KEY = "teamdetr"
_FORMAT = Format("a teamdetr detector", {"format": "teamdetr-export"}, model_format.MIGRATIONS)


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
        """Users' programs check ``format_version``, so it stays while the graph's inputs and outputs do."""
        versions = {"format_version": 1, "metadata_version": _FORMAT.version}
        return json.dumps(_FORMAT.stamp(versions | model_format.to_fields(self)))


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
    if isinstance(document, dict) and document.get("format_version") == 1:
        document["format_version"] = document.pop("metadata_version", 1)
    fields = _FORMAT.read(document, file)
    try:
        return model_format.from_fields(Description, fields)
    except InputError as error:
        raise InputError(f"{file}: its metadata is damaged, or from a newer teamdetr: {error}") from error
