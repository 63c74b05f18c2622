"""The file that ``teamdetr review`` saves to. It has a JSON object on each line, and only ever grows.

docs/review.md describes the lines. This module reads and appends them; ``overlay`` says what they mean for a
dataset.
"""

import codecs
import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from teamdetr.errors import InputError
from teamdetr.files import read_text, write_text, writing
from teamdetr.stored import Format

CORRECTIONS_FILE = "review.jsonl"
_CUT_SHORT = " <cut short>"  # ends what a crash left of a line, so that nothing has to be deleted

Json = dict[str, Any]


def _from_version_1(line: Json) -> Json:
    """Version 1 knew a picture by its path alone, and called an object's key "id", which is now a track's."""
    if "file" not in line:
        return line
    for part in ("objects", "rejected"):
        for row in line[part] if isinstance(line.get(part), list) else ():
            if isinstance(row, dict) and "id" in row:
                row["key"] = row.pop("id")
    return {"picture": line["file"], **line}


_FORMAT = Format("a review's corrections", {}, [_from_version_1])
_HEADER = json.dumps(_FORMAT.stamp({}))


@dataclass(frozen=True, kw_only=True, eq=False)
class Correction:
    """All that was decided about one picture, at one time."""

    journal: "Journal"
    line: int
    time: float = 0
    picture: str  # the same on every line about this picture, wherever it is moved
    file: str  # where it was, from the journal's folder
    size: list[int]  # the upright width and height
    digest: str = ""  # of the file's bytes; version 1 has none
    stamp: str = ""  # while the file's is the same, so is its digest
    thumbnail: str = ""
    group: str = ""
    listed_as: str = ""  # in the label files, if they have another name for it
    looked_for: list[str] = field(default_factory=list)  # its ``unlabelled_classes`` when it was accepted
    accepted: bool = False
    objects: list[Json]
    rejected: list[Json] = field(default_factory=list)  # deleted, and so not to be suggested again
    settled: list[str] = field(default_factory=list)  # the audit's findings that were dealt with
    base: list[Json] | None = None  # the objects that the label files gave it then
    base_hash: str = ""  # of those labels as they were written
    earlier: "Correction | None" = None  # its last correction before the latest change of classes

    @property
    def path(self) -> Path:
        return Path(os.path.normpath(self.journal.file.parent / self.file))


@dataclass(kw_only=True, eq=False)
class ClassChange:
    """A class is added (``was`` is None), deleted (``now`` is None), or renamed."""

    journal: "Journal"
    line: int
    time: float
    key: str
    was: str | None
    now: str | None
    joins: bool = False  # ``now`` was a class already
    scope: frozenset[str] | None = None  # marks of the pictures that had the class then; None for all
    is_undone: bool = False


_FIELDS = {
    **dict.fromkeys(
        ("picture", "file", "digest", "stamp", "thumbnail", "group", "listed_as", "base_hash"), str
    ),
    **dict.fromkeys(("size", "objects", "rejected", "settled", "base", "looked_for"), list),
    "time": int | float,
    "accepted": bool,
}


