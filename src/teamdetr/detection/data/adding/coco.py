"""More images in a COCO dataset's JSON files."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from teamdetr.detection.data.adding.marks import extend_info, mark_unlabelled
from teamdetr.detection.data.annotations import MAX_COCO_BYTES, Entry, RawDataset, class_name, to_number
from teamdetr.detection.data.formats import skeletons
from teamdetr.detection.data.formats.coco import annotation_fields, image_fields
from teamdetr.detection.data.formats.points import with_only_points
from teamdetr.detection.data.paths import parts_of
from teamdetr.files import read_json, write_json

Json = dict[str, Any]


class CocoFiles:
    def __init__(self, earlier: RawDataset) -> None:
        self._earlier = earlier

    def image_folder(self, split: str) -> Path:
        """The folder that most of the split's file names are written from."""
        root = self._earlier.root
        homes: Counter[Path] = Counter()
        for entry in self._earlier.splits.get(split, ()):
            path, written = entry.image.path, parts_of(entry.image.written)
            if path and path.parts[-len(written) :] == written:
                homes[Path(*path.parts[: -len(written)])] += 1
        inside = (home for home, _ in homes.most_common() if home.is_relative_to(root) and home != root)
        return next(inside, root / "images" / split).relative_to(root)

    def write(self, batch: RawDataset, new_classes: Collection[str]) -> None:
        """Every split's file gets the new categories, under one id."""
        root = self._earlier.root
        files = {split: self._file(split) for split in {**self._earlier.splits, **batch.splits}}
        documents = {split: _read(file) for split, file in files.items()}
        listed = [category for document in documents.values() for category in document["categories"]]
        spare_ids = _ids_after(listed)
        usual = {class_name(str(category["name"])): category for category in reversed(listed)}
        for name in batch.classes:
            usual.setdefault(name, {"id": None, "name": name, "supercategory": ""})
            if usual[name]["id"] is None:
                usual[name]["id"] = next(spare_ids)
        for split, document in documents.items():
            if split in batch.splits or new_classes or not _names(document).keys() >= batch.classes.keys():
                mark_unlabelled(document["images"], new_classes)
                _add_categories(document, [usual[name] for name in batch.classes], spare_ids)
                for category in document["categories"]:
                    if not category.get("keypoints"):
                        category |= skeletons.to_category(batch.layouts.get("keypoints"))
                _add_images(document, batch.splits.get(split, ()))
                extend_info(document, batch)
                write_json(batch.root / files[split].relative_to(root), document, indent=None)

    def _file(self, split: str) -> Path:
        entries = self._earlier.splits.get(split)
        usual = self._earlier.root / "annotations" / f"instances_{split}.json"
        return entries[0].source if entries else usual


def _read(file: Path) -> Json:
    document = read_json(file, MAX_COCO_BYTES) if file.exists() else {"info": {}, "licenses": []}
    return document | {key: document.get(key) or [] for key in ("images", "annotations", "categories")}


def _names(document: Json) -> dict[str, Any]:
    """The id of each class."""
    return {
        class_name(str(category["name"])): category["id"] for category in reversed(document["categories"])
    }


def _add_categories(document: Json, categories: list[Json], spare_ids: Iterator[int]) -> None:
    names = _names(document)
    taken = {str(category["id"]) for category in document["categories"]}
    for category in categories:
        if class_name(str(category["name"])) not in names:
            own = next(spare_ids) if str(category["id"]) in taken else category["id"]
            document["categories"].append(category | {"id": own})
            taken.add(str(own))


def _add_images(document: Json, entries: Iterable[Entry]) -> None:
    """No new image takes the id of one that is gone but still has annotations."""
    images, annotations = document["images"], document["annotations"]
    image_ids = count(max(next(_ids_after(images)), next(_ids_after(annotations, "image_id"))))
    annotation_ids = _ids_after(annotations)
    category_ids = _names(document)
    point_names = {category["id"]: category.get("keypoints") for category in document["categories"]}
    for entry in entries:
        image_id = next(image_ids)
        images.append({"id": image_id} | image_fields(entry))
        for box in entry.boxes:
            ids = {"id": next(annotation_ids), "image_id": image_id, "category_id": category_ids[box.label]}
            own = with_only_points(box, point_names[ids["category_id"]])
            annotations.append(ids | annotation_fields(own, entry))


def _ids_after(records: Iterable[Any], key: str = "id") -> Iterator[int]:
    ids = (record.get(key) for record in records if isinstance(record, dict))
    numbers = (own if isinstance(own, int) else to_number(own) for own in ids)
    return count(1 + max((int(number) for number in numbers if number % 1 == 0), default=0))
