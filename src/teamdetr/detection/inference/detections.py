"""What a detector found in one image."""

import importlib
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from types import EllipsisType
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.core.instances import Instances
from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.core.nms import nms
from teamdetr.detection.inference.drawing import draw
from teamdetr.errors import InputError
from teamdetr.imaging.images import ImageSource, full_size, load_image, load_pages

_NOTEBOOK_SIDE = 1280  # pixels; a notebook stores its pictures
_MOST_DENSE_PIXELS = 2**28  # of all masks together, as one array


@dataclass(frozen=True, kw_only=True, init=False, eq=False, repr=False)
class Detections(Instances):
    """The objects found in one image, the most confident first. A notebook shows them as a picture.

    ``boxes_xyxy`` (N, 4) is in pixels of the upright image, which is ``width`` × ``height``. ``scores`` (N,)
    run from 0 to 1, and ``labels`` (N,) are class names. A mask model also gives ``masks``, where
    ``masks[i]`` is an array (height, width) of booleans, and a tracker gives ``ids``. Other models give
    ``rotated`` (N, 4, 2), each box's corners, or ``keypoints`` (N, K, 3), each x, y and a score. What a model
    does not give is None.

    >>> found = teamdetr.Detector.load("runs/first").predict("photo.jpg", threshold=0)
    >>> found[:3].boxes_xyxy.shape
    (3, 4)
    >>> len(found[found.scores > 1])
    0
    """

    boxes_xyxy: NDArray[np.float32]
    scores: NDArray[np.float32]
    labels: NDArray[np.str_]
    classes: tuple[str, ...] = ()  # all that the model knows
    source: ImageSource | None = None  # what ``predict`` was given; a file stays on disk
    page: int = 0  # of that file
    intensity_range: tuple[float, float] | None = None  # the model's, to draw a deep image as it saw it
    cuts_quads: ClassVar[bool] = False  # a rotated box stays as the model gave it, also across the border

    def __init__(
        self,
        *,
        boxes_xyxy: NDArray[np.floating],
        scores: NDArray[Any],
        labels: NDArray[np.str_],
        width: int,
        height: int,
        masks: Masks | EllipsisType | None = ...,  # by default, those in ``columns``
        ids: NDArray[np.int64] | EllipsisType | None = ...,
        classes: tuple[str, ...] = (),
        source: ImageSource | None = None,
        page: int = 0,
        intensity_range: tuple[float, float] | None = None,
        **columns: Any,
    ) -> None:
        columns |= {name: given for name, given in (("masks", masks), ("ids", ids)) if given is not ...}
        super().__init__(
            boxes_xyxy=boxes_xyxy, scores=scores, labels=labels, width=width, height=height, **columns
        )
        vars(self).update(classes=classes, source=source, page=page, intensity_range=intensity_range)

    @property
    def masks(self) -> Masks | None:
        """Of a mask model, each object's outline."""
        return self.columns.get("masks")

    @property
    def ids(self) -> NDArray[np.int64] | None:
        """(N,) from a tracker, each object's id."""
        return self.columns.get("ids")

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> "Detections":
        """From what ``to_dict`` gave, or from a line of ``teamdetr predict --json``.

        >>> one = {"box": [1, 2, 30, 40], "score": 0.9, "label": "cat"}
        >>> Detections.from_dict({"width": 96, "height": 64, "detections": [one]})
        Detections(1 cat in 96 × 64 pixels)
        """
        found = record["detections"]
        size = record["width"], record["height"]
        columns = {
            name: column.from_json([one.get(column.key) for one in found], size)
            for name, column in COLUMNS.items()
            if any(column.key in one for one in found)
        }
        return cls(
            boxes_xyxy=np.array([one["box"] for one in found], np.float32).reshape(-1, 4),
            scores=np.array([one["score"] for one in found], np.float32),
            labels=np.array([one["label"] for one in found], str),
            width=size[0],
            height=size[1],
            columns=columns,
        )

    @classmethod
    def from_supervision(
        cls,
        detections: Any,
        image: ImageSource | None = None,
        *,
        classes: Sequence[str] = (),
        size: tuple[int, int] | None = None,
    ) -> "Detections":
        """From ``supervision.Detections``, which has ways in from Ultralytics, transformers and others.

        Args:
            image: the one that they were found in, for its size and for drawing.
            classes: the name of each class id, if the detections have no ``class_name``.
            size: the image's (width, height), if neither the image nor a mask is given.

        >>> found = teamdetr.Detector.load("runs/first").predict("photo.jpg", threshold=0)
        >>> Detections.from_supervision(found[:2].to_supervision(), "photo.jpg")
        Detections(... in 96 × 64 pixels)
        """
        count = len(detections)
        masks = detections.mask if count else None
        if image is not None:
            size = full_size(load_image(image, at_least=(1, 1)))
        elif size is None and masks is not None:
            size = masks[0].shape[::-1]
        if size is None:
            raise InputError(
                "supervision does not keep the image's size. Pass the image, or size=(width, height)."
            )
        keys = {name: column.supervision_key or name for name, column in COLUMNS.items()}
        columns = {
            name: COLUMNS[name].from_json(list(detections.data[key]), size)
            for name, key in keys.items()
            if key in detections.data
        }
        if masks is not None:
            columns["masks"] = Masks(tuple(_small_mask(mask, size) for mask in masks), *size)
        scores = [1] * count if detections.confidence is None else detections.confidence
        found = cls(
            boxes_xyxy=np.array(detections.xyxy, np.float32).reshape(-1, 4),
            scores=np.array(scores, np.float32),
            labels=_names_of(detections, classes),
            width=size[0],
            height=size[1],
            columns=columns,
            ids=detections.tracker_id,
            classes=tuple(classes),
            source=image,
        )
        return found[np.argsort(-found.scores, kind="stable")]

    @property
    def class_ids(self) -> NDArray[np.int64]:
        """(N,) the position of each label in ``classes``."""
        positions = {name: index for index, name in enumerate(self._known_classes())}
        return np.array([positions[name] for name in self.labels.tolist()], np.int64)

    def suppressed(self, iou: float | None) -> "Detections":
        """After NMS: without the detections whose IoU with a better one of their class is over ``iou``.

        >>> boxes, scores = np.float32([[0, 0, 10, 10], [0, 0, 10, 8]]), np.float32([0.9, 0.6])
        >>> labels = np.array(["cat", "cat"])
        >>> found = Detections(boxes_xyxy=boxes, scores=scores, labels=labels, width=64, height=64)
        >>> len(found.suppressed(0.5)), len(found.suppressed(0.9))
        (1, 2)
        """
        return self if iou is None else self[nms(self, iou)]

    def draw(self, image: ImageSource | None = None, *, scores: bool = True) -> Image.Image:
        """A picture of the objects, on the image they were found in or on ``image``, which may be resized.

        >>> found = teamdetr.Detector.load("runs/first").predict("photo.jpg")
        >>> found.draw(scores=False).save("found.jpg")
        """
        if image is None and self.source is None:
            raise InputError("These detections do not hold their image. Pass it: draw(image).")
        return draw(self._load(image), self, self._known_classes(), scores=scores)

    def to_dict(self) -> dict[str, Any]:
        """As the JSON values that ``teamdetr predict`` prints. A mask becomes COCO's RLE, with its area.

        >>> teamdetr.Detector.load("runs/first").predict("photo.jpg", threshold=0).to_dict()
        {'width': 96, 'height': 64, 'detections': [{'box': [...], 'score': ..., 'label': ...}, ...]}
        """
        lists = {
            "box": self.boxes_xyxy.tolist(),
            "score": self.scores.tolist(),
            "label": self.labels.tolist(),
        }
        for name, values in self.columns.items():
            lists |= COLUMNS[name].to_json(values)
        found = [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
        return {"width": self.width, "height": self.height, "detections": found}

    def to_pandas(self) -> Any:
        """As a ``pandas.DataFrame`` with a row for each object; ``area`` and ``id`` where there are such.

        >>> list(teamdetr.Detector.load("runs/first").predict("photo.jpg").to_pandas())
        ['label', 'score', 'x1', 'y1', 'x2', 'y2']
        """
        corners = dict(zip(("x1", "y1", "x2", "y2"), self.boxes_xyxy.T, strict=True))
        table = {"label": self.labels, "score": self.scores, **corners}
        for name, values in self.columns.items():
            table |= COLUMNS[name].to_table(values)
        return _library("pandas").DataFrame(table)

    def to_supervision(self) -> Any:
        """As ``supervision.Detections``, for that library's trackers, zones and annotators.

        >>> found = teamdetr.Detector.load("runs/first").predict("photo.jpg", threshold=0)
        >>> found[:2].to_supervision().xyxy.shape
        (2, 4)
        """
        supervision = _library("supervision")
        masks = self.masks
        columns = self.with_columns(masks=None, ids=None).columns
        others = {COLUMNS[name].supervision_key or name: np.array(values) for name, values in columns.items()}
        if masks is None:
            mask = None
        elif np.prod(masks.shape) > _MOST_DENSE_PIXELS and hasattr(supervision, "CompactMask"):
            mask = supervision.CompactMask.from_coco_rle(masks.rles(), self.boxes_xyxy, masks.shape[1:])
        else:
            mask = np.asarray(masks)
        return supervision.Detections(
            xyxy=self.boxes_xyxy.copy(),
            mask=mask,
            confidence=self.scores.copy(),
            class_id=self.class_ids,
            tracker_id=None if self.ids is None else self.ids.copy(),
            data={"class_name": self.labels.copy(), **others},
        )

    def _load(self, image: Any = None) -> Image.Image:
        source: Any = self.source if image is None else image
        if image is None and self.page:
            return next(islice(load_pages(source, self.intensity_range), self.page, None))
        return load_image(source, intensity_range=self.intensity_range)

    def _known_classes(self) -> tuple[str, ...]:
        return (*self.classes, *sorted(set(self.labels.tolist()) - set(self.classes)))

    def __repr__(self) -> str:
        return f"Detections({in_words(Counter(self.labels.tolist()))} in {self.width} × {self.height} pixels)"

    def _repr_jpeg_(self) -> bytes | None:
        """What IPython shows. Without an image, it falls back to the text."""
        if self.source is None:
            return None
        image = self._load()
        image.thumbnail((_NOTEBOOK_SIDE, _NOTEBOOK_SIDE))
        with io.BytesIO() as file:
            self.draw(image).save(file, "JPEG", quality=90, subsampling=0)
            return file.getvalue()


def from_slots(
    info: ModelInfo,
    size: tuple[int, int],
    shares_xyxy: NDArray[Any],
    scores: NDArray[Any],
    slots: NDArray[Any],
    columns: Mapping[str, NDArray[Any]],
) -> Detections:
    """A model's ranked output, in pixels of an image of this (width, height). Unnamed slots are left out.

    ``columns`` has the output (N, ...) of each of its other heads. A model with the paper's preprocessing
    is scored as in the paper, with boxes that may cross the border.
    """
    boxes = shares_xyxy * np.array(size * 2, np.float32)
    labels = np.array([name or "" for name in info.classes])[slots]
    found = Detections(boxes_xyxy=boxes, scores=scores, labels=labels, width=size[0], height=size[1])
    if info.preprocessing.mode != "resize":
        found = found.clipped()
    values = {name: COLUMNS[name].from_output(rows, boxes, size) for name, rows in columns.items()}
    found = found.with_columns(**values).laid_out(info.layouts)[labels != ""]
    return found if found.quads is None else found.clipped()  # which puts each box round its corners


def in_words(counts: Mapping[str, int]) -> str:
    """'3 cat, 1 dog'."""
    return ", ".join(f"{count:,} {name}" for name, count in Counter(counts).most_common()) or "nothing"


def _small_mask(pixels: NDArray[np.bool_], size: Sequence[int]) -> Mask:
    """Only the part of a whole image's array that holds the object is kept."""
    left, top, right, bottom = Image.fromarray(np.asarray(pixels, np.bool_)).getbbox() or (0, 0, 1, 1)
    scale = np.divide(size, pixels.shape[::-1]).tolist()
    return Mask.from_array(pixels[top:bottom, left:right], (left, top, right, bottom)).moved(scale, (0, 0))


def _names_of(detections: Any, classes: Sequence[str]) -> NDArray[np.str_]:
    """Of ``supervision.Detections``."""
    ids = [0] * len(detections) if detections.class_id is None else detections.class_id.tolist()
    if not classes:
        return np.array(detections.data.get("class_name", [f"class {number}" for number in ids]), str)
    if unknown := [number for number in ids if not 0 <= number < len(classes)]:
        raise InputError(f"Class id {unknown[0]} has no name: classes has {len(classes)}, for ids from 0.")
    return np.array([classes[number] for number in ids], str)


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"This needs {name} ({error}): pip install {name}") from error
