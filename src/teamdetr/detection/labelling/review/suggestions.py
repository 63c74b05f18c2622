"""What the latest model found in each image."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from teamdetr.detection.data.journal.corrections import Json
from teamdetr.detection.data.journal.objects import overlaps
from teamdetr.detection.data.journal.overlay import Size
from teamdetr.detection.data.journal.pictures import digest_of, stamp_of
from teamdetr.detection.labelling.review.objects import from_journal
from teamdetr.errors import TeamDetrError

_SAME_OBJECT = 0.6  # the IoU from which two boxes of one class are taken for one object
_SAME_BOX = 0.85  # and two boxes of any classes
_TABLE = (
    "CREATE TABLE IF NOT EXISTS suggestions_3"  # a new format gets a new table, and starts empty
    " (image BLOB PRIMARY KEY, digest TEXT, stamp TEXT, suggested TEXT, sketch TEXT)"
)


class Suggested(NamedTuple):
    objects: dict[str, Json]
    threshold: float  # the model's own
    renames: int  # how many changes of classes the journal held when the model's were named
    size: Size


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

    An image is named by its path below ``root``. What was found in another picture of that name is not given.
    """

    def __init__(self, file: Path, root: Path) -> None:
        self._file = file
        self._root = root

    def put(self, image: str, rows: list[Json], threshold: float, renames: int, size: Size) -> None:
        objects = from_journal({f"s{zlib.crc32(json.dumps(row).encode()):x}": row for row in rows})
        sketch = {
            key: {name: row[name] for name in ("label", "box", "score")} for key, row in objects.items()
        }
        texts = [json.dumps(Suggested(part, threshold, renames, size)) for part in (objects, sketch)]
        path = self._root / image
        with self._connected() as database:
            values = os.fsencode(image), digest_of(path), stamp_of(path), *texts
            database.execute("REPLACE INTO suggestions_3 VALUES (?, ?, ?, ?, ?)", values)

    def get(self, image: str) -> Suggested | None:
        with self._connected() as database:
            query = "SELECT image, digest, stamp, suggested FROM suggestions_3 WHERE image = ?"
            return self._current(database.execute(query, (os.fsencode(image),))).get(image)

    def sketches(self) -> dict[str, Suggested]:
        """Those of every image, without masks."""
        with self._connected() as database:
            return self._current(database.execute("SELECT image, digest, stamp, sketch FROM suggestions_3"))

    def threshold(self) -> float:
        """That of the latest model; 0 if there is none."""
        with self._connected() as database:
            row = database.execute("SELECT sketch FROM suggestions_3 ORDER BY rowid DESC LIMIT 1").fetchone()
        return Suggested(*json.loads(row[0])).threshold if row else 0.0

    def _current(self, rows: Iterable[tuple[bytes, str, str, str]]) -> dict[str, Suggested]:
        found = {}
        for image, digest, stamp, text in rows:
            path = self._root / os.fsdecode(image)
            if stamp == stamp_of(path) or digest == digest_of(path):
                found[os.fsdecode(image)] = Suggested(*json.loads(text))
        return found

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
