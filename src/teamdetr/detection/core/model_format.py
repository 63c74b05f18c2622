"""A ``ModelInfo`` as stored fields, and their migrations. Model folders and exports share both."""

from typing import TypeVar

from teamdetr import settings
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.stored import Fields

MAX_BYTES = 256_000_000  # of a description, which lists the training images: room for ten million

Info = TypeVar("Info", bound=ModelInfo)


def to_fields(info: ModelInfo) -> Fields:
    """``masks`` repeats what ``columns`` says, for the programs that read it."""
    fields = settings.to_dict(info) | {"masks": info.masks}
    fields["provenance"] = fields.pop("provenance")  # last, since it is long
    return fields


def from_fields(kind: type[Info], fields: Fields) -> Info:
    return settings.build(kind, {key: value for key, value in fields.items() if key != "masks"})


def _from_version_1(stored: Fields) -> Fields:
    """It chose between two rules for deep images, by ``decoding``. The first was a fixed range."""
    fields = dict(stored)
    if fields.pop("masks", False):
        fields["columns"] = ["masks"]
    if isinstance(seen := fields.get("preprocessing"), dict) and seen.get("decoding", 1) in (1, 2):
        fields["preprocessing"] = {key: value for key, value in seen.items() if key != "decoding"}
        # Imported models were given the first rule without having learnt it. They keep the aspect ratio.
        if seen.get("decoding", 1) == 1 and seen.get("mode") == "stretch":
            fields["preprocessing"]["intensity_range"] = [0, 65535]
    if isinstance(model := fields.get("model"), dict):
        renamed = {"rehearsals": "denoising_queries"}
        fields["model"] = {renamed.get(key, key): value for key, value in model.items()}
    return fields


MIGRATIONS = (_from_version_1,)
