"""``teamdetr eval`` and ``predict``."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from teamdetr.cli.task_options import AsJson, Device, print_line

Model = Annotated[
    str, Argument(metavar="MODEL", help="A run folder, model folder, exported model, checkpoint or hub name.")
]
DATA_HELP = "A COCO, YOLO or VOC dataset: its folder, or its annotation or YAML file."
Data = Annotated[Path, Argument(metavar="DATA", help=DATA_HELP)]
Split = Annotated[str | None, Option(help="val (the default), test or train.")]
Tile = Annotated[
    int | None,
    Option(
        metavar="PX", help="See large images through tiles of this side; 0 for none. Default: as trained."
    ),
]


def register(app: typer.Typer) -> None:
    app.command("eval")(evaluate)
    app.command()(predict)


def evaluate(
    model: Model,
    data: Data,
    split: Split = None,
    as_json: AsJson = False,
    save_predictions: Annotated[Path | None, Option(metavar="FILE", help="Write COCO results here.")] = None,
    tile: Tile = None,
    device: Device = "auto",
) -> None:
    """Score a detector with COCO's metrics."""
    from teamdetr.detection.detector import Detector
    from teamdetr.detection.evaluation.scoring import score_table

    scores = Detector.load(model, device).evaluate(data, split, save_predictions=save_predictions, tile=tile)
    print_line(json.dumps(scores) if as_json else score_table(scores))


def predict(
    model: Model,
    sources: Annotated[list[Path], Argument(metavar="SOURCE...", help="Images, videos, or folders of them.")],
    threshold: Annotated[
        float | None, Option(metavar="T", help="The least score, from 0 to 1. Default: the model's own.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="For pictures and JSON. Default: runs/predict, unless another output is asked for.",
        ),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each image or frame.")] = False,
    tile: Tile = None,
    save_dataset: Annotated[
        Path | None, Option(metavar="DIR", help="Copy the images here, with the predictions as labels.")
    ] = None,
    format: Annotated[str, Option(help="Of that dataset: coco, yolo or voc.")] = "coco",
    device: Device = "auto",
) -> None:
    """Find objects in images and videos, and draw them."""
    from teamdetr.detection.detector import Detector
    from teamdetr.detection.inference.batches import find_sources, predict_files, summaries
    from teamdetr.detection.labelling.prelabelling import check_prelabelling, saving_dataset
    from teamdetr.files import unused

    paths = find_sources(sources)
    if save_dataset:
        check_prelabelling(paths, save_dataset, format, out)
    detector = Detector.load(model, device)
    out = out or (None if as_json or save_dataset else unused(Path("runs/predict")))
    records = predict_files(detector, paths, threshold, out, tile)
    if save_dataset:
        records = saving_dataset(records, detector.classes, save_dataset, format)
    for line in map(json.dumps, records) if as_json else summaries(records):
        print_line(line)
