"""What the latest model found in each image."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from teamdetr.detection.data.journal.corrections import Json
from teamdetr.detection.labelling.review.objects import overlaps
from teamdetr.errors import TeamDetrError

_SAME_OBJECT = 0.6  # the IoU from which two boxes of one class are taken for one object
_SAME_BOX = 0.85  # and two boxes of any classes
_TABLE = (
    "CREATE TABLE IF NOT EXISTS suggestions_2"  # a new format gets a new table, and starts empty
    " (image BLOB PRIMARY KEY, labels TEXT, renames INTEGER, threshold REAL, objects TEXT)"
)


class Suggested(NamedTuple):
    objects: dict[str, Json]
    threshold: float  # the model's own
    renames: int  # how many the journal held when the model's classes were named


def without_doubles(ranked: list[Json]) -> list[Json]:
    """A DETR may give one box several classes. Only the best is worth a person's time."""
    iou, _ = overlaps(ranked, ranked)
    return [row for rank, row in enumerate(ranked) if not (iou[rank, :rank] > _SAME_BOX).any()]


def unanswered(
    suggestions: Mapping[str, Json], labels: Mapping[str, Json], rejected: Mapping[str, Json]
) -> Json:
    """The suggestions that the user has neither labelled nor turned down."""
    rows = list(suggestions.values())
    iou, is_alike = overlaps(rows, list(labels.values()))
    is_labelled = iou > np.where(is_alike, _SAME_OBJECT, _SAME_BOX)
    iou, is_alike = overlaps(rows, list(rejected.values()))
    answers = np.hstack([is_labelled, is_alike & (iou > _SAME_OBJECT)])
    pairs = zip(suggestions.items(), answers, strict=True)
    return {key: row for (key, row), own in pairs if not (own.any() or key in labels or key in rejected)}


def lend_masks(labels: list[Json], suggestions: list[Json]) -> None:
    """Outlines are slow to make, so a new suggestion takes over that of the model's label it replaces."""
    if outlined := [row for row in labels if "mask" in row]:
        for row, iou in zip(suggestions, overlaps(suggestions, outlined)[0], strict=True):
            if "mask" not in row and iou.max() > _SAME_OBJECT:
                row.update({key: outlined[iou.argmax()][key] for key in ("box", "mask")})


class Suggestions:
    """In SQLite, so that the page can read them while the background process is still writing.

    An image is named by its path below the dataset's root.
    """

    def __init__(self, file: Path) -> None:
        self._file = file

    def put(self, image: str, rows: list[Json], threshold: float, renames: int) -> None:
        labels = json.dumps(sorted({row["label"] for row in rows if row["score"] >= threshold}))
        objects = {f"s{zlib.crc32(json.dumps(row).encode()):x}": row for row in rows}
        with self._connected() as database:
            values = os.fsencode(image), labels, renames, threshold, json.dumps(objects)
            database.execute("REPLACE INTO suggestions_2 VALUES (?, ?, ?, ?, ?)", values)

    def get(self, image: str) -> Suggested | None:
        with self._connected() as database:
            query = "SELECT objects, threshold, renames FROM suggestions_2 WHERE image = ?"
            row = database.execute(query, (os.fsencode(image),)).fetchone()
        return row and Suggested(json.loads(row[0]), *row[1:])

    def summaries(self) -> dict[str, tuple[list[str], int]]:
        """Of each image: the classes that pass the threshold, and ``Suggested.renames``."""
        with self._connected() as database:
            rows = database.execute("SELECT image, labels, renames FROM suggestions_2").fetchall()
        return {os.fsdecode(image): (json.loads(labels), renames) for image, labels, renames in rows}

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._file, timeout=30)) as database, database:
                database.execute(_TABLE)
                yield database
        except sqlite3.Error as error:
            raise TeamDetrError(
                f"{self._file}: {error}. It holds only suggestions, so it may be deleted."
            ) from error
