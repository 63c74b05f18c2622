"""Annotations as written, before any image is opened: what a format's reader gives and its writer takes."""

import cmath
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from teamdetr.detection.core import quads
from teamdetr.detection.core.columns import COLUMNS, Layouts, layouts_of
from teamdetr.detection.core.instances import Instances
from teamdetr.detection.data.paths import Match

# Each limit is far above real use, and is checked before the work that it bounds.
MAX_COCO_BYTES = 2 * 2**30
MAX_LIST_BYTES = 256 * 2**20  # a text file of image paths
MAX_LABEL_BYTES = 16 * 2**20  # the YOLO or VOC labels of one image, or a file of class names
MAX_XML_DEPTH = 64
NOTES_FILE = "teamdetr.json"  # what a written dataset's format has no place for, such as scores

UNNAMED = "object"  # the class of objects in a dataset that names none

_FEW_BACKGROUNDS = 9
_NO_COLUMNS: Mapping[str, Any] = MappingProxyType({})
_ABSENT: tuple[Any, ...] = ("", [], {}, [[]], "[]", "[[]]")
_COCO_KEYS = ("id", "image_id", "category_id", "bbox", "area", "iscrowd", "score")


@dataclass(kw_only=True, slots=True)
class Annotation:
    """An object as written, with its box by the top left corner and size. What is not a number is NaN."""

    label: str = ""
    x: float = math.nan
    y: float = math.nan
    width: float = math.nan
    height: float = math.nan
    area: float = math.nan
    is_crowd: bool = False
    score: float = math.nan
    # By name in ``COLUMNS``, each as JSON holds it. A mask is in any form that ``outlines.parse_mask`` takes.
    columns: Mapping[str, Any] = field(default_factory=lambda: _NO_COLUMNS)

    @property
    def xywh(self) -> tuple[float, float, float, float]:
        return self.x, self.y, self.width, self.height

    @property
    def xyxy(self) -> tuple[float, float, float, float]:
        return self.x, self.y, self.x + self.width, self.y + self.height

    @property
    def is_numbers(self) -> bool:
        return math.isfinite(self.x + self.y + self.width + self.height)

    @property
    def mask(self) -> Any:
        return self.columns.get("masks")

    def with_mask(self, mask: Any) -> "Annotation":
        return self.with_columns(masks=mask)

    def with_columns(self, **values: Any) -> "Annotation":
        return replace(self, columns={**self.columns, **values})


@dataclass(kw_only=True, slots=True)
class Entry:
    """An image that the annotations speak of."""

    image: Match
    source: Path  # the file that holds its labels, or else the one that lists it
    boxes: list[Annotation] = field(default_factory=list)
    image_id: int | str | None = None
    recorded_size: tuple[float, float] = (math.nan, math.nan)
    category_ids: Mapping[str, int | str] | None = None
    is_normalised: bool = False  # boxes and polygons are shares of the image's width and height
    lacks_label_file: bool = False  # in a format that has one for each image
    awaits_labels: bool = False  # nobody has looked at it yet, so it is no background
    is_model_labelled: bool = False
    is_accepted: bool = False
    group: str = ""  # this and the next two are as in ``Sample``
    unlabelled_classes: frozenset[str] = frozenset()
    digest: str = ""  # known only to writers

    def set_boxes(self, boxes: list[Annotation], size: tuple[float, float]) -> None:
        """Replace what the label file holds. The boxes are in pixels of an image of this size."""
        self.boxes = boxes
        self.recorded_size = size
        self.is_normalised = False
        self.lacks_label_file = self.awaits_labels = False


