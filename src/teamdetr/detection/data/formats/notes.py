"""The notes file: what a dataset that we write says of its images, where its format has no place for that."""

import math
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from teamdetr import stored
from teamdetr.detection.core.columns import Layouts, layouts_of
from teamdetr.detection.data.annotations import (
    MAX_LIST_BYTES,
    NOTES_FILE,
    Entry,
    RawDataset,
    info_of,
    marks_of,
    read_marks,
    to_number,
)
from teamdetr.errors import InputError
from teamdetr.files import file_digest, read_json, write_json

NOTES = stored.Format("a dataset that teamdetr wrote", {"format": "teamdetr-dataset"})

Notes = dict[str, Any]  # of one image


def notes_of(entry: Entry, holds: Container[str]) -> Notes:
    """Empty if there is nothing to say. ``holds`` is what the format itself can store."""
    boxes = [box for box in entry.boxes if "crowds" in holds or not box.is_crowd]
    scores = [None if math.isnan(box.score) else box.score for box in boxes]
    notes = marks_of(entry)
    if set(scores) - {None}:
        notes["scores"] = scores
    if notes and entry.digest:
        notes["digest"] = entry.digest
        with suppress(OSError):
            notes["bytes"] = entry.source.stat().st_size
    return notes


def write_notes(raw: RawDataset, holds: Container[str]) -> None:
    images = {entry.image.written: notes for entry in raw.entries if (notes := notes_of(entry, holds))}
    document: dict[str, Any] = {"info": info_of(raw), "images": images}
    if "layouts" not in holds and (held := {name: own for name, own in raw.layouts.items() if name in holds}):
        document["layouts"] = held
    write_json(raw.root / NOTES_FILE, NOTES.stamp(document), indent=None)


def read_notes(raw: RawDataset) -> None:
    file = raw.root / NOTES_FILE
    match NOTES.read(read_json(file, MAX_LIST_BYTES), file):
        case {"info": dict(info), "images": dict(images), **others}:
            raw.layouts = _layouts(others.get("layouts", {}), file) | raw.layouts
            raw.labelled_by = str(info.get("labelled_by", ""))
            raw.box_format = ""
        case _:
            raise InputError(f"{file}: is damaged. Delete it to go on without the scores that it held.")
    paths = [entry.image.path for entry in raw.entries if entry.image.path]
    by_path = _by_picture(paths, {name: notes for name, notes in images.items() if isinstance(notes, dict)})
    for entry in raw.entries:
        if notes := entry.image.path and by_path.get(entry.image.path):
            read_marks(entry, notes)
            if isinstance(scores := notes.get("scores"), list) and len(scores) == len(entry.boxes):
                pairs = zip(entry.boxes, scores, strict=True)
                entry.boxes = [replace(box, score=to_number(score)) for box, score in pairs]


def _layouts(stored: Any, file: Path) -> Layouts:
    try:
        return layouts_of([], stored)
    except (InputError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{file}: its 'layouts' are damaged ({error}). Delete that key.") from error


def _by_picture(paths: Sequence[Path], by_name: Mapping[str, Notes]) -> dict[Path, Notes]:
    """Notes follow their picture when it is renamed. One that was saved again is known by its name."""
    by_digest = {notes["digest"]: name for name, notes in by_name.items() if type(notes.get("digest")) is str}
    sizes = Counter(str(notes.get("bytes")) for notes in by_name.values())
    own_names = {path: _longest_tail(path, by_name) for path in paths}
    names = {}
    for path in paths if by_digest else ():
        own = by_name.get(own_names[path], {})
        with suppress(OSError):
            size = str(path.stat().st_size)
            if str(own.get("bytes")) == size and sizes[size] == 1:  # most files need not be read
                names[path] = own_names[path]
            elif sizes[size] or sizes["None"]:
                digest = file_digest(path)
                if digest in by_digest:
                    names[path] = own_names[path] if own.get("digest") == digest else by_digest[digest]
    unclaimed = by_name.keys() - names.values()
    by_name_alone = {path: name for path, name in own_names.items() if name in unclaimed}
    return {path: by_name[name] for path, name in (by_name_alone | names).items()}


def _longest_tail(path: Path, names: Container[str]) -> str:
    tails = ("/".join(path.parts[start:]) for start in range(1, len(path.parts)))
    return next((tail for tail in tails if tail in names), "")
