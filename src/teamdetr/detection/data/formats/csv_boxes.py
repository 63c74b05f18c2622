"""A table with a row for each object, in the styles of TensorFlow, RetinaNet, Open Images and their kin."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, islice, product
from pathlib import Path
from typing import NamedTuple

from teamdetr.console import count_of, some_of
from teamdetr.detection.data.annotations import (
    UNNAMED,
    Annotation,
    class_name,
    from_centre,
    from_corners,
    to_flag,
    to_number,
)
from teamdetr.detection.data.formats.listings import Listed, ListingFormat, Reading, name_classes
from teamdetr.detection.data.formats.tables import OPENING_ROWS, Row, numbers_in, rows_in, rows_of
from teamdetr.errors import InputError
from teamdetr.imaging.images import is_image

# A heading counts without its case, spaces and punctuation. The first that a table has is taken.
_HEADINGS = {
    "image": "filename imagename imagefilename imagefile imagepath filepath imgname imgpath "
    "image img file path imageid imgid frame name id",
    "class": "classname labelname categoryname class label category classes labels species type object name "
    "annotationtag cls classid categoryid labelid",
    "width": "imagewidth imgwidth imgw width",
    "height": "imageheight imgheight imgh height",
    "score": "score confidence conf",
    "crowd": "iscrowd isgroupof difficult",
    "subset": "split subset set",
}
_BOXES = {
    "xyxy": (
        "xmin ymin xmax ymax",
        "x1 y1 x2 y2",
        "x0 y0 x1 y1",
        "left top right bottom",
        "xtl ytl xbr ybr",
        "minx miny maxx maxy",
        "upperleftcornerx upperleftcornery lowerrightcornerx lowerrightcornery",
    ),
    "cxcywh": ("cx cy", "xc yc", "xcenter ycenter", "centerx centery", "xcentre ycentre", "centrex centrey"),
    "xywh": ("x y", "xmin ymin", "x1 y1", "left top"),
}
_SIZES = ("w h", "boxwidth boxheight", "bboxwidth bboxheight", "width height")
_TOTALS = ("total", "totals", "sum", "grandtotal")
_MANY_OBJECTS = 10  # in an image, which would seldom all be of one class if there were several
_IN_ONE_CELL = ("bbox", "box", "boundingbox")
_WAYS = [  # each format with the headings of its box, which may begin with "bbox", "box" or "roi"
    (name, [prefix + key for key in corner.split()] + [size_prefix + key for key in size.split()])
    for name, corners in _BOXES.items()
    for prefix, corner, size in product(
        ("bbox", "box", "roi", ""), corners, [""] if name == "xyxy" else _SIZES
    )
    for size_prefix in (prefix, "")
] + [("xywh", [key]) for key in _IN_ONE_CELL]


class _Layout(NamedTuple):
    columns: dict[str, int]  # by the keys of _HEADINGS
    box: list[int]  # four columns, or one that holds all four numbers
    box_format: str
    header: list[str]  # empty if there is none


def _layout_of(opening: bytes) -> _Layout | None:
    with suppress(csv.Error):
        found = _layout(list(islice(rows_in(opening[: 2**16].decode(errors="ignore")), OPENING_ROWS)))
        return found[1] if found else None
    return None


def _has_scores(opening: bytes) -> bool:
    """As the tables of `predict` and `track` have, which may well lie among the images."""
    layout = _layout_of(opening)
    return bool(layout and "score" in layout.header)


def _plain(heading: str) -> str:
    return re.sub(r"\(.*\)|[^a-z0-9]", "", heading.lower())


def _layout(rows: Sequence[Row]) -> tuple[int, _Layout] | None:
    """The position of the first row of labels, and what its columns are."""
    for position, (_, cells) in enumerate(rows):
        if layout := _from_header(cells, rows[position + 1 :]):
            return position + 1, layout
    names = [
        position for position, (_, cells) in enumerate(rows) if any(is_image(Path(cell)) for cell in cells)
    ]
    if not names or (names[0] and sum(map(bool, rows[names[0] - 1][1])) > 4):  # headings of something else
        return None
    layouts = (_without_header(rows[position][1]) for position in names)
    return next(((names[0], layout) for layout in layouts if layout), None)


def _from_header(cells: list[str], below: Sequence[Row]) -> _Layout | None:
    header = list(map(_plain, cells))
    places = {heading: place for place, heading in reversed(list(enumerate(header)))}
    if not (way := next(((name, keys) for name, keys in _WAYS if places.keys() >= set(keys)), None)):
        return None
    box_format, keys = way
    box = [places.pop(key) for key in keys]
    columns = {}
    for role, headings in _HEADINGS.items():
        if heading := next((heading for heading in headings.split() if heading in places), None):
            columns[role] = places.pop(heading)
    if "image" not in columns:  # under a heading of the user's own
        images = (place for _, row in below for place, cell in enumerate(row) if is_image(Path(cell)))
        columns["image"] = next(images, len(header))
    return _Layout(columns, box, box_format, header) if columns["image"] < len(header) else None


def _with_class(file: Path, layout: _Layout, start: int, reading: Reading) -> _Layout:
    """Where no heading says so, the class is the one column of words that differ within an image."""
    unused = sorted(set(range(len(layout.header))) - {*layout.box, *layout.columns.values()})
    if "class" in layout.columns or not unused:
        return layout
    rows = [cells for _, cells in islice(rows_of(file), start, None) if len(cells) == len(layout.header)]
    rows = [cells for cells in rows if re.search(r"(?<![A-Za-z])\d", cells[layout.box[0]])]
    images = {cells[layout.columns["image"]] for cells in rows}
    of_objects: list[int] = []
    of_images: list[int] = []
    for place in unused:
        words = {cells[place] for cells in rows}
        are_ids = len(words) == len(rows) and all(re.search(r"\d", word) for word in words)
        are_flags = {word.lower() for word in words} <= {"true", "false", "yes", "no"}
        are_notes = "" in words
        are_names = any(word[:1].isalpha() for word in words) and not (are_ids or are_flags or are_notes)
        if len(words) > 1 and are_names:
            pairs = {(cells[layout.columns["image"]], cells[place]) for cells in rows}
            (of_objects if len(pairs) > len(images) else of_images).append(place)
    if len(of_objects) == 1:
        reading.warnings.append(f"{file}: the column '{layout.header[of_objects[0]]}' is taken as the class.")
        return layout._replace(columns=layout.columns | {"class": of_objects[0]})
    if of_images and not of_objects and len(rows) >= _MANY_OBJECTS * len(images):
        return layout  # it describes the images, as where they were taken
    if names := [layout.header[place] for place in of_objects or of_images]:
        raise InputError(
            f"{file}: cannot tell whether a column is the class: {some_of(names)}. "
            "Rename it to 'class', or add such a column."
        )
    return layout


def _without_header(cells: list[str]) -> _Layout | None:
    """RetinaNet's rows: an image, four corners and a class. The image and a named class may be anywhere."""
    filled = [place for place, cell in enumerate(cells) if cell]
    images = [place for place in filled if is_image(Path(cells[place]))]
    values = numbers_in(cells)
    box = [place for place in filled if math.isfinite(values[cells[place]])]
    if len(filled) != 6 or len(images) != 1 or len(box) < 4:
        return None
    (label,) = set(filled) - {*images, *box[:4]}
    return _Layout({"image": images[0], "class": label}, box[:4], "xyxy", [])


