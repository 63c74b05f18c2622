"""Seeded scenes of overlapping shapes among clutter, at the scales of all three teams."""

import io
import math
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from teamdetr.detection.core.instances import Instances
from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.detection.data.dataset import Sample, sample_of
from teamdetr.detection.data.shapes import CLASSES, paint_backdrop, paint_object
from teamdetr.detection.data.summary import TEAM_CUTS, TEAM_SHARES
from teamdetr.detection.data.writers import check_destination, write_dataset

_SMALLEST_PIXELS = 6
_PLACES_TRIED = 40


@dataclass(frozen=True, kw_only=True)
class SceneConfig:
    size: tuple[int, int] = (256, 256)  # width and height in pixels
    largest_size: tuple[int, int] | None = None  # if given, each side is drawn between `size` and this
    objects: tuple[int, int] = (3, 9)  # the fewest and most in a scene; fewer only if they find no room
    scale_mix: tuple[float, float, float] = TEAM_SHARES  # small, medium and large objects
    scale_range: tuple[float, float] = (0.07, 0.62)  # the least and greatest sqrt(w * h) of a normalised box
    classes: tuple[str, ...] = CLASSES[:5]
    least_visible: float = 0.65  # the share of each object that others leave uncovered

    def __post_init__(self) -> None:
        largest = self.largest_size or self.size
        if min(self.size) < 16 or largest[0] < self.size[0] or largest[1] < self.size[1]:
            raise ValueError(f"size must be from 16 pixels a side up to largest_size; got {self.size}.")
        if not 0 <= self.objects[0] <= self.objects[1]:
            raise ValueError(f"objects is the fewest and the most in a scene; got {self.objects}.")
        if not 0 < self.scale_range[0] < self.scale_range[1] <= 1:
            raise ValueError(f"scale_range must rise from above 0 to at most 1; got {self.scale_range}.")
        if min(self.scale_mix) < 0 or not self.team_shares().any():
            raise ValueError(f"scale_mix needs a share for some scale in scale_range; got {self.scale_mix}.")
        if not self.classes or not set(self.classes) <= set(CLASSES):
            raise ValueError(f"classes must be among {', '.join(CLASSES)}; got {self.classes}.")

    def team_edges(self) -> NDArray[np.float64]:
        return np.clip([0, *TEAM_CUTS, 1], *self.scale_range)

    def team_shares(self) -> NDArray[np.float64]:
        """``scale_mix`` without the teams that lie outside ``scale_range``."""
        return np.array(self.scale_mix, np.float64) * (np.diff(self.team_edges()) > 0)


@dataclass(frozen=True, kw_only=True, eq=False)
class DrawnScene:
    image: Image.Image
    boxes_xyxy: NDArray[np.float32]  # (N, 4) pixels; each frames exactly the visible pixels of its object
    labels: NDArray[np.int64]  # (N,) indices into SceneConfig.classes
    owners: NDArray[np.int32]  # (H, W) the object that each pixel shows, or -1

    @property
    def objects(self) -> Instances:
        """With masks of their visible pixels."""
        width, height = self.image.size
        masks = tuple(
            Mask.from_array(self.owners[y1:y2, x1:x2] == index, (x1, y1, x2, y2))
            for index, (x1, y1, x2, y2) in enumerate(self.boxes_xyxy.astype(int).tolist())
        )
        return Instances(
            boxes_xyxy=self.boxes_xyxy,
            labels=self.labels,
            width=width,
            height=height,
            masks=Masks(masks, width, height),
        )


def generate_dataset(
    folder: str | PathLike[str],
    config: SceneConfig | None = None,
    *,
    train: int = 200,
    val: int = 50,
    test: int = 0,
    seed: int = 0,
    format: str = "coco",
    masks: bool = False,
) -> Path:
    """Write so many scenes for each split into a new or empty folder. Returns the folder."""
    config = config or SceneConfig()
    check_destination(Path(folder), format, masks=masks)
    splits: dict[str, list[Sample]] = {}
    for number, (split, count) in enumerate({"train": train, "val": val, "test": test}.items()):
        for index in range(count):
            scene = draw_scene(config, (seed, number, index))
            scene.image.save(file := io.BytesIO(), "JPEG", quality=92)
            objects = scene.objects if masks else replace(scene.objects, columns={})
            sample = sample_of(Path(f"{split}_{index:05d}.jpg"), objects)
            splits.setdefault(split, []).append(replace(sample, content=file.getvalue()))
    return write_dataset(folder, splits, config.classes, format)


