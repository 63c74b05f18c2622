"""What a detector found in one image."""

import io
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from teamdetr.detection.core.instances import Instances
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.inference.drawing import draw
from teamdetr.errors import InputError
from teamdetr.imaging.images import ImageSource, load_image

_NOTEBOOK_SIDE = 1280  # pixels; a notebook stores its pictures


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Detections(Instances):
    """Boxes in pixels of the upright image, the most confident first. A notebook shows them as a picture."""

    boxes_xyxy: NDArray[np.float32]  # (N, 4)
    scores: NDArray[np.float32]  # (N,)
    labels: NDArray[np.str_]  # (N,) class names
    classes: tuple[str, ...] = ()  # all that the model knows
    source: ImageSource | None = None  # what ``predict`` was given; a file stays on disk

    @property
    def class_ids(self) -> NDArray[np.int64]:
        """(N,) the position of each label in ``classes``."""
        positions = {name: index for index, name in enumerate(self._known_classes())}
        return np.array([positions[name] for name in self.labels.tolist()], np.int64)

    def draw(self, image: ImageSource | None = None, *, scores: bool = True) -> Image.Image:
        """A picture with the labelled boxes, on the image they were found in or on another size of it."""
        image = self.source if image is None else image
        if image is None:
            raise InputError("These detections do not hold their image. Pass it: draw(image).")
        return draw(load_image(image), self, self._known_classes(), scores=scores)

    def to_dict(self) -> dict[str, Any]:
        """As the JSON values that ``teamdetr predict`` prints."""
        rows = zip(self.boxes_xyxy.tolist(), self.scores.tolist(), self.labels.tolist(), strict=True)
        found = [{"box": box, "score": score, "label": label} for box, score, label in rows]
        return {"width": self.width, "height": self.height, "detections": found}

    def to_supervision(self) -> Any:
        """As ``supervision.Detections``, for that library's trackers, zones and annotators."""
        try:
            import supervision
        except ImportError as error:
            raise InputError(f"This needs supervision ({error}): pip install supervision") from error
        return supervision.Detections(
            xyxy=self.boxes_xyxy.copy(),
            confidence=self.scores.copy(),
            class_id=self.class_ids,
            data={"class_name": self.labels.copy()},
        )

    def _known_classes(self) -> tuple[str, ...]:
        return (*self.classes, *sorted(set(self.labels.tolist()) - set(self.classes)))

    def __repr__(self) -> str:
        return f"Detections({in_words(Counter(self.labels.tolist()))} in {self.width} × {self.height} pixels)"

    def _repr_jpeg_(self) -> bytes | None:
        """What IPython shows. Without an image, it falls back to the text."""
        if self.source is None:
            return None
        image = load_image(self.source)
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
) -> Detections:
    """A model's ranked output, in pixels of an image of this (width, height). Unnamed slots are left out.

    A model with the paper's preprocessing is scored as in the paper, with boxes that may cross the border.
    """
    boxes = shares_xyxy * np.array(size * 2, np.float32)
    labels = np.array([name or "" for name in info.classes])[slots]
    found = Detections(boxes_xyxy=boxes, scores=scores, labels=labels, width=size[0], height=size[1])
    return (found if info.preprocessing.mode == "resize" else found.clipped())[labels != ""]


def in_words(counts: Mapping[str, int]) -> str:
    """'3 cat, 1 dog'."""
    return ", ".join(f"{count:,} {name}" for name, count in Counter(counts).most_common()) or "nothing"
