"""``teamdetr eval`` and ``predict``."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from teamdetr.cli.task_options import AsJson, Device, print_line

Model = Annotated[str, Argument(metavar="MODEL", help="A run folder, model folder, checkpoint or hub name.")]
DATA_HELP = "A COCO, YOLO or VOC dataset: its folder, or its annotation or YAML file."
Data = Annotated[Path, Argument(metavar="DATA", help=DATA_HELP)]
Split = Annotated[str | None, Option(help="val (the default), test or train.")]


def register(app: typer.Typer) -> None:
    app.command("eval")(evaluate)
    app.command()(predict)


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
