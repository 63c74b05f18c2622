"""A COCO results file in a model's place: another tool's detections, or those that ``eval`` saved."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from teamdetr import files
from teamdetr.console import count_of, log, some_of
from teamdetr.detection.core.columns import ShapeColumn, shape_columns
from teamdetr.detection.core.instances import turning_upright
from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.core.nms import pairwise_iou
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.evaluation.metrics import category_ids, coco_results
from teamdetr.detection.inference.detections import Detections
from teamdetr.errors import InputError
from teamdetr.settings import build, to_dict
from teamdetr.stored import Format

MAX_BYTES = 1_000_000_000
_LARGEST_COORDINATE = 1e9
_LEAST_BOXED = 0.05  # of the objects; a file that boxes fewer is likelier mistaken than bad
_NOTE_KEY = "teamdetr"
_NOTE_FORMAT = Format("what was scored", {})

Record = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Note:
    """What a bare list of results cannot say. The first record holds it, where other tools overlook it."""

    threshold: float = 0.5
    iou: float | None = None
    class_iou: float = 1.0
    images: dict[str, Any] = field(default_factory=dict)  # the id of each that was scored, by its digest


def write_results(
    path: Path,
    dataset: Dataset,
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    info: ModelInfo,
) -> None:
    results = coco_results(dataset, samples, detections)
    images = {sample.short_digest: sample.image_id for sample in samples if sample.digest}
    note = Note(threshold=info.threshold, iou=info.iou, class_iou=info.class_iou, images=images)
    if results:
        results[0][_NOTE_KEY] = _NOTE_FORMAT.stamp(to_dict(note))
    files.write_json(path, results, indent=None)


def open_results(path: Path) -> "ResultsFile":
    records = files.read_json(path, MAX_BYTES)
    if not isinstance(records, list):
        raise InputError(f"{path}: is not a list of COCO results.")
    for number, record in enumerate(records, start=1):
        try:
            _normalise(record)
        except ValueError as problem:
            raise InputError(
                f"{path}, result {number:,}: {problem}. A COCO result has image_id, category_id, score "
                "and bbox, which is [x, y, width, height] in pixels."
            ) from problem
    stored = records[0].get(_NOTE_KEY) if records else None
    note = Note() if stored is None else build(Note, _NOTE_FORMAT.read(stored, path))
    return ResultsFile(path, records, note)


def _normalise(record: Any) -> None:
    """In place. Results that went through an array or a table have ids like 3.0, or numbers in quotes."""
    if not isinstance(record, dict):
        raise ValueError("it is not an object")
    for key in ("image_id", "category_id"):
        if isinstance(record.get(key), float) and record[key].is_integer():
            record[key] = int(record[key])
        if not isinstance(record.get(key), int | str):
            raise ValueError(f"its {key} is missing, or no id")
    record["score"] = _number(record.get("score"))
    if not 0 <= record["score"] <= 1:
        raise ValueError("its score is missing, or not from 0 to 1")
    box = record.get("bbox")
    if box is None and record.get("segmentation"):
        return
    for column in shape_columns().values():
        if box is None and record.get(column.key):
            points = column.from_json([record[column.key]], (1, 1))[0, :, :2]
            box = [*points.min(axis=0).tolist(), *np.ptp(points, axis=0).tolist()]
    record["bbox"] = box = list(map(_number, box)) if isinstance(box, list) else []
    if len(box) != 4 or not all(abs(number) < _LARGEST_COORDINATE for number in box):
        raise ValueError("its bbox is not four numbers")
    if min(box[2:]) < 0:
        raise ValueError("its bbox has a negative side")


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


class ResultsFile:
    """Its ids mean something only beside a dataset, so it can be scored but cannot look at an image."""

    def __init__(self, path: Path, records: Sequence[Record], note: Note) -> None:
        self.path = path
        self.note = note
        self.info = ModelInfo(
            name="COCO results",
            classes=("object",),  # until a dataset names them
            category_ids=(None,),
            threshold=note.threshold,
            iou=note.iou,
            class_iou=note.class_iou,
        )
        self._records = records

    def detect(self, images: Iterable[Image.Image], at_least: int = 0) -> Iterator[Detections]:
        raise InputError(f"{self.path}: holds detections, not a model. Only eval and report take it.")

    def scored_images(self, dataset: Dataset) -> set[Sample]:
        """Those of the dataset that ``eval`` scored when it wrote the file. Empty for another tool's."""
        return {sample for sample in dataset.samples if sample.short_digest in self.note.images}

    def detections(
        self, dataset: Dataset, split: Sequence[Sample], samples: Sequence[Sample]
    ) -> list[Detections]:
        """Of each of ``samples``. They are among ``split``, the images that the file may speak of."""
        if self.scored_images(dataset):
            by_id = _grouped(self._records, [str(record["image_id"]) for record in self._records])
            records = {sample: by_id[str(self.note.images[sample.short_digest])] for sample in samples}
        else:
            records = self._by_image(dataset, split)
            self._warn_of_misfits(records, samples)
        names = self._class_names(dataset, samples[0])
        has_masks = bool(self._records) and all(record.get("segmentation") for record in self._records)
        records = {
            sample: [record for record in records[sample] if str(record["category_id"]) in names]
            for sample in samples
        }
        try:
            found = {sample: _to_detections(sample, records[sample], names, has_masks) for sample in samples}
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.path}: a segmentation is not COCO's RLE of its image ({error})."
            ) from error
        for name, column in shape_columns().items():
            if self._records and all(record.get(column.key) for record in self._records):
                for sample, own in found.items():
                    found[sample] = own.with_columns(**{name: self._shapes(column, sample, records[sample])})
        return [found[sample] for sample in samples]

    def _shapes(self, column: ShapeColumn, sample: Sample, records: Sequence[Record]) -> Any:
        size = sample.width, sample.height
        try:
            values = column.from_json([record[column.key] for record in records], size)
        except ValueError as error:
            raise InputError(f"{self.path}: the {column.key} of a result cannot be read: {error}.") from error
        turn = sample.truth.turned_by
        return values if turn == 1 else column.mapped(values, size, turning_upright(turn, size))

    def _by_image(self, dataset: Dataset, samples: Sequence[Sample]) -> dict[Sample, list[Record]]:
        """By the file names that records have, or by image ids, or by file names that serve as ids."""
        by_stem = _unambiguous((_plain(sample.path.stem), sample) for sample in samples)
        by_id = {str(sample.image_id): sample for sample in samples}
        ids = [record["image_id"] for record in self._records]
        named = [by_stem.get(_stem(record.get("file_name", ""))) for record in self._records]
        readings = [
            [by_id.get(str(own)) for own in ids],
            [by_stem.get(_plain(own)) for own in ids],
            [by_stem.get(_stem(own)) for own in ids],
        ]
        if None not in named:
            return _grouped(self._records, named)
        if whole := [_grouped(self._records, images) for images in readings if None not in images]:
            return max(whole, key=_share_boxed)  # 10 may be the tenth image or 10.jpg, and only one will fit
        nearest = min(readings, key=lambda images: images.count(None))
        strangers = dict.fromkeys(own for own, image in zip(ids, nearest, strict=True) if image is None)
        raise InputError(
            f"{self.path}: has results for images that the scored split of {dataset.path} lacks: "
            f"{some_of(list(strangers))}. Give the data and the --split that it is of."
        )

    def _warn_of_misfits(self, records: Mapping[Sample, list[Record]], samples: Sequence[Sample]) -> None:
        if gaps := sum(len(sample.objects) > 0 and not records[sample] for sample in samples):
            log.warning(f"{self.path} has no result for {count_of(gaps, 'image')} with objects.")
        if self._records and _share_boxed(records) < _LEAST_BOXED:
            log.warning(
                f"Hardly any box of {self.path} lies on a labelled object. Check that it is of this split, "
                "and that its boxes are [x, y, width, height] in pixels."
            )

    def _class_names(self, dataset: Dataset, sample: Sample) -> dict[str, str]:
        """By each category id of the file."""
        names = {str(own): name for name, own in category_ids(dataset, sample).items()}
        used = {str(record["category_id"]) for record in self._records}
        positions = {str(index): name for index, name in enumerate(dataset.classes)}
        if "0" in used - names.keys() and used <= positions.keys():
            log.info(f"{self.path} counts classes from 0, as YOLO does: 0 is {dataset.classes[0]}.")
            return positions
        names = {name: name for name in dataset.classes} | names
        unknown = sorted(used - names.keys())
        if unknown and (len(unknown) == len(used) or "0" in unknown):
            raise InputError(
                f"{self.path}: its category ids ({some_of(sorted(used))}) are not those of {dataset.path} "
                f"({some_of(list(category_ids(dataset, sample).values()))}). Renumber them."
            )
        if unknown:
            log.warning(f"The dataset lacks these category ids, so they are not scored: {some_of(unknown)}.")
        return names


