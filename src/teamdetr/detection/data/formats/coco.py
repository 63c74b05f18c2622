"""COCO JSON, as COCO 2017, Roboflow, CVAT and Label Studio lay it out."""

import json
import math
import re
import reprlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from teamdetr.console import count_of, some_of
from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.core.columns.keypoints import Pose
from teamdetr.detection.core.masks import MAX_OUTLINE, Masks, outline_length
from teamdetr.detection.core.skeleton import Skeleton
from teamdetr.detection.data.annotations import (
    MAX_COCO_BYTES,
    Annotation,
    Entry,
    Found,
    RawDataset,
    around_rotated,
    class_name,
    column_keys,
    columns_of_record,
    info_of,
    marks_of,
    number_classes,
    read_marks,
    to_flag,
    to_number,
)
from teamdetr.detection.data.formats import skeletons
from teamdetr.detection.data.formats.createml import CREATE_ML
from teamdetr.detection.data.formats.folder_splits import hinted_split, split_by_folders
from teamdetr.detection.data.formats.label_studio import LABEL_STUDIO
from teamdetr.detection.data.formats.labelme import is_labelme
from teamdetr.detection.data.formats.points import around_keypoints
from teamdetr.detection.data.formats.supervisely import is_supervisely
from teamdetr.detection.data.formats.via import VIA
from teamdetr.detection.data.outlines import UnusableMaskError, bounds_of, to_polygons
from teamdetr.detection.data.paths import (
    SPLIT_WORDS,
    SPLITS,
    Finder,
    Tree,
    opening_of,
    relative_name,
    split_in_name,
    split_of,
    split_of_folders,
    unlabelled_split_folder,
)
from teamdetr.errors import InputError
from teamdetr.files import read_text, write_json

_USUAL_NAME = re.compile(rf"instances_.*|_annotations\.coco|({'|'.join(SPLIT_WORDS)})")
_OTHER_TASKS = ("captions_", "image_info_", "panoptic_")
_SECOND_CHOICE = ("person_keypoints_", "stuff_")
_OPENING = re.compile(rb'[^\[{]*\{.*?"(images|annotations)"\s*:\s*\[', re.DOTALL)
_POLYGONS = re.compile(r'"segmentation": ?(\[[][0-9., ]*\])')


class _Annotation(NamedTuple):
    image_id: Any
    category_id: Any
    box: Annotation  # without its class
    is_from_cvat: bool


class _Category(NamedTuple):
    own_id: int | str
    name: str
    parent: str
    skeleton: Skeleton | None


@dataclass
class _Document:
    entries: list[Entry]
    categories: dict[int | str, _Category]  # by ascending id
    used: set[tuple[int | str, str]]  # the id and name of each category that has objects
    labelled_by: str
    is_own: bool  # written here, so its boxes follow COCO's convention
    category_ids: dict[str, int | str]  # shared by the entries; filled once the classes are known


def find(tree: Tree) -> Found | None:
    """The JSON files that open like COCO annotations. A usual name counts too, so that damage is reported."""
    files = [file for file in tree.with_suffix(".json") if not file.name.startswith(_OTHER_TASKS)]
    files = [file for file in files if _seems_coco(file)]
    files = [file for file in files if not file.name.startswith(_SECOND_CHOICE)] or files
    return Found(files[0], lambda: _read_folder(tree, files)) if files else None


def _seems_coco(file: Path) -> bool:
    opening = opening_of(file)
    if re.match(rb"[^{]*?\[", opening):  # a list of results
        return False
    if not (_OPENING.match(opening) or (_USUAL_NAME.fullmatch(file.stem.lower()) and not is_labelme(file))):
        return False
    others = (VIA.is_own, LABEL_STUDIO.is_own, CREATE_ML.is_own, is_supervisely)
    has_own_keys = bool(re.search(rb'"(categories|category_id|images)"', opening))
    return has_own_keys or not any(test(file) for test in others)


def _read_folder(tree: Tree, files: Sequence[Path]) -> RawDataset:
    by_split: dict[str | None, list[Path]] = defaultdict(list)
    for file in files:
        by_split[split_in_name(file) or split_of(file, tree.root)].append(file)
    for file in list(by_split.get(None, ())) if len(files) > 1 else ():
        split = hinted_split(relative_name(file, tree.root), has_train="train" in by_split)
        if split and split not in by_split:
            by_split[split] = [file]
    taken = {file for split in SPLITS for file in by_split.get(split, ())}
    if "train" not in by_split and (rest := [file for file in files if file not in taken]):
        by_split["train"] = rest
    chosen = {split: _plainest(by_split[split], tree.root) for split in SPLITS if split in by_split}
    raw = _read(tree, chosen)
    if not taken:  # one file for all, whose images may lie in a folder for each split
        raw.splits = split_by_folders(raw.entries, tree.root, raw.warnings) or raw.splits
    if unused := [relative_name(file, tree.root) for file in files if file not in chosen.values()]:
        raw.warnings.append(f"{some_of(unused)}: not used. To use such a file, pass it as the dataset.")
    used = (entry.image.path for entries in raw.splits.values() for entry in entries)
    if folder := unlabelled_split_folder(tree.images, used, raw.splits, tree.root):
        raise InputError(
            f"{folder}: holds the images of a split, but no COCO file annotates them. Add that file, or pass "
            "another split's annotation file as the dataset to use it alone."
        )
    return raw