class Journal:
    """The corrections in ``folder``; none, if nothing there has been reviewed."""

    def __init__(self, folder: Path) -> None:
        self.file = folder / CORRECTIONS_FILE
        self._seen: tuple[int, int] | None = None  # the file's size and time when it was last read or written
        self._read()

    def refresh(self) -> bool:
        """Read the file again if another program, such as a sync, has changed it. Returns whether one has."""
        if has_changed := self._status() != self._seen:
            self._read()
        return has_changed

    def append(self, lines: Sequence[Json]) -> None:
        """They are on the disk when this returns."""
        self.refresh()
        lines = [{**line, "time": round(time.time(), 3)} for line in lines]
        header = [] if self._version == _FORMAT.version else [_HEADER]
        texts = [*header, *map(json.dumps, lines)]
        data = (self._unended + "".join(text + "\n" for text in texts)).encode()
        with writing(self.file):
            if self._is_utf16:
                write_text(self.file, read_text(self.file))
            with self.file.open("ab") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        status = self._status()
        if self._unended or not (status and self._seen) or status[0] != self._seen[0] + len(data):
            self._read()
            return
        self._seen = status
        for text in texts:
            self._replay(json.loads(text))

    def _status(self) -> tuple[int, int] | None:
        if not self.file.is_file():
            return None
        status = self.file.stat()
        return status.st_size, status.st_mtime_ns

    def _read(self) -> None:
        self.pictures: dict[str, Correction] = {}
        self.changes: dict[str, ClassChange] = {}
        self.steps: set[str] = set()  # the keys of the page's actions that are saved whole
        self.lines = 0
        self._version = 0
        self._last_change = 0  # its line
        self._unended = ""  # what must be written before another line can begin
        self._is_utf16 = False
        self._seen = (-1, -1)  # so that a damaged file is tried again
        if status := self._status():
            texts = read_text(self.file).split("\n")
            with self.file.open("rb") as file:
                self._is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            for text in texts[:-1]:
                self._parse(text, is_ended=True)
            if texts[-1]:
                self._unended = "\n"
                self._parse(texts[-1], is_ended=False)
        self._seen = status

    def _parse(self, text: str, *, is_ended: bool) -> None:
        try:
            line = json.loads(text)
        except (ValueError, RecursionError) as error:
            is_first = not self.lines and not _HEADER.startswith(text)
            if not (is_ended or is_first):  # by a crash, so it was never reported as saved
                self._unended = _CUT_SHORT + "\n"
            elif text.strip() and not text.rstrip().endswith(_CUT_SHORT):
                raise self._damaged() from error
            self.lines += 1
        else:
            self._replay(line)

    def _replay(self, line: Any) -> None:
        if not isinstance(line, dict):
            raise self._damaged()
        # A line is judged by itself, since a sync may bring those of an older release after ours.
        version = line.get("format_version", 2 if "time" in line else 1)
        fields = _FORMAT.read({**line, "format_version": version}, self.file)
        if "format_version" in line:
            self._version = version
        elif "file" in fields:
            self._add_correction({name: fields[name] for name in _FIELDS if name in fields})
        elif fields.keys() != {"step", "time"}:
            self._add_change(fields)
        if "step" in fields:
            self.steps.add(str(fields["step"]))
        self.lines += 1

    def _add_correction(self, fields: Json) -> None:
        if not all(isinstance(value, _FIELDS[name]) for name, value in fields.items()):  # type: ignore[arg-type]
            raise self._damaged()
        fields.setdefault("picture", fields["file"])
        rows = [row for part in ("objects", "rejected", "base") for row in fields.get(part, ())]
        match fields:
            case {"size": [int(width), int(height)], "objects": _} if abs(width) + abs(height) < 2**32:
                if not all(map(_is_object, rows)):
                    raise self._damaged()
            case _:
                raise self._damaged()
        earlier = self.pictures.pop(fields["picture"], None)
        if earlier and earlier.line > self._last_change:
            earlier = earlier.earlier
        correction = Correction(journal=self, line=self.lines, earlier=earlier, **fields)
        self.pictures[correction.picture] = correction

    def _add_change(self, fields: Json) -> None:
        key = str(fields.get("key", f"line {self.lines}"))
        match {"was": None, "time": 0, **fields}:
            case {"class": str() | None as now, "was": str() | None as was, "time": int() | float() as when}:
                joins = fields.get("joins") is True
                change = ClassChange(
                    journal=self, line=self.lines, time=when, key=key, was=was, now=now, joins=joins
                )
                self.changes.setdefault(key, change)
                self._last_change = self.lines
            case _ if key not in self.changes:
                raise self._damaged()
        if isinstance(scope := fields.get("in"), list):
            self.changes[key].scope = frozenset(map(str, scope))
        self.changes[key].is_undone = fields.get("undone") is True

    def _damaged(self) -> InputError:
        return InputError(
            f"{self.file}, line {self.lines + 1}: is not a correction. Mend or remove the line."
        )


def _is_object(row: Any) -> bool:
    match row:
        case {"label": str(), "box": [_, _, _, _] as box}:
            return all(isinstance(value, int | float) for value in box)
    return False