def _parse(file: Path, reading: Reading) -> list[Listed]:
    rows = rows_of(file)
    opening = list(islice(rows, OPENING_ROWS))
    if not (found := _layout(opening)):
        raise InputError(f"{file}: needs columns such as filename, class, xmin, ymin, xmax and ymax.")
    start, layout = found
    layout = _with_class(file, layout, start, reading)
    reading.box_format = layout.box_format
    is_open_images = {"imageid", "labelname"} <= set(layout.header)
    stems = {image.stem for image in reading.tree.images}
    absent = set()
    records = []
    for line, cells in chain(opening[start:], rows):
        if record := _record(cells, layout, f"{file}, line {line}"):
            # Open Images has one table for millions of images, of which people download some.
            if is_open_images and record[0]["image"] not in stems and not is_image(Path(record[0]["image"])):
                absent.add(record[0]["image"])
            else:
                records.append(record)
    if absent:
        reading.warnings.append(
            f"{file}: passed over {count_of(len(absent), 'image')} that the folder lacks."
        )
    images = _images(records, layout)
    if is_open_images:
        _as_open_images(images, reading)
    name_classes(images, file, reading)
    return images


_Record = tuple[dict[str, str], list[str]]  # a row's cells by their role, and those of its box


def _record(cells: list[str], layout: _Layout, place: str) -> _Record | None:
    """None for a row that holds no label: a note, units, a total, or the header again."""
    width = len(layout.header) or max(*layout.box, *layout.columns.values()) + 1
    if any(cells[width:]):
        raise InputError(
            f"{place}: has more cells than the table has columns. Quote values that hold the separator."
        )
    cells = cells + [""] * (width - len(cells))
    fields = {role: cells[column] for role, column in layout.columns.items()}
    box = [cells[column] for column in layout.box]
    if len(box) == 1:
        box = re.split(r"[,;\s]+", box[0].strip("[]() "))
    name = fields["image"]
    if not is_image(Path(name)):
        is_stem = not any(box) and re.fullmatch(r"\w[-\w./\\]*", name)  # of an image without objects
        has_numbers = any(re.search(r"(?<![A-Za-z])\d", cell) for cell in box)
        if not (is_stem or has_numbers) or any(
            _plain(cell) in _TOTALS for cell in ([name] if name else cells)
        ):
            return None
    if not name:
        raise InputError(f"{place}: has a box but no image. Give the image's name in every row.")
    return fields, box


