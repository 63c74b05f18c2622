"""What a new batch changes in that which a dataset says of itself and of its images."""

from collections.abc import Collection, Iterable
from typing import Any

from teamdetr.detection.data.annotations import MAX_LIST_BYTES, NOTES_FILE, RawDataset, info_of
from teamdetr.detection.data.formats import FORMATS
from teamdetr.detection.data.formats.notes import NOTES, notes_of
from teamdetr.files import read_json, write_json


def extend_info(document: dict[str, Any], batch: RawDataset) -> None:
    """A description that someone has written stays."""
    info = document.get("info")
    if isinstance(info, dict | None):
        info = info or {}
        is_theirs = not str(info.get("description") or "Model-labelled by ").startswith("Model-labelled by ")
        document["info"] = info | info_of(batch) | ({"description": info["description"]} if is_theirs else {})


def mark_unlabelled(images: Iterable[Any], classes: Collection[str]) -> None:
    """No one has looked for these classes in these images, so there they are not background."""
    for marks in images if classes else ():
        if isinstance(marks, dict) and isinstance(known := marks.get("unlabelled_classes", []), list):
            marks["unlabelled_classes"] = sorted({*map(str, known), *classes})


def extend_notes(earlier: RawDataset, batch: RawDataset, new_classes: Collection[str]) -> None:
    file = earlier.root / NOTES_FILE
    document = NOTES.read(read_json(file, MAX_LIST_BYTES), file) if file.is_file() else {"images": {}}
    images = document["images"]
    mark_unlabelled(images.values(), new_classes)
    for entry in batch.entries:
        name = entry.image.written
        if renamed := images.get(name):  # the picture that had this name is found by its digest
            images[f"{len(images)}/{name}"] = renamed
        images[name] = notes_of(entry, FORMATS[batch.format].holds)
    extend_info(document, batch)
    write_json(batch.root / NOTES_FILE, NOTES.stamp(document), indent=None)