def read_file(file: Path) -> RawDataset | None:
    if file.suffix.lower() != ".json":
        return None
    folder = file.parent
    root = folder.parent if folder.name.lower().startswith(("annotation", "label")) else folder
    return _read(Tree(root), {split_in_name(file) or split_of_folders([root.name]) or "train": file})


def _plainest(files: list[Path], root: Path) -> Path:
    """train.json rather than train_small.json or old/train.json. Between equals it would be a guess."""

    def plainness(file: Path) -> tuple[int, int]:
        return len(file.parts), len(re.findall("[a-z]+", file.stem.lower()))

    best = min(files, key=plainness)
    if sum(plainness(file) == plainness(best) for file in files) > 1:
        names = some_of([relative_name(file, root) for file in files])
        raise InputError(
            f"{root}: several COCO files stand for the same split: {names}. Pass one of them as the dataset, "
            "or keep one each with 'train', 'val' and 'test' in its name."
        )
    return best


def _read(tree: Tree, files: dict[str, Path]) -> RawDataset:
    warnings: list[str] = []
    finder = Finder(tree.root, lambda: tree.files)
    documents = {split: _read_document(file, tree.root, finder, warnings) for split, file in files.items()}
    used = set().union(*(document.used for document in documents.values()))
    named_ids = []
    for document in documents.values():
        categories = document.categories
        children = defaultdict(set)
        for key, category in categories.items():
            children[category.parent].add(key)
        for key, category in categories.items():
            # Roboflow lists the project itself, as a category that is only the parent of the others.
            if (key, category.name) in used or not children[category.name] - {key}:
                named_ids.append((category.name, key))
                document.category_ids.setdefault(category.name, category.own_id)
    splits = {split: document.entries for split, document in documents.items()}
    boxes = [box for entries in splits.values() for entry in entries for box in entry.boxes]
    if all(box.is_crowd and _has_rle(box) for box in boxes):  # other tools do as CVAT does
        for box in boxes:
            box.is_crowd = False
    is_own = all(document.is_own for document in documents.values())
    return RawDataset(
        root=tree.root,
        classes=number_classes(named_ids),
        splits=splits,
        warnings=warnings,
        box_format="" if is_own else "xywh",
        is_scored_as_given=True,
        labelled_by=max(document.labelled_by for document in documents.values()),
    )


def _compact(keys: Mapping[str, str], record: dict[str, Any]) -> Any:
    """Called on each JSON object as it is parsed. It keeps only the fields in use, to save memory."""
    if "bbox" in record or ("image_id" in record and "file_name" not in record):
        attributes = given if isinstance(given := record.get("attributes"), dict) else {}
        box = _to_box(record, columns_of_record(record, keys))
        if rotation := attributes.get("rotation"):
            box = around_rotated(box, to_number(rotation))
        is_from_cvat = "occluded" in attributes and not to_flag(attributes.get("is_crowd"))
        return _Annotation(record.get("image_id"), record.get("category_id"), box, is_from_cvat)
    return record


def _parse(file: Path) -> dict[str, Any]:
    # Polygons are most of a large file. As text they are several times smaller, and quicker to read.
    text = _POLYGONS.sub(r'"segmentation":"\1"', read_text(file, MAX_COCO_BYTES))
    if not text.strip(" \t\r\n[]{}"):
        raise InputError(f"{file}: is empty. Export or copy it again.")
    try:
        document = json.loads(text, object_hook=partial(_compact, column_keys()))
    except RecursionError as error:
        raise InputError(f"{file}: the JSON is nested too deeply.") from error
    except ValueError as error:
        cause = f"{error.msg}, line {error.lineno}" if isinstance(error, json.JSONDecodeError) else error
        raise InputError(f"{file}: is not valid JSON ({cause}). Export or copy it again.") from error
    document = document if isinstance(document, dict) else {}
    document["annotations"] = document.get("annotations") or []
    for key in ("images", "annotations", "categories"):
        if not isinstance(document.get(key), list):
            raise InputError(f"{file}: has no '{key}' list, so it is not in COCO format. Export it as COCO.")
    return document