def draw_scene(config: SceneConfig, seed: int | tuple[int, ...]) -> DrawnScene:
    rng = np.random.default_rng(seed)
    width, height = rng.integers(config.size, config.largest_size or config.size, endpoint=True).tolist()
    image = paint_backdrop(width, height, rng)
    layout = _Layout(width, height, config.least_visible)
    labels = []
    for scale in _draw_scales(config, rng):
        label = int(rng.integers(len(config.classes)))
        name = config.classes[label]
        side = scale * math.sqrt(width * height)
        stretch = math.exp(rng.uniform(-1, 1) * (0.3 if name in ("tile", "triangle") else 0.12))
        size = np.clip(np.round([side * stretch, side / stretch]), _SMALLEST_PIXELS, (width, height))
        sprite = paint_object(name, int(size[0]), int(size[1]), rng)
        if corner := layout.place(np.asarray(sprite.getchannel("A")) > 0, rng):
            _cast_shadow(image, sprite, corner)
            image.paste(sprite, corner, sprite)
            labels.append(label)
    boxes = layout.boxes.astype(np.float32)
    return DrawnScene(image=image, boxes_xyxy=boxes, labels=np.array(labels, np.int64), owners=layout.owners)


def _draw_scales(config: SceneConfig, rng: np.random.Generator) -> list[float]:
    """The largest first, so that small objects lie on top."""
    shares, edges = config.team_shares(), np.log(config.team_edges())
    teams = rng.choice(len(shares), rng.integers(*config.objects, endpoint=True), p=shares / shares.sum())
    return sorted(np.exp(rng.uniform(edges[teams], edges[teams + 1])).tolist(), reverse=True)


def _cast_shadow(image: Image.Image, sprite: Image.Image, corner: tuple[int, int]) -> None:
    blur = 1 + min(sprite.size) // 24
    margin = 2 * blur
    shadow = sprite.getchannel("A").crop((-margin, -margin, sprite.width + margin, sprite.height + margin))
    faint = Image.fromarray(np.asarray(shadow.filter(ImageFilter.BoxBlur(blur))) // 4)
    image.paste((0, 0, 0), (corner[0] - margin + blur, corner[1] - margin + blur), faint)


class _Layout:
    """Where the objects lie. A new one may cover others, but never so much as to hide or shorten them."""

    def __init__(self, width: int, height: int, least_visible: float) -> None:
        self.owners = np.full((height, width), -1, np.int32)
        self.boxes = np.empty((0, 4), np.int64)
        self._least_visible = least_visible
        self._pixels_needed: list[float] = []

    def place(self, mask: NDArray[np.bool_], rng: np.random.Generator) -> tuple[int, int] | None:
        """The top left corner given to an object with this silhouette, or None if there is no room."""
        height, width = mask.shape
        room = np.array(self.owners.shape[::-1]) - (width, height)
        for x, y in rng.integers(0, room, (_PLACES_TRIED, 2), endpoint=True).tolist():
            window = self.owners[y : y + height, x : x + width]
            covered = window[mask]
            window[mask] = len(self.boxes)
            if all(self._is_recognisable(other) for other in np.unique(covered[covered >= 0])):
                self.boxes = np.vstack([self.boxes, (x, y, x + width, y + height)])
                self._pixels_needed.append(self._least_visible * covered.size)
                return x, y
            window[mask] = covered
        return None

    def _is_recognisable(self, index: int) -> bool:
        x1, y1, x2, y2 = self.boxes[index]
        visible = self.owners[y1:y2, x1:x2] == index
        edges = visible[0], visible[-1], visible[:, 0], visible[:, -1]
        reaches_its_frame = all(edge.any() for edge in edges)
        return reaches_its_frame and int(visible.sum()) >= self._pixels_needed[index]
