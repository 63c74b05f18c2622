"""What a trained model needs besides its weights: how images are prepared, and what its classes mean."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from PIL import Image

from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.core.provenance import Provenance
from teamdetr.detection.core.windows import check_tile
from teamdetr.errors import InputError
from teamdetr.imaging.images import ImageSource, load_image

_LONGEST_SIDE = 32768  # pixels; more is a damaged setting, and would exhaust memory
_LEAST_DRAFT_SIDE = 720  # photographs up to full HD are decoded whole


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """Resize with Pillow's bilinear filter, scale RGB to [0, 1], subtract ``mean``, divide by ``std``."""

    mode: Literal["resize", "stretch"] = "resize"
    short_side: int = 800  # "resize" keeps the aspect ratio, as in the paper
    cap: int = 1333  # on the long side; rounding may exceed it slightly
    size: tuple[int, int] | None = None  # "stretch": the height and width that every image gets
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    tile: int | None = None  # larger images are seen through tiles of this many pixels a side
    intensity_range: tuple[float, float] | None = None  # black and white in images of more than 8 bits

    def __post_init__(self) -> None:
        if (self.mode == "stretch") != (self.size is not None):
            raise InputError("size, a height and a width, is set if and only if mode is 'stretch'.")
        if not all(1 <= side <= _LONGEST_SIDE for side in (self.short_side, self.cap, *(self.size or ()))):
            raise InputError(f"Image sides must be from 1 to {_LONGEST_SIDE} pixels.")
        if min(self.std) <= 0:
            raise InputError(f"std must be positive; got {list(self.std)}.")
        if self.tile is not None:
            check_tile(self.tile)
        if (span := self.intensity_range) and not -math.inf < span[0] < span[1] < math.inf:
            raise InputError(f"intensity_range must rise from black to white; got {list(span)}.")

    def load(self, source: ImageSource, **options: Any) -> Image.Image:
        """An image as it was read in training. The options are those of ``load_image``."""
        return load_image(source, intensity_range=self.intensity_range, **options)

    def load_small(self, source: ImageSource, **options: Any) -> Image.Image:
        """The same for a model that sees it whole: a large JPEG is decoded at a fraction of its size."""
        return self.load(source, at_least=self.least_decoded_size, **options)

    @property
    def least_decoded_size(self) -> tuple[int, int] | None:
        """A width and height: twice the model's input, so that resizing gives nearly the same pixels."""
        if self.size is None:
            return None
        height, width = (max(2 * side, _LEAST_DRAFT_SIDE) for side in self.size)
        return width, height

    def size_for(self, height: int, width: int) -> tuple[int, int]:
        """The height and width at which the model sees an image."""
        return self.size or resized_size(height, width, self.short_side, self.cap)

    def resize(self, image: Image.Image) -> Image.Image:
        """The image at the size at which the model sees it."""
        height, width = self.size_for(image.height, image.width)
        return image.resize((width, height), Image.Resampling.BILINEAR)


def resized_size(height: int, width: int, short_side: int, cap: int | None = None) -> tuple[int, int]:
    """The paper's rule. Its rounding matters: one pixel more can move a trained model's AP."""
    short, long = sorted((height, width))
    if cap is not None and short_side * long > cap * short:
        short_side = round(cap * short / long)
        if short_side == 0:  # a sliver, which the rule would leave with no pixels
            return (1, cap) if height <= width else (cap, 1)
    long_side = short_side * long // short
    return (short_side, long_side) if height <= width else (long_side, short_side)


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """What is stored beside a model's weights. Each field is explained beside it.

    Example:
        >>> ModelInfo(name="team-nano", classes=("cat", None, "dog"), category_ids=(1, None, 3)).names
        ('cat', 'dog')
    """

    name: str  # of the preset that the model started from
    classes: tuple[str | None, ...]  # per class slot; None where a slot is unused, as 11 of COCO's 91 are
    category_ids: tuple[int | None, ...]  # per class slot, the dataset's own id
    preprocessing: Preprocessing = Preprocessing()
    threshold: float = 0.5  # the score from which detections are shown
    iou: float | None = None  # a detection that overlaps a better one of its class by more is suppressed
    class_iou: float = 0.8  # one that overlaps a better one of another class by more is the same object
    columns: tuple[str, ...] = ()  # those of ``COLUMNS`` that each detection comes with
    layouts: dict[str, Any] = field(default_factory=dict)  # of those columns, such as the keypoints' names
    provenance: Provenance = Provenance()

    def __post_init__(self) -> None:
        if len(self.category_ids) != len(self.classes):
            raise InputError(
                f"category_ids has {len(self.category_ids)} entries for {len(self.classes)} class slots."
            )
        if not 0 <= self.threshold <= 1:
            raise InputError(f"threshold must be from 0 to 1; got {self.threshold}.")
        if self.iou is not None and not 0 <= self.iou <= 1:
            raise InputError(f"iou must be from 0 to 1; got {self.iou}.")
        if not 0 <= self.class_iou <= 1:
            raise InputError(f"class_iou must be from 0 to 1; got {self.class_iou}.")
        if unknown := {*self.columns, *self.layouts} - COLUMNS.keys():
            raise InputError(f"columns has '{min(unknown)}', and this teamdetr knows {', '.join(COLUMNS)}.")
        for name, layout in self.layouts.items():
            COLUMNS[name].layout([], layout)  # which refuses a damaged one

    @property
    def masks(self) -> bool:
        """Whether each detection comes with a mask."""
        return "masks" in self.columns

    @property
    def names(self) -> tuple[str, ...]:
        """The classes that it can find, each once."""
        return tuple(dict.fromkeys(name for name in self.classes if name is not None))
