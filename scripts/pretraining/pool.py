"""Augmented images of many datasets, each with the teacher's features moved as its pixels were."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from teamdetr.detection.core.boxes import to_cxcywh
from teamdetr.detection.core.model_info import Preprocessing
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.inference.pytorch import to_pixels
from teamdetr.detection.models.structures import Targets
from teamdetr.detection.training.augment import AugmentConfig, Placement, Scene, compose, lay_out
from teamdetr.imaging.images import load_image

TAUGHT_STRIDE = 16  # of the pyramid's level that learns the teacher's features
LEAST_SIDE = 6  # pixels; a smaller object cannot be seen, and its loss is noise
CLASS_AGNOSTIC = 0.15  # share of the images on which only the shared logit is trained


@dataclass(frozen=True, kw_only=True)
class Source:
    name: str
    classes: tuple[str, ...]
    samples: Sequence[Sample]
    features: Tensor  # (images, h, w, D), the teacher's


@dataclass(frozen=True, kw_only=True)
class PoolBatch:
    pixels: Tensor  # (B, 3, H, W)
    targets: list[Targets]
    sources: Tensor  # (B,) 0 for a class-agnostic image, otherwise the dataset's number from 1
    features: Tensor  # (B, H / 16, W / 16, D), all 0 where no image shows


@dataclass(frozen=True)
class TaughtScene(Scene):
    features: Tensor  # (h, w, D), over the whole image

    def flipped(self, horizontally: bool, vertically: bool = False) -> "TaughtScene":
        plain = super().flipped(horizontally, vertically)
        axes = [axis for axis, is_flipped in enumerate((vertically, horizontally)) if is_flipped]
        return TaughtScene(plain.image, plain.objects, self.features.flip(axes))


class Pool:
    """A mosaic never mixes datasets, since each labels only its own classes. Images stay in memory."""

    def __init__(self, sources: Sequence[Source], preprocessing: Preprocessing, seed: int) -> None:
        self._preprocessing = preprocessing
        self._seed = seed
        self._scenes = [
            [
                TaughtScene(load_image(sample.path), sample.objects, features)
                for sample, features in zip(source.samples, source.features, strict=False)
            ]
            for source in sources
        ]
        # A dataset with few images and many objects is drawn more often.
        images = np.array([len(source.samples) for source in sources])
        objects = np.array([sum(len(sample.objects) for sample in source.samples) for source in sources])
        weights = images**0.7 * objects**0.3
        self._shares = weights / weights.sum()

    def batch(self, numbers: Sequence[int], size: tuple[int, int], config: AugmentConfig) -> PoolBatch:
        scenes, sources, features = zip(*(self._view(n, size, config) for n in numbers), strict=True)
        targets = [
            Targets(
                boxes=to_cxcywh(torch.from_numpy(scene.objects.box_shares)),
                labels=torch.from_numpy(scene.objects.labels) * (source > 0),
                size=size,
            )
            for scene, source in zip(scenes, sources, strict=True)
        ]
        pixels, _ = to_pixels([scene.image for scene in scenes], self._preprocessing)
        return PoolBatch(
            pixels=pixels, targets=targets, sources=torch.tensor(sources), features=torch.stack(features)
        )

    def _view(self, number: int, size: tuple[int, int], config: AugmentConfig) -> tuple[Scene, int, Tensor]:
        rng = np.random.default_rng([self._seed, number])
        index = int(rng.choice(len(self._shares), p=self._shares))
        scenes = self._scenes[index]

        def draw() -> Scene:
            return scenes[rng.integers(len(scenes))]

        placements = lay_out(draw(), draw, size, config, rng)
        features = torch.stack([_placed_features(placement, size) for placement in placements]).sum(dim=0)
        source = 0 if rng.random() < CLASS_AGNOSTIC else index + 1
        scene = compose(placements, size, config, rng)
        visible = scene.objects[scene.objects.box_areas >= LEAST_SIDE**2]
        return Scene(scene.image, visible), source, features


def _placed_features(placed: Placement, size: tuple[int, int]) -> Tensor:
    """(rows, columns, D): the teacher's features at each cell's centre; 0 where the scene does not show."""
    assert isinstance(placed.scene, TaughtScene)
    rows, columns = (np.arange(TAUGHT_STRIDE / 2, side, TAUGHT_STRIDE) for side in size)
    centres = np.stack(np.meshgrid(columns, rows), axis=-1)
    shows = ((placed.low <= centres) & (centres < placed.high)).all(axis=-1)
    points = torch.from_numpy(2 * (centres[shows] - placed.origin) / placed.extent - 1).float()
    whole = placed.scene.features.permute(2, 0, 1).float()
    read = F.grid_sample(whole[None], points[None, None], padding_mode="border", align_corners=False)
    features = torch.zeros(*shows.shape, len(whole))
    features[torch.from_numpy(shows)] = read[0, :, 0].T
    return features
