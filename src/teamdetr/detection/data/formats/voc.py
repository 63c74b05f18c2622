"""Pascal VOC: the challenge's layout, and XML files beside their images or in a folder for each split."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, TreeBuilder, indent, tostring

from defusedxml import DefusedXmlException, ElementTree

from teamdetr.detection.data.annotations import (
    MAX_LABEL_BYTES,
    MAX_XML_DEPTH,
    Annotation,
    Entry,
    Found,
    RawDataset,
    around_points,
    around_rotated,
    class_name,
    from_centre,
    from_corners,
    to_flag,
    to_number,
)
from teamdetr.detection.data.formats.label_files import LabelFiles, Labels
from teamdetr.detection.data.paths import (
    Tree,
    opening_of,
)
from teamdetr.errors import InputError
from teamdetr.files import read_text, write_text

_AXES = (r"x\d*", r"y\d*")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def _is_voc_file(file: Path) -> bool:
    return bool(re.search(rb"<annotation[\s>/]", opening_of(file), re.IGNORECASE))


def find(tree: Tree) -> Found | None:
    file = next(filter(_is_voc_file, tree.with_suffix(".xml")), None)
    return Found(file, lambda: replace(_reader(tree).read_folder(), box_format="xyxy")) if file else None


def read_file(file: Path) -> RawDataset | None:
    if file.suffix.lower() != ".xml":
        return None
    folder = file.parent
    tree = Tree(folder.parent if folder.name.lower() == "annotations" else folder)
    return replace(_reader(tree).read_file(file), box_format="xyxy")


def _reader(tree: Tree) -> LabelFiles:
    return LabelFiles(tree, tree.with_suffix(".xml"), _parse, "XML file")


class _ShallowBuilder(TreeBuilder):
    depth = 0

    def start(self, tag: str, attributes: dict[str, str]) -> Element:  # type: ignore[override]
        self.depth += 1
        if self.depth > MAX_XML_DEPTH:
            raise ElementTree.ParseError(f"nested more than {MAX_XML_DEPTH} deep")
        return super().start(tag, attributes)

    def end(self, tag: str) -> Element:
        self.depth -= 1
        return super().end(tag)


def _read_xml(file: Path) -> str:
    """A declared encoding counts unless the text is sound UTF-8: editors convert all but that line."""
    try:
        return read_text(file, MAX_LABEL_BYTES)
    except InputError as error:
        declared = re.match(rb"\s*<\?xml[^>]*encoding=[\"']([-\w]+)", opening_of(file))
        if declared and isinstance(error.__cause__, UnicodeDecodeError):
            with suppress(LookupError, UnicodeError):
                return file.read_bytes().decode(declared[1].decode())
        raise


def _parse(file: Path) -> Labels | None:
    text = _read_xml(file).strip()
    # Like entities, default attributes let a small file fill the memory.
    parser = ElementTree.XMLParser(target=_ShallowBuilder(), forbid_dtd="<!ATTLIST" in text)
    try:
        parser.feed(text)
        annotation = parser.close()
    except DefusedXmlException as error:
        raise InputError(f"{file}: declares XML entities or attributes, which is not allowed.") from error
    except ElementTree.ParseError as error:
        raise InputError(f"{file}: is not valid XML ({error}).") from error
    if _tag(annotation) != "annotation":
        return None
    boxes = [_to_box(child) for child in annotation if _tag(child) == "object"]
    size = _child(annotation, "size")
    return Labels(boxes, _text(annotation, "filename"), _text(size, "width"), _text(size, "height"))


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def _child(parent: Element | None, tag: str) -> Element | None:
    """Direct children only: the <part>s of an object have names and boxes of their own."""
    return None if parent is None else next((child for child in parent if _tag(child) == tag), None)


def _text(parent: Element | None, tag: str) -> str:
    child = _child(parent, tag)
    return "" if child is None else (child.text or "").strip()


def _to_box(element: Element) -> Annotation:
    """Corners are taken as written. The challenge counts pixels from 1, but most labelling tools do not."""
    if not (name := class_name(_text(element, "name"))):
        return Annotation()
    if (corners := _child(element, "bndbox")) is not None:
        x1, y1, x2, y2 = _numbers(corners, "xmin", "ymin", "xmax", "ymax")
        extras = _child(element, "attributes")
        values = {} if extras is None else {_text(extra, "name"): _text(extra, "value") for extra in extras}
        box = around_rotated(from_corners(name, x1, y1, x2, y2), to_number(values.get("rotation", 0)))
    elif (turned := _child(element, "robndbox")) is not None:
        x, y, width, height, radians = _numbers(turned, "cx", "cy", "w", "h", "angle")
        box = around_rotated(from_centre(name, x, y, width, height), math.degrees(radians))
    else:
        box = Annotation(label=name)
    if math.isnan(box.x):  # points, as x1, y1, x2, ... or each in a tag of its own
        shape = next((e for e in element if _tag(e) in ("polygon", "bndbox")), Element(""))
        axes = [[to_number(e.text) for e in shape.iter() if re.fullmatch(axis, _tag(e))] for axis in _AXES]
        if len(axes[0]) == len(axes[1]):
            box = around_points(name, [value for point in zip(*axes, strict=True) for value in point])
    return replace(box, is_crowd=True) if to_flag(_text(element, "difficult")) else box


def _numbers(parent: Element, *tags: str) -> list[float]:
    return [to_number(_text(parent, tag)) for tag in tags]


def write(raw: RawDataset) -> None:
    folder = raw.root / "Annotations"
    folder.mkdir()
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
