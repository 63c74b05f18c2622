"""What ``teamdetr review`` saves: a journal of corrections, which is laid over a dataset's own label files.

The journal has a JSON object on each line, and only ever grows:

    {"format_version": 1}
    {"class": "dog"}                     a new class
    {"class": "hound", "was": "dog"}     a renamed one; two classes that get one name are joined
    {"file": "images/a.jpg", "size": [640, 480], "accepted": true, "objects": [...]}

The last line about an image holds all of its objects. Each has a "label" and a "box" (x1, y1, x2, y2 in
upright pixels), and may have COCO's "segmentation" and "iscrowd". One with a "score" is still a model's.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from teamdetr.errors import InputError, TeamDetrError
from teamdetr.files import read_text, write_text
from teamdetr.stored import Format

CORRECTIONS_FILE = "review.jsonl"
_FORMAT = Format("a review's corrections", {})

Json = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Correction:
    size: tuple[int, int]  # the upright width and height
    is_accepted: bool
    objects: list[Json]
    rejected: list[Json]  # deleted objects and suggestions, which are not to be suggested again
    settled: list[str]  # the audit's findings that were dealt with


@dataclass
class Corrections:
    file: Path
    images: dict[str, Correction] = field(default_factory=dict)  # by the image's path below the root
    added: list[str] = field(default_factory=list)  # classes that the label files lack
    renames: list[tuple[str, str]] = field(default_factory=list)
    lines: int = 0
    _is_whole: bool = False  # the file ends with a line feed

    def name_of(self, name: str, since: int = 0) -> str:
        """Today's name of a class in the label files, or of one that was named after ``since`` renames."""
        for was, now in self.renames[since:]:
            name = now if name == was else name
        return name

    def append(self, records: Sequence[Json]) -> None:
        """The records are on the disk when this returns. Only one process may append at a time."""
        if not self._is_whole:
            self._mend()
        self._is_whole = False
        try:
            with self.file.open("ab") as file:
                file.write("".join(json.dumps(record) + "\n" for record in records).encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise TeamDetrError(f"{self.file}: cannot be written ({error.strerror}).") from error
        self._is_whole = True
        for record in records:
            self._replay(record)

    def _mend(self) -> None:
        """Begin the file, or cut off what a crash or a full disk left of a line."""
        if self.lines:
            whole = read_text(self.file).split("\n")[: self.lines]
        else:
            whole, self.lines = [json.dumps(_FORMAT.stamp({}))], 1
        write_text(self.file, "".join(line + "\n" for line in whole))

    def _replay(self, record: Any) -> None:
        match record:
            case {"format_version": _}:
                _FORMAT.read(record, self.file)
            case {"class": str(now), "was": str(was)}:
                self.renames.append((was, now))
                self.added = [now if name == was else name for name in self.added]
                for found in (
                    found for image in self.images.values() for found in image.objects + image.rejected
                ):
                    found["label"] = now if found["label"] == was else found["label"]
            case {"class": str(name)}:
                self.added.append(name)
            case {"file": str(name), "size": [int(width), int(height)], "objects": list(objects)} if (
                isinstance(rejected := record.get("rejected", []), list)
                and isinstance(settled := record.get("settled", []), list)
                and all(map(_is_object, objects + rejected))
                and abs(width) + abs(height) < 2**32
            ):
                self.images[name] = Correction(
                    size=(width, height),
                    is_accepted=record.get("accepted") is True,
                    objects=objects,
                    rejected=rejected,
                    settled=list(map(str, settled)),
                )
            case _:
                raise self._damaged()
        self.lines += 1

    def _damaged(self) -> InputError:
        return InputError(
            f"{self.file}, line {self.lines + 1}: is not a correction. Mend or remove the line."
        )


def read_corrections(root: Path) -> Corrections:
    """The corrections of the dataset in ``root``; none, if it has not been reviewed."""
    corrections = Corrections(root / CORRECTIONS_FILE)
    if not corrections.file.is_file():
        return corrections
    lines = read_text(corrections.file).split("\n")
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            if 1 < number == len(lines):  # cut short by a crash, so it was never reported as saved
                break
            if line.strip():
                raise corrections._damaged() from error
            corrections.lines += 1
        else:
            corrections._replay(record)
    return corrections


def _is_object(found: Any) -> bool:
    match found:
        case {"label": str(), "box": [_, _, _, _] as box}:
            return all(isinstance(value, int | float) for value in box)
    return False