def _images(records: Sequence[_Record], layout: _Layout) -> list[Listed]:
    sides = (fields.get(side, "") for fields, _ in records for side in ("width", "height"))
    values = numbers_in({*sides, *(cell for _, box in records for cell in box), ""})
    images: dict[tuple[str, str], Listed] = {}
    sizes: dict[tuple[str, str], set[tuple[float, float]]] = defaultdict(set)
    are_sizes_of_boxes = True
    for fields, cells in records:
        key = fields["image"], fields.get("subset", "")
        image = images.setdefault(key, Listed(key[0], subset=key[1]))
        size = values[fields.get("width", "")], values[fields.get("height", "")]
        sizes[key] |= {size} if min(size) > 0 else set()
        numbers = [values[cell] for cell in cells]
        if any(cell.lower() not in ("", "nan", "na", "null", "none") for cell in cells):
            box = _to_box(class_name(fields.get("class", UNNAMED)), numbers, layout.box_format)
            box.is_crowd = to_flag(fields.get("crowd"))
            box.score = to_number(fields.get("score"))
            image.boxes.append(box)
            are_sizes_of_boxes &= not math.dist(size, (box.width, box.height)) > 1.5
    for key, image in images.items():
        if len(sizes[key]) == 1 and not are_sizes_of_boxes:
            (image.size,) = sizes[key]
    return list(images.values())


def _to_box(label: str, numbers: list[float], box_format: str) -> Annotation:
    if not label or len(numbers) != 4:
        return Annotation(label=label)
    if box_format == "xywh":
        x, y, width, height = numbers
        return Annotation(label=label, x=x, y=y, width=width, height=height)
    return (from_corners if box_format == "xyxy" else from_centre)(label, *numbers)


def _as_open_images(images: Sequence[Listed], reading: Reading) -> None:
    """Its boxes are shares of the image, and another table names its classes."""
    files = [
        file for file in reading.tree.with_suffix(".csv") if re.search("descriptions|^classes", file.name)
    ]
    names = {cells[0]: class_name(cells[1]) for file in files for _, cells in rows_of(file) if len(cells) > 1}
    boxes = [box for image in images for box in image.boxes]
    for box in boxes:
        if box.label.startswith("/"):
            box.label = names.get(box.label) or box.label
    are_shares = not any(max(box.xyxy) > 1.05 for box in boxes)
    for image in images:
        image.is_normalised = are_shares


CSV = ListingFormat("CSV", (".csv", ".tsv"), _layout_of, _parse, holds_results=_has_scores)
