"""The one dataset type that every reader returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from teamdetr.detection.core.instances import Instances, concatenate
from teamdetr.detection.core.masks import Masks
from teamdetr.detection.core.provenance import DIGEST_LENGTH
from teamdetr.imaging.images import load_image

IN_MEMORY = "memory"


@dataclass(frozen=True, kw_only=True, slots=True, eq=False)
class Truth:
    """An image's annotations as evaluation scores them. For COCO data, exactly as the file gives them."""

    boxes_xywh: NDArray[np.float64]  # (M, 4) pixels
    labels: NDArray[np.int64]  # (M,) indices into Dataset.classes
    areas: NDArray[np.float64]  # (M,)
    is_crowd: NDArray[np.bool_]  # (M,) regions to ignore: crowds and VOC's difficult objects
    # A COCO file's own id of each class name; the files of one dataset may number them differently.
    category_ids: Mapping[str, int | str] = field(default_factory=dict)
    turned_by: int = 1  # the EXIF orientation by which the file's sideways boxes were turned upright
    columns: Mapping[str, Any] = field(default_factory=dict)  # as in ``Instances``, with a value for each row

    @property
    def masks(self) -> Masks | None:
        return self.columns.get("masks")


@dataclass(frozen=True, kw_only=True, slots=True, eq=False)
class Sample:
    """An image and its objects, in pixels of the upright image."""

    path: Path  # only a name, if the image is held in ``content``
    image_id: int | str  # the dataset's own id if it has one; unique within a split
    objects: Instances  # cleaned for training; labels index Dataset.classes; an absent score is NaN
    truth: Truth
    digest: str = ""  # of the file's bytes; it identifies the image wherever it is moved
    group: str = ""  # the video or burst that it came from, if the dataset says; a group stays in one split
    is_model_labelled: bool = False  # and not yet accepted
    is_accepted: bool = False  # by a person, in `review`
    unlabelled_classes: frozenset[str] = frozenset()  # that its source does not label: not background here
    content: bytes | None = field(default=None, repr=False)  # of the image's file, if it is held in memory
    thumbnail: bytes = field(default=b"", repr=False)  # grey levels, by which near-copies are found
    time: float | None = None  # when it was taken, in seconds by the camera's clock

    @property
    def source(self) -> Path | bytes:
        """What to give ``load_image`` or a predictor."""
        return self.path if self.content is None else self.content

    @property
    def identity(self) -> str:
        """Its digest or, for a sample that was made without one, its path."""
        return self.digest or str(self.path)

    @property
    def short_digest(self) -> str:
        """As a model's provenance has it."""
        return self.digest[:DIGEST_LENGTH]

    @property
    def width(self) -> int:
        return self.objects.width

    @property
    def height(self) -> int:
        return self.objects.height

    @property
    def regions(self) -> Instances:
        """The objects, then the regions to ignore."""
        truth = self.truth
        rows = np.flatnonzero(truth.is_crowd)
        crowds = Instances(
            boxes_xyxy=truth.boxes_xywh[rows].reshape(-1, 2, 2).cumsum(axis=1).reshape(-1, 4),
            labels=truth.labels[rows],
            width=self.width,
            height=self.height,
            columns={name: values[rows] for name, values in truth.columns.items()},
        )
        return concatenate([self.objects, crowds])

    def image(self) -> Image.Image:
        """Its pixels, upright and in RGB."""
        return load_image(self.source)

    def with_objects(self, objects: Instances, is_crowd: NDArray[np.bool_] | None = None) -> "Sample":
        """The same image with other labels. Those that ``is_crowd`` marks are regions to ignore."""
        relabelled = sample_of(self.path, objects, is_crowd=is_crowd)
        truth = replace(relabelled.truth, category_ids=self.truth.category_ids)
        return replace(self, objects=relabelled.objects, truth=truth)


def sample_of(
    path: Path, objects: Instances, image_id: int | str = 0, *, is_crowd: NDArray[np.bool_] | None = None
) -> Sample:
    """A sample whose truth is just these objects. Those that ``is_crowd`` marks are regions to ignore."""
    exact = replace(objects, boxes_xyxy=objects.boxes_xyxy.astype(np.float64))
    truth = Truth(
        boxes_xywh=np.hstack([exact.boxes_xyxy[:, :2], exact.box_sizes]),
        labels=objects.labels,
        areas=exact.box_areas.astype(np.float64),
        is_crowd=np.zeros(len(objects), np.bool_) if is_crowd is None else is_crowd,
        columns=objects.columns,
    )
    objects = replace(objects, boxes_xyxy=objects.boxes_xyxy.astype(np.float32))[~truth.is_crowd]
    return Sample(path=path, image_id=image_id, objects=objects, truth=truth)


def new_sample(
    path: Path, size: tuple[int, int], boxes_xyxy: ArrayLike, labels: ArrayLike, image_id: int | str = 0
) -> Sample:
    """As ``sample_of``, from plain boxes. ``size`` is the upright (width, height)."""
    corners, indices = np.asarray(boxes_xyxy, np.float64).reshape(-1, 4), np.asarray(labels, np.int64)
    objects = Instances(boxes_xyxy=corners, labels=indices, width=size[0], height=size[1])
    return sample_of(path, objects, image_id)


class Division(NamedTuple):
    """How a run departs from a dataset's own splits. Images are named by their ``identity``."""

    validation: frozenset[str]  # set aside from the training images
    gap: frozenset[str]  # next to those in time, and so not used at all
    skipped: frozenset[str]  # of the dataset's own validation images, since they are trained on
    amends_given: bool  # the dataset has validation images of its own


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Dataset:
    """Labelled images in splits. ``teamdetr.Dataset`` adds the methods that need the layers above."""

    path: Path  # as the user gave it
    format: str  # a key of FORMATS, IN_MEMORY, or "review" for bare images that were labelled there
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]  # the dataset's own id of each class
    splits: Mapping[str, Sequence[Sample]]  # keys among "train", "val" and "test"
    warnings: tuple[str, ...] = ()
    root: Path = Path()  # the folder that files are named from
    shared_images: tuple[tuple[tuple[str, Path], ...], ...] = ()  # (split, file) groups with equal bytes
    division: Division | None = None  # if the splits are a run's, and not the dataset's own
    labelled_by: str = ""  # the model that made labels, if the dataset names one
    corrected_images: int = 0  # whose labels come from `review`

    @property
    def is_validation_chosen(self) -> bool:
        return self.division is not None

    @cached_property
    def samples(self) -> list[Sample]:
        """Those of all splits, each once."""
        return list(dict.fromkeys(sample for split in self.splits.values() for sample in split))


def dataset_of(splits: Mapping[str, Sequence[Sample]], classes: Sequence[str], name: str = "") -> Dataset:
    """A dataset that no label file describes. Empty splits are left out, and the images are numbered anew."""
    return Dataset(
        path=Path(name or "the dataset"),
        format=IN_MEMORY,
        classes=tuple(classes),
        category_ids=tuple(range(len(classes))),
        splits={
            split: [replace(sample, image_id=number) for number, sample in enumerate(samples, 1)]
            for split, samples in splits.items()
            if samples
        },
    )