def _id_key(value: Any) -> int | str | None:
    """1, 1.0 and "1" are one id. None stands for what cannot be an id."""
    if isinstance(value, int):
        return value
    if isinstance(value, float):
        return int(value) if value.is_integer() else str(value)
    if isinstance(value, str):
        whole = re.fullmatch(r"(-?(?:0|[1-9][0-9]{0,99}))(\.0+)?", value.strip())
        return int(whole[1]) if whole else value.strip()
    return None


def _identify(file: Path, record: Any, kind: str, name_key: str) -> tuple[int | str, int | str, str]:
    """A record's id for comparing, its id as written, and its name."""
    fields = record if isinstance(record, dict) else {}
    key, name = _id_key(fields.get("id")), fields.get(name_key)
    if name is None and "coco_url" in fields:  # as in LVIS
        name = fields["coco_url"]
    if key is None or not isinstance(name, str | int | float) or not class_name(str(name)):
        raise InputError(
            f"{file}: every {kind} needs an 'id' and a '{name_key}'; found {reprlib.repr(record)}."
        )
    return key, fields["id"] if isinstance(fields["id"], str) else key, str(name)


def _read_categories(file: Path, records: list[Any], warnings: list[str]) -> dict[int | str, _Category]:
    categories: dict[int | str, _Category] = {}
    for record in records:
        key, own_id, name = _identify(file, record, "category", "name")
        parent = record.get("supercategory")
        parent = class_name(parent) if isinstance(parent, str) else ""
        category = _Category(own_id, class_name(name), parent, skeletons.of_category(record, file, warnings))
        if (first := categories.setdefault(key, category)).name != category.name:
            raise InputError(
                f"{file}: category id {key} stands for both '{first.name}' and '{category.name}'. "
                "Give each category an id of its own."
            )
    return {key: categories[key] for key in sorted(categories, key=lambda key: (isinstance(key, str), key))}


def _image_homes(file: Path, split: str | None, root: Path) -> list[Path]:
    """The folders that ``file_name`` may be written from."""
    name = file.stem.removeprefix("instances_")
    base = file.parent.parent if file.parent.name.lower().startswith("annotation") else file.parent
    base = base if base.is_relative_to(root) else root
    homes = [folder / child for folder in (base, base / "images") for child in (name, split or name)]
    homes += [file.parent, base / "images", base / "data", base, root]
    return [home for home in dict.fromkeys(homes) if home.is_dir()]


def _read_document(file: Path, root: Path, finder: Finder, warnings: list[str]) -> _Document:
    fields = _parse(file)
    info = given if isinstance(given := fields.get("info"), dict) else {}
    document = _Document(
        entries=[],
        categories=_read_categories(file, fields["categories"], warnings),
        used=set(),
        labelled_by=str(info.get("labelled_by") or ""),
        is_own=info.get("generator") == "teamdetr",
        category_ids={},
    )
    split = split_in_name(file) or split_of(file, root)
    homes = _image_homes(file, split, root)
    entries: dict[int | str | None, Entry] = {}
    for record in fields["images"]:
        key, own_id, name = _identify(file, record, "image", "file_name")
        if key in entries:
            raise InputError(
                f"{file}: image id {key} is used for both {entries[key].image.written} and {name}, so their "
                "objects cannot be told apart. Give each image an id of its own."
            )
        entries[key] = Entry(
            image=finder.find(name, homes, split),
            source=file,
            image_id=own_id,
            recorded_size=(to_number(record.get("width")), to_number(record.get("height"))),
            category_ids=document.category_ids,
        )
        read_marks(entries[key], record)
    orphans = []
    for annotation in fields["annotations"]:
        if not isinstance(annotation, _Annotation):
            orphans.append("none")
            continue
        category_key = _id_key(annotation.category_id)
        if category_key is None or category_key not in document.categories:
            raise InputError(
                f"{file}: an annotation of image {reprlib.repr(annotation.image_id)} has category id "
                f"{reprlib.repr(annotation.category_id)}, which 'categories' does not list "
                f"(it has {some_of(list(document.categories)) or 'none'}). Add it, or correct the id."
            )
        name = document.categories[category_key].name
        document.used.add((category_key, name))
        if entry := entries.get(_id_key(annotation.image_id)):
            box = annotation.box
            box.label = name
            if (skeleton := document.categories[category_key].skeleton) and "keypoints" in box.columns:
                box.columns = {**box.columns, "keypoints": Pose(box.columns["keypoints"], skeleton)}
            # CVAT and supervision set iscrowd on whatever they write as RLE.
            is_from_supervision = document.categories[category_key].parent == "common-objects"
            if (annotation.is_from_cvat or is_from_supervision) and _has_rle(box):
                box.is_crowd = False
            entry.boxes.append(box)
        else:
            orphans.append(reprlib.repr(annotation.image_id))
    if orphans:
        warnings.append(
            f"{file}: dropped {count_of(len(orphans), 'annotation')} whose image id is not among the images: "
            f"{some_of(list(dict.fromkeys(orphans)), 20)}."
        )
    document.entries = list(entries.values())
    return document