@dataclass(kw_only=True)
class RawDataset:
    root: Path
    classes: dict[str, int]  # the id of each name, in the dataset's order
    splits: dict[str, list[Entry]]
    warnings: list[str]
    format: str = ""  # its key in FORMATS
    box_format: str = ""  # "xywh", "cxcywh" or "xyxy", if converters are known to confuse it with the others
    reread_as: str = ""  # in words, how boxes were read if that is not as the format says
    labelled_by: str = ""
    is_scored_as_given: bool = False  # evaluation uses the boxes as written, not as cleaned
    layouts: Layouts = field(default_factory=dict)

    def extend_layouts(self) -> None:
        """So that they have room for the values of all objects."""
        self.layouts = layouts_of((box.columns for e in self.entries for box in e.boxes), self.layouts)

    @property
    def entries(self) -> list[Entry]:
        return [entry for entries in self.splits.values() for entry in entries]


class Found(NamedTuple):
    """A format's claim to a folder. The highest rank wins; a claim below 1 is only a last resort."""

    file: Path  # by which the format was recognised
    read: Callable[[], RawDataset]
    rank: float = 1


def unlabelled(image: Path) -> Entry:
    return Entry(image=Match(image.name, image), source=image)


def is_unfinished(without_labels: int, images: int) -> bool:
    """Whether so many of the images lack labels that they cannot all be meant as background."""
    return without_labels > max(images / 2, _FEW_BACKGROUNDS)


def info_of(raw: RawDataset) -> dict[str, Any]:
    """What a written dataset says of itself."""
    if not (by := raw.labelled_by):
        return {}
    return {"description": f"Model-labelled by {by}", "model_labelled": True, "labelled_by": by}


def marks_of(entry: Entry) -> dict[str, Any]:
    """What a written dataset says of an image's labels."""
    marks = {
        "model_labelled": entry.is_model_labelled,
        "accepted": entry.is_accepted,
        "group": entry.group,
        "unlabelled_classes": sorted(entry.unlabelled_classes),
    }
    return {name: value for name, value in marks.items() if value}


def read_marks(entry: Entry, marks: Mapping[str, Any]) -> None:
    entry.is_model_labelled = marks.get("model_labelled") is True
    entry.is_accepted = marks.get("accepted") is True
    entry.group = group if isinstance(group := marks.get("group"), str) else ""
    if isinstance(names := marks.get("unlabelled_classes"), list):
        entry.unlabelled_classes = frozenset(class_name(str(name)) for name in names)


def column_keys() -> dict[str, str]:
    """The key of each column in a COCO annotation. One that COCO has another use for is not stored."""
    keys = {name: column.key for name, column in COLUMNS.items() if column.key not in _COCO_KEYS}
    return keys | {"masks": "segmentation", "ids": "track_id"}


def columns_of_record(record: Mapping[str, Any], keys: Mapping[str, str]) -> Mapping[str, Any]:
    """The values that an object's JSON record has, given the ``column_keys``."""
    values = {}
    for name, key in keys.items():
        if (value := record.get(key)) is not None and value not in _ABSENT:
            values[name] = COLUMNS[name].in_record(value, record)
    return values or _NO_COLUMNS


def annotations_of(objects: Instances, classes: Sequence[str], crowds: int = 0) -> list[Annotation]:
    """For a writer. The last ``crowds`` of the objects are regions to ignore."""
    columns = {name: COLUMNS[name].to_labels(values) for name, values in objects.columns.items()}
    return [
        replace(
            from_corners(classes[objects.labels[row]], *corners),
            is_crowd=row >= len(objects) - crowds,
            score=math.nan if objects.scores is None else round(float(objects.scores[row]), 6),
            columns={name: values[row] for name, values in columns.items() if values[row] is not None},
        )
        for row, corners in enumerate(objects.boxes_xyxy.tolist())
    ]


def annotation_of_record(record: Mapping[str, Any]) -> Annotation:
    """From an object of the review's journal: a "label", a "box" by its corners, and COCO's other keys."""
    return replace(
        from_corners(record["label"], *map(to_number, record["box"])),
        is_crowd=to_flag(record.get("iscrowd")),
        score=to_number(record.get("score")),
        columns=columns_of_record(record, column_keys() | {"ids": "id"}),
    )


