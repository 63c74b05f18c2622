"""Pascal VOC: the challenge's layout, and XML files beside their images or in a folder for each split."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from teamdetr.detection.data.annotations import (
    MAX_LABEL_BYTES,
    Annotation,
    Entry,
    Found,
    RawDataset,
    around_points,
    around_rotated,
    class_name,
    classes_in,
    from_centre,
    from_corners,
    to_flag,
    to_number,
)
from teamdetr.detection.data.formats.label_files import LabelFiles, Labels
from teamdetr.detection.data.formats.voc_pictures import add_voc_masks
from teamdetr.detection.data.formats.xml_files import child_of, read_xml, tag_of, text_of
from teamdetr.detection.data.paths import (
    Tree,
    opening_of,
)
from teamdetr.errors import InputError
from teamdetr.files import read_json, write_json, write_text

META_FILE = "dataset_meta.json"  # without it, CVAT's converter takes only the classes of the challenge

_AXES = (r"x\d*", r"y\d*")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def _is_voc_file(file: Path) -> bool:
    return bool(re.search(rb"<annotation[\s>/]", opening_of(file), re.IGNORECASE))


def find(tree: Tree) -> Found | None:
    file = next(filter(_is_voc_file, tree.with_suffix(".xml")), None)
    return Found(file, lambda: _read(tree)) if file else None


def read_file(file: Path) -> RawDataset | None:
    if file.suffix.lower() != ".xml":
        return None
    folder = file.parent
    tree = Tree(folder.parent if folder.name.lower() == "annotations" else folder)
    return _read(tree, file)


def _read(tree: Tree, file: Path | None = None) -> RawDataset:
    raw = LabelFiles(tree, tree.with_suffix(".xml"), _parse, "XML file").read(file)
    add_voc_masks(raw, tree)
    return replace(raw, box_format="xyxy", classes=_listed_classes(raw) or raw.classes)


def _listed_classes(raw: RawDataset) -> dict[str, int] | None:
    """As they were written, with those that have no object yet. The list may be out of date."""
    with suppress(InputError):
        match read_json(raw.root / META_FILE, MAX_LABEL_BYTES):
            case {"labels": list(labels), **others} if not others:
                names = [class_name(str(label)) for label in labels]
                if raw.classes.keys() <= set(names):
                    return classes_in((), names)
    return None


def _parse(file: Path) -> Labels | None:
    annotation = read_xml(file, MAX_LABEL_BYTES)
    if tag_of(annotation) != "annotation":
        return None
    objects = (child for child in annotation if tag_of(child) == "object")
    boxes = [
        _to_box(each) for each in objects if not to_flag(text_of(each, "deleted"))
    ]  # LabelMe keeps those
    size = child_of(annotation, "size")
    return Labels(boxes, text_of(annotation, "filename"), text_of(size, "width"), text_of(size, "height"))


def _to_box(element: Element) -> Annotation:
    """Corners are taken as written. The challenge counts pixels from 1, but most labelling tools do not."""
    if not (name := class_name(text_of(element, "name"))):
        return Annotation()
    if (corners := child_of(element, "bndbox")) is not None:
        x1, y1, x2, y2 = _numbers(corners, "xmin", "ymin", "xmax", "ymax")
        extras = child_of(element, "attributes")
        values = (
            {} if extras is None else {text_of(extra, "name"): text_of(extra, "value") for extra in extras}
        )
        box = around_rotated(from_corners(name, x1, y1, x2, y2), to_number(values.get("rotation", 0)))
    elif (turned := child_of(element, "robndbox")) is not None:
        x, y, width, height, radians = _numbers(turned, "cx", "cy", "w", "h", "angle")
        box = around_rotated(from_centre(name, x, y, width, height), math.degrees(radians))
    else:
        box = Annotation(label=name)
    outline = _points(child_of(element, "polygon"))
    if not box.is_numbers:  # a <bndbox> may hold the four corners of a rotated box
        box = around_points(name, [value for point in outline or _points(corners) for value in point])
    if len(outline) > 2 and text_of(element, "type") != "bounding_box":  # LabelMe's word for a rectangle
        box = box.with_mask([outline])
    return replace(box, is_crowd=True) if to_flag(text_of(element, "difficult")) else box


def _points(shape: Element | None) -> list[tuple[float, float]]:
    """As x1, y1, x2, ..., or each in a tag of its own."""
    inner = [] if shape is None else list(shape.iter())
    xs, ys = ([to_number(e.text) for e in inner if re.fullmatch(axis, tag_of(e))] for axis in _AXES)
    return list(zip(xs, ys, strict=True)) if len(xs) == len(ys) else []


def _numbers(parent: Element, *tags: str) -> list[float]:
    return [to_number(text_of(parent, tag)) for tag in tags]


def write(raw: RawDataset) -> None:
    folder = raw.root / "Annotations"
    folder.mkdir()
    write_json(raw.root / META_FILE, {"labels": list(raw.classes)})
    for split, entries in raw.splits.items():
        for entry in entries:
            file = (folder / entry.image.written).with_suffix(".xml")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(label_xml(entry))
        stems = "".join(f"{Path(entry.image.written).with_suffix('').as_posix()}\n" for entry in entries)
        write_text(raw.root / "ImageSets" / "Main" / f"{split}.txt", stems)


def label_xml(entry: Entry) -> bytes:
    """An image's label file."""
    width, height = map(int, entry.recorded_size)
    annotation = Element("annotation")
    _add_fields(annotation, folder="JPEGImages", filename=entry.image.written)
    _add_fields(SubElement(annotation, "size"), width=width, height=height, depth=3)
    _add_fields(annotation, segmented=0)
    for box in entry.boxes:
        x1, x2 = _span(box.x, box.width, width)
        y1, y2 = _span(box.y, box.height, height)
        is_truncated = min(x1, y1, width - x2, height - y2) == 0
        element = SubElement(annotation, "object")
        _add_fields(element, name=box.label, pose="Unspecified")
        _add_fields(element, truncated=int(is_truncated), difficult=int(box.is_crowd))
        _add_fields(SubElement(element, "bndbox"), xmin=x1, ymin=y1, xmax=x2, ymax=y2)
    indent(annotation)
    return tostring(annotation, "utf-8")


def _span(start: float, length: float, side: int) -> tuple[int, int]:
    """In whole pixels, as most readers demand, and at least one."""
    low = min(max(round(start), 0), side - 1)
    return low, min(max(round(start + length), low + 1), side)


def _add_fields(parent: Element, **fields: str | int) -> None:
    for tag, value in fields.items():
        SubElement(parent, tag).text = _NOT_IN_XML.sub("\ufffd", str(value))
