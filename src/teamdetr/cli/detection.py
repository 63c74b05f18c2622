"""``teamdetr demo``, ``train``, ``eval`` and ``predict``."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from teamdetr.cli.task_options import AsJson, Device, print_line, with_train_options
from teamdetr.engine.clock import Clock

Model = Annotated[str, Argument(metavar="MODEL", help="A run folder, model folder, checkpoint or hub name.")]
_DATA = "A COCO, YOLO or VOC dataset: its folder, or its annotation or YAML file."
Data = Annotated[Path, Argument(metavar="DATA", help=_DATA)]
Split = Annotated[str | None, Option(help="val (the default), test or train.")]


def register(app: typer.Typer) -> None:
    for name, command in {"demo": demo, "train": train, "eval": evaluate, "predict": predict}.items():
        app.command(name)(command)


def demo(
    out: Annotated[Path | None, Option(metavar="DIR", help="A new folder. Default: runs/demo.")] = None,
    minutes: Annotated[float, Option(help="Time to train for.")] = 2,
) -> None:
    """Draw scenes, train a detector on them for two minutes, and show what it finds."""
    from teamdetr.detection.demo import run_demo
    from teamdetr.detection.scoring import score_table
    from teamdetr.files import new_folder

    folder = new_folder(out, default=Path("runs/demo"))
    print_line(f"On test scenes: {score_table(run_demo(folder, minutes))}")
    print_line(f"Pictures of the detections: {folder / 'pictures'}")


@with_train_options
def train(
    data: Annotated[Path | None, Argument(metavar="DATA", help=_DATA)] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="See `teamdetr models`. Default: team-nano.")
    ] = None,
    weights: Annotated[str | None, Option(metavar="MODEL", help="A model to start from.")] = None,
    image_size: Annotated[
        int | None, Option(metavar="PX", help="The long side. Default: from the data.")
    ] = None,
    batch_size: Annotated[int | None, Option(help="Images in a step, over all processes.")] = None,
    processes: Annotated[int | None, Option(help="Processes on this machine, such as one per GPU.")] = None,
    no_team: Annotated[bool, Option("--no-team", help="Train the model's baseline.")] = False,
    recipe: Annotated[str | None, Option(help="default, or paper for the published recipe.")] = None,
    **options: Any,
) -> None:
    """Train a detector on labelled images."""
    clock = Clock()
    from teamdetr.detection.training.launch import start

    flags = {"data": data, "model": model, "weights": weights, "recipe": recipe, "image_size": image_size}
    flags |= {"no_team": no_team or None, "train.batch_size": batch_size, "train.processes": processes}
    flags |= {f"train.{name}": options.pop(name) for name in ("epochs", "minutes", "seed", "device")}
    finished = start(flags, assignments=options.pop("set"), clock=clock, **options)
    if finished.is_first:
        from teamdetr.detection.scoring import score_table

        print_line(f"Best model, in validation: {score_table(finished.best)}\nSaved in {finished.folder}")


def evaluate(
    model: Model,
    data: Data,
    split: Split = None,
    as_json: AsJson = False,
    save_predictions: Annotated[Path | None, Option(metavar="FILE", help="Write COCO results here.")] = None,
    device: Device = "auto",
) -> None:
    """Score a detector with COCO's metrics."""
    from teamdetr.detection.detector import Detector
    from teamdetr.detection.scoring import score_table

    scores = Detector.load(model, device).evaluate(data, split, save_predictions=save_predictions)
    print_line(json.dumps(scores) if as_json else score_table(scores))


def predict(
    model: Model,
    sources: Annotated[list[Path], Argument(metavar="SOURCE...", help="Images, or folders of them.")],
    threshold: Annotated[float | None, Option(min=0, max=1, help="Default: the model's own.")] = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="For pictures and JSON. Default: runs/predict, unless --json."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each image.")] = False,
    device: Device = "auto",
) -> None:
    """Find objects in images, and draw them."""
    from teamdetr.console import log
    from teamdetr.detection.batch_prediction import find_sources, predict_files
    from teamdetr.detection.detector import Detector
    from teamdetr.files import unused

    paths, detector = find_sources(sources), Detector.load(model, device)
    if out := out or (None if as_json else unused(Path("runs/predict"))):
        log.info(f"Writing pictures and JSON to {out}")
    for record in predict_files(detector, paths, threshold, out):
        counts = Counter(found["label"] for found in record["detections"])
        listed = ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "nothing"
        print_line(json.dumps(record) if as_json else f"{record['file']}: {listed}")
