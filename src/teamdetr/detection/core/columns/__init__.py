"""The properties that objects can have besides a box, a class and a score. A new one is a file and a row."""

from teamdetr.detection.core.columns.base import Column
from teamdetr.detection.core.columns.masks import MaskColumn

COLUMNS: dict[str, Column] = {
    "masks": MaskColumn(),
    "ids": Column(name="ids", key="id"),  # of tracks
}
