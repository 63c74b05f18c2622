"""The properties that objects can have besides a box, a class and a score. A new one is a file and a row."""

from collections.abc import Iterable, Mapping
from typing import Any

from teamdetr.detection.core.columns.base import Column, Json
from teamdetr.detection.core.columns.keypoints import KeypointColumn
from teamdetr.detection.core.columns.masks import MaskColumn
from teamdetr.detection.core.columns.rotated import RotatedColumn
from teamdetr.detection.core.columns.shapes import ShapeColumn

COLUMNS: dict[str, Column] = {
    "masks": MaskColumn(),
    "rotated": RotatedColumn(),
    "keypoints": KeypointColumn(),
    "ids": Column(name="ids", key="id"),  # of tracks
}

Layouts = dict[str, Json]  # of the columns that have one, by name


def shape_columns() -> dict[str, ShapeColumn]:
    return {name: column for name, column in COLUMNS.items() if isinstance(column, ShapeColumn)}


def layouts_of(every: Iterable[Mapping[str, Any]], known: Mapping[str, Json] | None = None) -> Layouts:
    """With room for the columns of all these images, or of all these annotations."""
    parts: dict[str, list[Any]] = {name: [] for name in known or ()}
    for columns in every:
        for name, values in columns.items():
            parts.setdefault(name, []).append(values)
    layouts = {name: COLUMNS[name].layout(own, (known or {}).get(name)) for name, own in parts.items()}
    return {name: layout for name, layout in layouts.items() if layout is not None}