def _grouped(records: Sequence[Record], keys: Sequence[Any]) -> dict[Any, list[Record]]:
    """A key that has no record gives an empty list."""
    groups = defaultdict(list)
    for record, key in zip(records, keys, strict=True):
        groups[key].append(record)
    return groups


def _share_boxed(records: Mapping[Sample, list[Record]]) -> float:
    """Of the labelled objects in these images, the share on which a result of any class lies."""
    is_boxed: list[bool] = []
    for sample, own in records.items():
        boxes = np.array([record["bbox"] for record in own if record.get("bbox")], np.float64).reshape(-1, 4)
        if len(boxes) and sample.truth.turned_by == 1:
            is_boxed.extend(pairwise_iou(boxes, sample.truth.boxes_xywh).max(axis=0) >= 0.5)
    return float(np.mean(is_boxed)) if is_boxed else 1.0


def _plain(stem: object) -> str:
    """Tools that take a file's stem for its id write 000042.jpg as 42."""
    text = str(stem)
    return (text.lstrip("0") or "0") if text.isdecimal() else text


def _stem(name: object) -> str:
    return _plain(PurePosixPath(str(name).replace("\\", "/")).stem)


def _unambiguous(pairs: Iterable[tuple[str, Sample]]) -> dict[str, Sample]:
    listed = list(pairs)
    counts = Counter(key for key, _ in listed)
    return {key: sample for key, sample in listed if counts[key] == 1}


