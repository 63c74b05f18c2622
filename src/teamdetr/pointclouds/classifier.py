"""A trained point-cloud classifier."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from teamdetr.console import log
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.pointclouds.data import open_dataset
from teamdetr.pointclouds.formats import check_cloud, read_cloud
from teamdetr.pointclouds.model import Architecture, PointNetwork, prepare
from teamdetr.runtime.devices import choose_device
from teamdetr.taskkit.pictures import picture
from teamdetr.taskkit.stored import StoredModel, save_model


@dataclass(frozen=True, kw_only=True)
class _Config:
    architecture: Architecture
    classes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Classification:
    """What ``PointClassifier.classify`` returns.

    >>> found = PointClassifier.load("runs/shapes").classify("clouds/rod/0.xyz")
    >>> found.label == max(found.probabilities, key=found.probabilities.get)
    True
    """

    label: str
    probabilities: dict[str, float]  # of every class
    points: np.ndarray  # (N, 3): the points that the network saw, normalised
    attention: np.ndarray  # (N,): each one's weight in the pooled cloud; they sum to 1

    def draw(self, path: PathLike) -> None:
        """Save three views of the cloud, coloured by attention."""
        from matplotlib.colors import PowerNorm

        colours = {"c": self.attention, "norm": PowerNorm(0.5)}  # a few points take most of the attention
        with picture(Path(path), 11, 3.8) as figure:
            views = figure.subplots(1, 3, subplot_kw={"projection": "3d"})
            for view, azimuth in zip(views, (-60, 30, 120), strict=True):
                dots = view.scatter(*self.points.T, **colours, s=12, cmap="viridis", depthshade=False)
                view.view_init(elev=20, azim=azimuth)
                view.set(xlim=(-0.7, 0.7), ylim=(-0.7, 0.7), zlim=(-0.7, 0.7))
                view.set_box_aspect((1, 1, 1), zoom=1.15)
                view.set_axis_off()
                dots.set_clip_on(False)
            figure.colorbar(dots, ax=views, shrink=0.7, label="attention")
            figure.suptitle(f"{self.label} ({self.probabilities[self.label]:.0%})")


class PointClassifier:
    """Names the class of a cloud of any number of points, in any order, at any place and size.

    Get one from ``load`` or ``train``.

    >>> classifier = PointClassifier.load("runs/shapes")
    >>> sorted(classifier.classify(np.random.default_rng(0).normal(size=(500, 3))).probabilities)
    ['ball', 'rod']
    """

    def __init__(self, module: PointNetwork, classes: Sequence[str]) -> None:
        self.module = module
        self.classes = tuple(classes)

    @classmethod
    def load(cls, path: PathLike, device: str = "auto") -> "PointClassifier":
        """From a run folder or a model folder."""
        stored = StoredModel.open(Path(path), "points")
        config, module = stored.load(_Config, lambda c: PointNetwork(c.architecture, len(c.classes)))
        return cls(module.to(choose_device(device)), config.classes)

    def save(self, folder: PathLike) -> None:
        """Write a model folder that ``load`` reads."""
        config = _Config(architecture=self.module.architecture, classes=self.classes)
        save_model(Path(folder), "points", config, self.module)

    def classify(self, cloud: PathLike | np.ndarray) -> Classification:
        """``cloud`` is a file, or an array of shape (points, 3)."""
        checked = (
            read_cloud(cloud) if isinstance(cloud, str | os.PathLike) else check_cloud(cloud, "The array")
        )
        points = prepare(checked, self.module.architecture.points)
        logits, attention = run_network(self.module, [points])
        return Classification(
            label=self.classes[int(logits[0].argmax())],
            probabilities=dict(zip(self.classes, logits[0].softmax(dim=0).tolist(), strict=True)),
            points=points,
            attention=attention[0].numpy(),
        )

    def evaluate(self, data: PathLike, split: str | None = None) -> dict[str, Any]:
        """``accuracy`` and ``per_class`` in per cent, with the ``split`` and its number of ``clouds``."""
        split, shapes = open_dataset(Path(data)).for_evaluation(split)
        labels = np.array([shape.label for shape in shapes])
        present = sorted({shape.label for shape in shapes})
        unknown = [name for name in present if name not in self.classes]
        if unknown == present:
            raise InputError(
                f"{data}: none of its classes ({', '.join(present)}) is one of the model's "
                f"({', '.join(self.classes)}). Classes are matched by name."
            )
        if unknown:
            log.warning(f"The model does not know {', '.join(unknown)}; those clouds count as wrong.")
        count = self.module.architecture.points
        logits, _ = run_network(self.module, [shape.points(count) for shape in shapes])
        right = np.array(self.classes)[logits.argmax(dim=1).numpy()] == labels
        return {
            "accuracy": 100 * float(right.mean()),
            "per_class": {name: 100 * float(right[labels == name].mean()) for name in present},
            "split": split,
            "clouds": len(shapes),
        }


@torch.no_grad()
def run_network(network: PointNetwork, clouds: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
    """The logits and the attention of prepared clouds, on the CPU."""
    device = next(network.parameters()).device
    outputs = [network(batch.to(device)) for batch in torch.from_numpy(np.stack(clouds)).split(32)]
    logits, attention = (torch.cat(parts).cpu() for parts in zip(*outputs, strict=True))
    return logits, attention
