"""``teamdetr eval``, ``report`` and ``runs``, and the arguments that the commands of detection share."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from teamdetr.cli.task_options import AsJson, Device, print_line
from teamdetr.console import log

Model = Annotated[
    str, Argument(metavar="MODEL", help="A run folder, model folder, exported model, checkpoint or hub name.")
]
ModelOrResults = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A run folder, model folder, exported model, checkpoint, hub name or COCO results file.",
    ),
]
Against = Annotated[
    str | None,
    Option(metavar="MODEL", help="Compare with a second model: the difference in mAP, with a 95% interval."),
]
DATA_HELP = "A COCO, YOLO or VOC dataset: its folder, or its annotation or YAML file."
Data = Annotated[Path, Argument(metavar="DATA", help=DATA_HELP)]
Split = Annotated[
    str | None,
    Option(help="val (the default), test or train. Only train includes images that were trained on."),
]
Tile = Annotated[
    int | None,
    Option(
        metavar="PX", help="See large images through tiles of this side; 0 for none. Default: as trained."
    ),
]
Threshold = Annotated[
    float | None,
    Option(metavar="T", help="The least confidence score, from 0 to 1. Default: the model's own."),
]
Iou = Annotated[
    float | None,
    Option(
        metavar="X",
        help="NMS drops duplicates whose IoU is above this; 1 turns it off. Default: the model's own.",
    ),
]


def evaluate(
    model: ModelOrResults,
    data: Data,
    against: Against = None,
    split: Split = None,
    as_json: AsJson = False,
    save_predictions: Annotated[Path | None, Option(metavar="FILE", help="Write COCO results here.")] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write each class's scores here.")] = None,
    threshold: Threshold = None,
    iou: Iou = None,
    save_threshold: Annotated[
        bool,
        Option(
            "--save-threshold", help="Store --threshold (default: the best on this data) and --iou in MODEL."
        ),
    ] = False,
    tile: Tile = None,
    device: Device = "auto",
) -> None:
    """Score a detector against the ground truth: mAP, precision and recall."""
    from teamdetr.detection.detector import Detector
    from teamdetr.detection.evaluation.tables import score_table
    from teamdetr.detection.storage.runs import config_file_of

    detector = Detector.load(model, device)
    config_file = config_file_of(model) if save_threshold else None
    scores = detector.evaluate(
        data,
        split,
        against=against,
        threshold=threshold,
        iou=iou,
        tile=tile,
        save_predictions=save_predictions,
        csv=csv,
    )
    if config_file:
        detector.save_threshold(scores["best_threshold"] if threshold is None else threshold, iou=iou)
        log.info(f"Stored the threshold {detector.threshold:.3g} in {config_file}")
    print_line(json.dumps(scores) if as_json else score_table(scores))


def report(
    model: ModelOrResults,
    data: Data,
    out: Annotated[Path, Option(metavar="DIR", help="For the page. An earlier report there is replaced.")],
    against: Against = None,
    split: Split = None,
    threshold: Threshold = None,
    iou: Iou = None,
    device: Device = "auto",
) -> None:
    """Write a page on a detector's scores, mistakes and queries."""
    from teamdetr.detection.report import write_report

    page = write_report(
        model, data, out, split=split, against=against, threshold=threshold, iou=iou, device=device
    )
    print_line(str(page))


def runs(
    folders: Annotated[
        list[Path] | None, Argument(metavar="[FOLDER]...", help="Runs, or folders of them. Default: runs.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List training runs, with their data, mAP and the settings that differ."""
    from teamdetr.detection.evaluation.runs import list_runs, runs_table

    rows = list_runs(*folders or ())
    if not rows:
        log.info("No run has validated there yet. Start one with: teamdetr train DATA")
    if rows or as_json:
        print_line(json.dumps(rows) if as_json else runs_table(rows))