def around_points(label: str, values: Sequence[float]) -> Annotation:
    """The box around x1, y1, x2, y2, ..."""
    if len(values) < 4 or len(values) % 2 or not math.isfinite(sum(values)):
        return Annotation(label=label)
    xs, ys = values[0::2], values[1::2]
    return from_corners(label, min(xs), min(ys), max(xs), max(ys))


def from_corners(label: str, x1: float, y1: float, x2: float, y2: float) -> Annotation:
    return Annotation(label=label, x=x1, y=y1, width=x2 - x1, height=y2 - y1)


def from_centre(label: str, x: float, y: float, width: float, height: float) -> Annotation:
    return Annotation(label=label, x=x - width / 2, y=y - height / 2, width=width, height=height)


def around_corners(label: str, values: Sequence[float]) -> Annotation:
    """A rotated box, from x1, y1, ..., x4, y4."""
    box = around_points(label, values)
    return box.with_columns(rotated=list(values)) if box.is_numbers and len(values) == 8 else box


def around_rotated(box: Annotation, degrees: float) -> Annotation:
    """The box turned clockwise about its centre. CVAT writes such a box unturned, with its angle."""
    if not (degrees and math.isfinite(degrees) and box.width > 0 and box.height > 0):
        return box
    centre = complex(box.x + box.width / 2, box.y + box.height / 2)
    turn = cmath.rect(0.5, math.radians(degrees))
    signs = (-1, -1), (1, -1), (1, 1), (-1, 1)
    corners = [centre + turn * complex(across * box.width, down * box.height) for across, down in signs]
    turned = around_corners(box.label, [value for corner in corners for value in (corner.real, corner.imag)])
    x, y, width, height = turned.xywh
    return replace(box, x=x, y=y, width=width, height=height).with_columns(**turned.columns)


def corners_of(box: Annotation) -> NDArray[np.float64]:
    """(4, 2), for a writer: those of its rotated box, or else of the upright one."""
    x1, y1, x2, y2 = box.xyxy
    return np.reshape(box.columns.get("rotated", (x1, y1, x2, y1, x2, y2, x1, y2)), (4, 2)).astype(np.float64)


def has_own_mask(box: Annotation) -> bool:
    """For a writer: whether it has a mask that says more than its corners do."""
    return bool(box.mask) and not quads.is_same(box.mask.polygons, box.columns.get("rotated"))


def to_number(value: Any) -> float:
    """A number in any usual notation, decimal commas included; NaN for anything else."""
    if type(value) is float:
        return value
    try:
        return float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def to_flag(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in ("true", "yes") or to_number(value) > 0
    return bool(value)


def class_name(written: str) -> str:
    """Names that look the same are the same: any run of blanks or control characters is one space."""
    plain = re.sub(r"[\s\x00-\x1f\x7f-\x9f\u200b\ufeff\ufffe\uffff]+", " ", written).strip()
    return unicodedata.normalize("NFC", plain).encode(errors="replace").decode()


def label_of(written: Any) -> str:
    """The class that a JSON value names, or nothing."""
    if isinstance(written, float) and written.is_integer():
        written = int(written)
    return class_name(str(written)) if type(written) in (str, int) else ""


def classes_in(entries: Iterable[Entry], declared: Sequence[str] = ()) -> dict[str, int]:
    """Those that are declared, then the others in alphabetical order, with ids from 1."""
    used = {box.label for entry in entries for box in entry.boxes}
    others = sorted(used, key=lambda name: (name.casefold(), name))
    names = dict.fromkeys(filter(None, [*declared, *others]))
    return {name: number for number, name in enumerate(names, 1)}


def number_classes(named_ids: Iterable[tuple[str, int | str]]) -> dict[str, int]:
    """Each name with its first id, or with a new one if that is taken or is not a number."""
    pairs = list(named_ids)
    spare = max((own for _, own in pairs if isinstance(own, int)), default=0)
    classes: dict[str, int] = {}
    taken = set()
    for name, own in pairs:
        if name not in classes:
            if not isinstance(own, int) or own in taken:
                own = spare = spare + 1
            classes[name] = own
            taken.add(own)
    return classes
