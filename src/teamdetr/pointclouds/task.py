"""Training the point-cloud classifier."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.console import log
from teamdetr.engine.config import TrainConfig
from teamdetr.engine.job import Job, Setup
from teamdetr.engine.loading import sample_indices
from teamdetr.engine.task import BatchRequest, Validation
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.pointclouds.classifier import PointClassifier, run_network
from teamdetr.pointclouds.data import open_dataset
from teamdetr.pointclouds.model import Architecture, PointNetwork, draw_points, normalise
from teamdetr.runtime.clock import Clock
from teamdetr.taskkit.training import CheckedTask, TaskSettings, TrainOptions, start, with_length

if TYPE_CHECKING:
    from typing_extensions import Unpack

_SPARE_POINTS = 2  # times as many points as the network sees are kept, so that each epoch draws others

_RECIPE = TrainConfig(optimizer="muon", lr=3e-3, weight_decay=0.05, decay="linear", decay_start=0.2)


@dataclass(frozen=True, kw_only=True)
class Settings(TaskSettings):
    architecture: Architecture = field(default_factory=Architecture)
    stretch: float = 0.15  # each axis is scaled by up to this share, either way
    jitter: float = 0.01  # standard deviation of each point's noise, as a share of the radius
    mirror: bool = True  # flip x half the time
    rotate: bool = False  # turn about z by any angle: for shapes that face no common direction
    train: TrainConfig = _RECIPE


class PointTask(CheckedTask[tuple[Tensor, Tensor]]):
    def __init__(self, settings: Settings) -> None:
        train, val = open_dataset(Path(settings.data)).for_training(settings.train_split, settings.val_split)
        super().__init__(shape.key for shape in train)
        self.settings = settings
        self.classes = sorted({shape.label for shape in train})
        if len(self.classes) < 2:
            raise InputError(f"{settings.data}: has only the class '{self.classes[0]}'. Add another.")
        if unseen := sorted({shape.label for shape in val} - set(self.classes)):
            raise InputError(f"{settings.data}: {', '.join(unseen)} has no training clouds. Add some.")
        log.info(
            f"{len(train):,} training and {len(val):,} validation clouds in {len(self.classes)} classes."
        )

        count = settings.architecture.points
        self.clouds = [np.unique(shape.points(_SPARE_POINTS * count), axis=0) for shape in train]
        self.val_clouds = [shape.points(count) for shape in val]
        self.labels, self.val_labels = (
            torch.tensor([self.classes.index(shape.label) for shape in shapes]) for shapes in (train, val)
        )
        self.model = PointNetwork(settings.architecture, len(self.classes))
        self.samples_per_epoch = len(train)
        self.validation_cost = len(val) // 2

    def batch(self, request: BatchRequest) -> tuple[Tensor, Tensor]:
        indices = list(sample_indices(request, len(self.clouds)))
        clouds = [
            augment(self.clouds[index], self.settings, np.random.default_rng([request.seed, position]))
            for index, position in zip(indices, request.samples, strict=True)
        ]
        return torch.from_numpy(np.stack(clouds)), self.labels[indices]

    def loss(self, model: nn.Module, batch: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        logits, _ = model(batch[0])
        return {"loss": F.cross_entropy(logits, batch[1], label_smoothing=self.settings.label_smoothing)}

    def score(self, model: PointNetwork) -> Validation:
        logits, _ = run_network(model, self.val_clouds)
        accuracy = 100 * (logits.argmax(dim=1) == self.val_labels).double().mean().item()
        loss = F.cross_entropy(logits, self.val_labels, label_smoothing=self.settings.label_smoothing).item()
        # On a small split the accuracy moves in steps of a whole cloud; the loss ranks models more surely.
        metrics = {"accuracy": accuracy, "val_loss": loss}
        summary = f"accuracy {accuracy:.1f}%, val loss {loss:.3f}"
        return Validation(score=-loss, metrics=metrics, summary=summary)

    def save(self, model: Any, folder: Path) -> None:
        PointClassifier(model, self.classes).save(folder)


def augment(cloud: np.ndarray, settings: Settings, random: np.random.Generator) -> np.ndarray:
    points = draw_points(cloud, settings.architecture.points, random)
    points = points * random.uniform(1 - settings.stretch, 1 + settings.stretch, 3)
    if settings.mirror and random.random() < 0.5:
        points[:, 0] *= -1
    if settings.rotate:
        angle = random.uniform(0, 2 * np.pi)
        points[:, :2] = points[:, :2] @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    return normalise(points + random.normal(0, settings.jitter, points.shape))


def _build(setup: Setup[Settings]) -> tuple[PointTask, Settings]:
    task = PointTask(setup.settings)
    return task, with_length(setup.settings, task.samples_per_epoch, steps=4000, most_epochs=200)


JOB = Job(command="points train", settings=Settings, build=_build, movable=("data",))


def train(data: PathLike | None = None, **options: "Unpack[TrainOptions]") -> PointClassifier:
    """Train on ``data``, which holds NPZ files or a folder for each class, and return the best model.

    ``options`` are ``out``, ``resume``, ``epochs``, ``minutes``, ``seed``, ``device``, ``config`` and
    ``set``, as in ``teamdetr points train``.

    >>> train("clouds", epochs=1, out="runs/rods", set={"architecture.points": 128}).classes
    ('ball', 'rod')
    """
    finished = start(JOB, data, {}, options, Clock())
    return PointClassifier.load(finished.model, options.get("device") or "auto")