def _to_detections(
    sample: Sample, records: Sequence[Record], names: Mapping[str, str], has_masks: bool
) -> Detections:
    boxes = np.array([_corners(record, sample) for record in records], np.float64).reshape(-1, 2, 2)
    masks = [_mask(record["segmentation"], sample) for record in records if has_masks]
    if (turn := sample.truth.turned_by) != 1:  # the results lie in the file's frame, as its labels do
        is_mirrored = np.array([turn in (6, 7), turn in (7, 8)])
        boxes = boxes[..., ::-1]
        boxes = np.sort(np.where(is_mirrored, (sample.width, sample.height) - boxes, boxes), axis=1)
        stored = Masks(masks, sample.height, sample.width)
        axes = tuple(np.flatnonzero(is_mirrored).tolist())
        masks = [Mask.from_array(np.flip(pixels, axes).T) for pixels in stored]
    return Detections(
        boxes_xyxy=boxes.reshape(-1, 4),
        scores=np.array([record["score"] for record in records], np.float64),
        labels=np.array([names[str(record["category_id"])] for record in records], str),
        width=sample.width,
        height=sample.height,
        masks=Masks(tuple(masks), sample.width, sample.height) if has_masks else None,
    )


def _corners(record: Record, sample: Sample) -> Sequence[float]:
    if record.get("bbox") is None:
        return _mask(record["segmentation"], sample).bounds
    x, y, width, height = record["bbox"]
    return x, y, x + width, y + height


def _mask(segmentation: Any, sample: Sample) -> Mask:
    if isinstance(segmentation, list):
        return Mask.from_polygons(segmentation)
    size = [sample.height, sample.width] if sample.truth.turned_by == 1 else [sample.width, sample.height]
    if segmentation["size"] != size:
        raise ValueError(f"{sample.path.name} has the size {size}, not {segmentation['size']}")
    return Mask.from_rle(segmentation)
