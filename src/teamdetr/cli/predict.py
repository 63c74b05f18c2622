"""``teamdetr predict``."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from teamdetr.cli.detection import Model, Tile
from teamdetr.cli.task_options import Device, print_line


def register(app: typer.Typer) -> None:
    app.command()(predict)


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
