"""``teamdetr.train``."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from teamdetr.detection.training.launch import start
from teamdetr.detection.training.own_transform import Transform
from teamdetr.engine.callbacks import Callback, Metrics
from teamdetr.files import PathLike
from teamdetr.runtime.clock import Clock

if TYPE_CHECKING:
    from teamdetr.detection.data.dataset import Dataset
    from teamdetr.detection.detector import Detector


def train(
    data: "PathLike | Dataset | None" = None,
    *,
    model: str | None = None,
    weights: PathLike | None = None,
    keep_classes: bool = False,
    earlier_data: PathLike | Sequence[PathLike] | None = None,
    out: PathLike | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    image_size: int | None = None,
    tile: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    processes: int | None = None,
    no_team: bool = False,
    masks: bool = False,
    rotated: bool = False,
    keypoints: bool = False,
    recipe: str | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    set: Sequence[str] | Mapping[str, Any] | None = None,
    resume: PathLike | None = None,
    callbacks: Sequence[Callback | Callable[[Metrics], bool | None]] = (),
    transform: Transform | None = None,
) -> "Detector":
    """Train a detector and return its best model. The keywords are the flags of ``teamdetr train``.

    ``set`` holds any other setting, as ``{"train.lr": 1e-3}`` or ``["train.lr=1e-3"]``.

    Args:
        data: a ``Dataset``, or the path of one in any format that ``teamdetr data check`` reads.
        model: a preset, by default one that suits the run; ``weights`` is a trained model to start from.
        keep_classes: also keep those of its classes that the data lacks. ``earlier_data`` names the data
            that taught them, if that is no longer where the model's run found it.
        out: the run's folder, by default a new one under runs/. ``resume`` continues the run in that one.
        minutes, epochs: the length of the run; one of them.
        image_size: the long side of the input. With ``tile``, images are cut into crops of that side.
        masks: also learn to outline each object.
        rotated: also learn a rotated box for each.
        keypoints: also learn the points that the data marks on each.
        no_team: train the model's baseline. ``recipe="paper"`` gives the published recipe.
        config: a YAML file or a mapping of settings.
        callbacks: ``Callback`` objects, or functions that get each validation's metrics. True ends the run.
        transform: your own augmentation, after the built-in one. It gets a PIL image and its boxes (N, 4),
            and returns an image, or ``(image, boxes)``, or ``(image, boxes, rows)`` if it drops some.

    Example:
        >>> detector = teamdetr.train("scenes", weights="runs/first", epochs=1, set={"report": False})
        >>> len(detector.classes)
        2
    """
    clock = Clock()
    from teamdetr.detection.detector import Detector  # slow, so it is imported while the clock runs

    flags = {
        "data": data,
        "model": model,
        "weights": weights,
        "keep_classes": keep_classes or None,
        "earlier_data": [earlier_data] if isinstance(earlier_data, str | os.PathLike) else earlier_data,
        "recipe": recipe,
        "no_team": no_team or None,
        "architecture.masks": masks or None,
        "architecture.rotated": rotated or None,
        "architecture.keypoints": keypoints or None,
        "image_size": image_size,
        "tile": tile,
        "train.epochs": epochs,
        "train.minutes": minutes,
        "train.batch_size": batch_size,
        "train.seed": seed,
        "train.device": device,
        "train.processes": processes,
    }
    finished = start(
        flags,
        config=config,
        assignments=set,
        out=out,
        resume=resume,
        clock=clock,
        callbacks=callbacks,
        transform=transform,
    )
    return Detector.load(finished.folder, device or "auto")
