"""``teamdetr eval``, and the arguments that the commands of detection share."""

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
