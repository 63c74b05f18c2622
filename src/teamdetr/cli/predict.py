"""``teamdetr predict``, and the options that ``track`` shares with it."""

import json
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from teamdetr.cli.detection import Iou, Model, Threshold, Tile
from teamdetr.cli.task_options import Device, print_line
from teamdetr.console import log
from teamdetr.errors import InputError
from teamdetr.files import unused

JsonLines = Annotated[bool, Option("--json", help="Print a line of JSON for each image or frame.")]
Csv = Annotated[Path | None, Option(metavar="FILE", help="Write a table with a row for each detection.")]
Classes = Annotated[str | None, Option(metavar="A,B", help="Keep only these classes.")]
Every = Annotated[int, Option(metavar="N", help="Look at every Nth frame of a video.")]
Reconnect = Annotated[
    float | None,
    Option(
        metavar="SECONDS", help="How long to wait for a lost camera or stream; 0 ends with it. Default: 60."
    ),
]


def register(app: typer.Typer) -> None:
    app.command()(predict)


def reconnecting(seconds: float | None, has_stream: bool) -> dict[str, Any]:
    """The argument for ``--reconnect``, if it was given."""
    if seconds is not None and not has_stream:
        log.warning("--reconnect does nothing here, since no source is a camera or a stream.")
    return {} if seconds is None else {"reconnect": seconds}


def predict(
    model: Model,
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE...", help="Images, videos, folders, a camera's number, or an RTSP or HTTP URL."
        ),
    ],
    threshold: Threshold = None,
    classes: Classes = None,
    iou: Iou = None,
    tile: Tile = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="For pictures and JSON. Default: runs/predict, unless another output is asked for.",
        ),
    ] = None,
    as_json: JsonLines = False,
    csv: Csv = None,
    crops: Annotated[bool, Option("--crops", help="Save each object as a picture, in DIR/crops.")] = False,
    save_dataset: Annotated[
        Path | None, Option(metavar="DIR", help="Copy the images here, with the predictions as labels.")
    ] = None,
    format: Annotated[str | None, Option(help="Of that dataset: coco (the default), yolo or voc.")] = None,
    every: Every = 1,
    reconnect: Reconnect = None,
    device: Device = "auto",
) -> None:
    """Find objects in images, videos and streams, and draw them."""
    from teamdetr.detection.inference.batches import find_sources, predict_files, summaries
    from teamdetr.detection.inference.opening import open_predictor
    from teamdetr.detection.inference.video.reading import is_video
    from teamdetr.detection.inference.video.streams import Stream, to_source

    streams = [source for source in map(to_source, sources) if isinstance(source, Stream)]
    paths = find_sources(source for source in sources if save_dataset or to_source(source) not in streams)
    if crops or not (as_json or csv or save_dataset):
        out = out or unused(Path("runs/predict"))
    if format and not save_dataset:
        log.warning("--format does nothing without --save-dataset. For results, use --csv FILE or --json.")
    format = format or "coco"
    if save_dataset:
        from teamdetr.detection.labelling.prelabelling import check_prelabelling, prelabel

        check_prelabelling(paths, save_dataset, format, out)
        if csv and csv.resolve().is_relative_to(save_dataset.resolve()):
            raise InputError(f"{csv}: would lie in the dataset's folder. Name another place.")
    if every > 1 and not (streams or any(map(is_video, paths))):
        log.warning("--every does nothing here, since no source is a video.")
    options: dict[str, Any] = {"threshold": threshold, "iou": iou, "classes": classes, "tile": tile}
    options |= {"out": out, "csv": csv, "crops": crops, "every": every}
    options |= reconnecting(reconnect, bool(streams))

    predictor = open_predictor(model, device)
    if save_dataset:
        records = prelabel(predictor, paths, save_dataset, format, **options)
    else:
        records = predict_files(predictor, [*paths, *streams], **options)
    try:
        with closing(records):
            for line in map(json.dumps, records) if as_json else summaries(records):
                print_line(line)
    except KeyboardInterrupt:
        if paths:  # a stream has no other end
            raise
