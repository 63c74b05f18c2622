"""``teamdetr.Dataset``: labelled images in memory, for scripts and notebooks."""

import io
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from teamdetr.detection.data import dataset as base
from teamdetr.detection.data.arrays import dataset_from_arrays
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.data.merging import merge, with_classes
from teamdetr.detection.data.paths import SPLIT_WORDS
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.splitting import SplitRule, choose_places, placed
from teamdetr.detection.data.summary import describe, log_warnings, short_summary
from teamdetr.detection.data.writers import save_dataset
from teamdetr.detection.inference.drawing import draw
from teamdetr.errors import InputError, suggest
from teamdetr.files import PathLike
from teamdetr.imaging.images import ImageSource, load_image

_MARGIN = 4  # pixels between the pictures of a grid


class Dataset(base.Dataset):
    """Labelled images in splits. ``train``, ``evaluate`` and ``audit`` take one in place of a path.

    ``classes`` holds the names, and ``splits`` maps "train", "val" and "test" to samples. A sample has a
    ``path``, ``width`` and ``height``; ``image()`` gives its pixels, and ``objects`` has ``boxes_xyxy`` and
    ``labels``, which are positions in ``classes``. No method changes a dataset: each returns a new one.

    >>> data = teamdetr.Dataset.load("scenes")
    >>> first = data[0]
    >>> first.image().size, first.objects.boxes_xyxy.shape[1]
    ((96, 64), 4)
    >>> busy = data["train"].filter(lambda sample: len(sample.objects) > 1)
    >>> len(busy) <= len(data["train"]) < len(data)
    True
    """

    @classmethod
    def load(cls, path: PathLike) -> "Dataset":
        """Read a dataset in any format that ``teamdetr data check`` reads. Its images stay on disk."""
        dataset = read_dataset(path)
        log_warnings(dataset)
        return cls._of(dataset)

    @classmethod
    def from_arrays(
        cls,
        images: Iterable[ImageSource],
        boxes: Iterable[ArrayLike],
        labels: Iterable[Iterable[str | int]],
        *,
        classes: Sequence[str] | None = None,
        split: str | Iterable[str] = "train",
        groups: Iterable[str] | None = None,
        **columns: Iterable[Any],
    ) -> "Dataset":
        """Build a dataset from lists that have an item for each image.

        Args:
            images: RGB arrays (H, W, 3) or (H, W), PIL images, files' bytes, or paths.
            boxes: (N, 4) corners x1, y1, x2, y2 in pixels.
            labels: N class names, or positions in ``classes``.
            classes: By default, the names in ``labels``.
            split: "train", "val" or "test", for all images or for each.
            groups: Each image's video, camera or the like. A group stays on one side of a split.
            columns: Other properties of the objects, such as ``masks``: booleans (N, H, W) for each image.

        >>> import numpy as np
        >>> pixels = np.zeros((64, 96, 3), np.uint8)
        >>> teamdetr.Dataset.from_arrays([pixels], [[[10, 10, 40, 30]]], [["cat"]])
        the dataset: in memory, 1 class (cat); train 1 image, 1 object.
        """
        return cls._of(dataset_from_arrays(images, boxes, labels, classes, split, groups, columns))

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    @overload
    def __getitem__(self, key: int) -> Sample: ...

    @overload
    def __getitem__(self, key: str | slice | Sequence[int] | np.ndarray) -> "Dataset": ...

    def __getitem__(self, key: Any) -> "Sample | Dataset":
        """A sample by its position; or a dataset by a split's name, a slice, positions or booleans."""
        if isinstance(key, str):
            if (split := SPLIT_WORDS.get(key.lower(), key)) not in self.splits:
                raise InputError(f"The dataset has no split '{key}'. {suggest(key, list(self.splits))}")
            return self._keeping(self.splits[split])
        if isinstance(key, int | np.integer):
            return self.samples[key]
        return self._keeping(self.samples[row] for row in np.arange(len(self))[key])

    def __add__(self, other: "Dataset") -> "Dataset":
        """Both datasets as one, as ``teamdetr data convert`` joins them."""
        return self._of(merge([self, other])) if isinstance(other, base.Dataset) else NotImplemented

    def filter(
        self, keep: Callable[[Sample], object] | None = None, *, classes: str | Iterable[str] | None = None
    ) -> "Dataset":
        """The images for which ``keep(sample)`` is true, with the objects of only these ``classes``.

        ``keep`` sees the images after the other classes are gone. Without it, empty ones stay as background.
        """
        dataset = self
        if classes is not None:
            names = [classes] if isinstance(classes, str) else list(classes)
            for name in (name for name in names if name not in self.classes):
                raise InputError(f"The dataset has no class '{name}'. {suggest(str(name), self.classes)}")
            dataset = self._of(with_classes(self, {name: name for name in names}))
        return dataset._keeping(filter(keep, dataset.samples)) if keep else dataset

    def split(self, val: float = 0.2, test: float = 0.1, *, by: str = "auto", seed: int = 0) -> "Dataset":
        """With all images divided anew, by the rules of ``teamdetr data split``."""
        rule = SplitRule(val=val, test=test, by=by, seed=seed)
        return self._of(placed(self, choose_places(self._with_images(), rule, {}, anew=True)))

    def check(self) -> dict[str, Any]:
        """What ``teamdetr data check --json`` prints: counts, warnings, copies and labels that disagree."""
        return describe(self._with_images())

    def show(self, count: int = 12, *, columns: int = 4, size: int = 320) -> Image.Image:
        """A grid of so many labelled images, spread evenly over the dataset, each in a square of ``size``."""
        if min(count, columns, size) < 1:
            raise InputError(f"count, columns and size must be 1 or more; got {count}, {columns} and {size}.")
        count = min(count, len(self._with_images()))
        columns = min(columns, count)
        step = size + _MARGIN
        grid = Image.new(
            "RGB", (columns * step - _MARGIN, math.ceil(count / columns) * step - _MARGIN), "white"
        )
        for place in range(count):
            sample = self.samples[place * len(self) // count]
            image = ImageOps.contain(load_image(sample.source, at_least=(size, size)), (size, size))
            named = replace(sample.objects, labels=np.array(self.classes, np.str_)[sample.objects.labels])
            picture = ImageOps.pad(
                draw(image, named, self.classes, scores=False, enlarge=False), (size, size), color="white"
            )
            grid.paste(picture, (place % columns * step, place // columns * step))
        return grid

    def save(self, out: PathLike, format: str = "coco") -> Path:
        """Write the images and labels in a format such as "coco" or "yolo" into a new folder. Returns it."""
        return save_dataset(self._with_images(), out, format)

    def __repr__(self) -> str:
        return short_summary(self)

    def _repr_jpeg_(self) -> bytes | None:
        if not self.samples:
            return None
        self.show().save(buffer := io.BytesIO(), "JPEG", quality=90)
        return buffer.getvalue()

    @classmethod
    def _of(cls, dataset: base.Dataset) -> "Dataset":
        return cls(**{name: getattr(dataset, name) for name in dataset.__dataclass_fields__})

    def _keeping(self, samples: Iterable[Sample]) -> "Dataset":
        """Each stays in its split."""
        split_of = {sample: split for split, members in self.splits.items() for sample in members}
        splits: dict[str, list[Sample]] = {split: [] for split in self.splits}
        for sample in dict.fromkeys(samples):
            splits[split_of[sample]].append(sample)
        kept = {split: members for split, members in splits.items() if members}
        return replace(self, splits=kept, warnings=(), shared_images=(), corrected_images=0)

    def _with_images(self) -> "Dataset":
        if not self.samples:
            raise InputError("The dataset has no images.")
        return self