def _has_rle(box: Annotation) -> bool:
    return isinstance(box.mask, dict)


def _to_box(record: dict[str, Any], columns: Mapping[str, Any]) -> Annotation:
    bbox = record.get("bbox")
    if not bbox and "masks" in columns:
        with suppress(UnusableMaskError):
            x1, y1, x2, y2 = bounds_of(columns["masks"])
            bbox = [x1, y1, x2 - x1, y2 - y1]
    if not bbox and "keypoints" in columns:
        with suppress(ValueError):
            bbox = list(around_keypoints("", columns["keypoints"]).xywh)
    if not isinstance(bbox, list) or len(bbox) != 4:
        return Annotation()
    x, y, width, height = map(to_number, bbox)
    return Annotation(
        x=x,
        y=y,
        width=width,
        height=height,
        area=to_number(record.get("area", math.nan)),
        is_crowd=to_flag(record.get("iscrowd")),
        score=to_number(record.get("score", math.nan)),
        columns=columns,
    )


def write(raw: RawDataset) -> None:
    of_points = skeletons.to_category(raw.layouts.get("keypoints"))
    for split, entries in raw.splits.items():
        category_ids = _category_ids(entries, raw.classes)
        images, annotations = [], []
        for image_id, entry in zip(_image_ids(entries), entries, strict=True):
            images.append({"id": image_id} | image_fields(entry))
            for box in entry.boxes:
                ids = {"image_id": image_id, "category_id": category_ids[box.label]}
                annotations.append(ids | annotation_fields(box, entry))
        document = {
            "info": info_of(raw) | {"generator": "teamdetr"},
            "licenses": [],
            "images": images,
            "annotations": [{"id": number, **fields} for number, fields in enumerate(annotations, 1)],
            "categories": [
                {"id": own, "name": name, "supercategory": "", **of_points}
                for name, own in category_ids.items()
            ],
        }
        write_json(raw.root / "annotations" / f"instances_{split}.json", document, indent=None)


# The source's ids are kept where they can be, so that results which were saved for it fit what is written.
def _image_ids(entries: Sequence[Entry]) -> Sequence[int | str | None]:
    own = [entry.image_id for entry in entries]
    are_usable = None not in own and len(set(own)) == len(own) and len(set(map(type, own))) == 1
    return own if are_usable else range(1, len(own) + 1)


def _category_ids(entries: Sequence[Entry], classes: Mapping[str, int]) -> Mapping[str, int | str]:
    own = (entries[0].category_ids if entries else None) or {}
    numbers = [number for name in classes if isinstance(number := own.get(name), int)]
    is_ascending = len(numbers) == len(classes) and numbers == sorted(set(numbers))  # that orders the classes
    if is_ascending and all(entry.category_ids == own for entry in entries):
        return dict(zip(classes, numbers, strict=True))
    return {name: index + 1 for name, index in classes.items()}


def image_fields(entry: Entry) -> dict[str, Any]:
    """An image's record, without its id."""
    width, height = map(int, entry.recorded_size)
    return {"file_name": entry.image.written, "width": width, "height": height} | marks_of(entry)


def annotation_fields(box: Annotation, entry: Entry) -> dict[str, Any]:
    """An object's record, without ids. As in COCO itself, only a crowd's mask is RLE."""
    width, height = map(int, entry.recorded_size)
    fields = {
        "bbox": [round(value, 3) for value in box.xywh],
        "area": round(box.width * box.height, 3),
        "iscrowd": int(box.is_crowd),
        "segmentation": [],
    }
    for name, key in column_keys().items():
        if name in box.columns and name != "masks":
            fields |= (
                {key: box.columns[name]} if name == "ids" else COLUMNS[name].to_record(box.columns[name])
            )
    if box.mask and (pixels := int(Masks((box.mask,), width, height).areas[0])):
        fields["area"] = pixels
        polygons = [] if box.is_crowd else to_polygons(box.mask, width, height)
        if box.is_crowd or outline_length(polygons) > MAX_OUTLINE:
            fields["segmentation"] = box.mask.rle(width, height)
        else:
            fields["segmentation"] = [polygon.round(3).ravel().tolist() for polygon in polygons]
    if not math.isnan(box.score):
        fields["score"] = box.score
    return fields
