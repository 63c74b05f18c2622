"""``teamdetr demo`` and ``train``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from teamdetr.cli.detection import DATA_HELP
from teamdetr.cli.task_options import print_line, with_train_options
from teamdetr.runtime.clock import Clock

ModelName = Annotated[
    str | None, Option(metavar="NAME", help="See `teamdetr models`. Default: one that suits.")
]
ImageSize = Annotated[int | None, Option(metavar="PX", help="The long side. Default: from the data.")]
BatchSize = Annotated[int | None, Option(help="Images in a step, over all processes.")]
Recipe = Annotated[str | None, Option(help="default, or paper for the published recipe.")]


def demo(
    out: Annotated[Path | None, Option(metavar="DIR", help="A new folder. Default: runs/demo.")] = None,
    minutes: Annotated[float, Option(help="Time to train for.")] = 2,
) -> None:
    """Draw scenes, train a detector on them for two minutes, and show what it finds."""
    from teamdetr.detection.demo import run_demo
    from teamdetr.detection.evaluation.tables import score_table
    from teamdetr.files import new_folder

    folder = new_folder(out, default=Path("runs/demo"))
    print_line(f"On test scenes: {score_table(run_demo(folder, minutes))}")
    print_line(f"Pictures of the detections: {folder / 'pictures'}")


@with_train_options
def train(
    data: Annotated[Path | None, Argument(metavar="DATA", help=DATA_HELP)] = None,
    model: ModelName = None,
    weights: Annotated[str | None, Option(metavar="MODEL", help="A model to fine-tune.")] = None,
    keep_classes: Annotated[
        bool, Option("--keep-classes", help="Add the data's classes to those of --weights.")
    ] = False,
    earlier_data: Annotated[
        list[Path] | None, Option(metavar="DATA", help="What taught the kept classes. Default: their run's.")
    ] = None,
    image_size: ImageSize = None,
    tile: Annotated[
        int | None, Option(metavar="PX", help="Learn large images in crops of this size; 0 for none.")
    ] = None,
    batch_size: BatchSize = None,
    processes: Annotated[int | None, Option(help="Processes on this machine, such as one per GPU.")] = None,
    no_team: Annotated[bool, Option("--no-team", help="Train the model's baseline.")] = False,
    masks: Annotated[bool, Option("--masks", help="Also learn to outline each object.")] = False,
    rotated: Annotated[bool, Option("--rotated", help="Also learn a rotated box for each.")] = False,
    keypoints: Annotated[bool, Option("--keypoints", help="Also learn the points on each.")] = False,
    recipe: Recipe = None,
    **options: Any,
) -> None:
    """Train a detector on labelled images."""
    clock = Clock()
    from teamdetr.detection.training.launch import start

    flags: dict[str, Any] = {
        "data": data,
        "model": model,
        "weights": weights,
        "recipe": recipe,
        "image_size": image_size,
        "keep_classes": keep_classes or None,
        "earlier_data": earlier_data or None,
        "tile": tile,
        "architecture.masks": masks or None,
        "architecture.rotated": rotated or None,
        "architecture.keypoints": keypoints or None,
        "no_team": no_team or None,
        "train.batch_size": batch_size,
        "train.processes": processes,
    }
    flags |= {f"train.{name}": options.pop(name) for name in ("epochs", "minutes", "seed", "device")}
    finished = start(flags, assignments=options.pop("set"), clock=clock, **options)
    if finished.is_first:
        from teamdetr.detection.evaluation.tables import score_table

        print_line(f"The kept model, in validation: {score_table(finished.best)}\nSaved in {finished.folder}")
