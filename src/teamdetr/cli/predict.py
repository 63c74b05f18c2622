"""``teamdetr predict``, and the options that ``track`` shares with it."""

import json
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from teamdetr.cli.detection import Iou, Model, Threshold, Tile
from teamdetr.cli.task_options import Device, print_line
from teamdetr.console import log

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
    classes: Annotated[
        str | None, Option(metavar="A,B", help="Keep only these classes. For OWL-ViT: the things to find.")
    ] = None,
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
    per_image: Annotated[
        Path | None, Option(metavar="FILE", help="Write a table with each image's time and counts.")
    ] = None,
    sort: Annotated[
        Path | None,
        Option(metavar="DIR", help="File each image under the classes that it shows, or 'empty'."),
    ] = None,
    blur: Annotated[
        bool, Option("--blur", help="Hide the objects in the pictures, and draw nothing.")
    ] = False,
    save_dataset: Annotated[
        Path | None, Option(metavar="DIR", help="Copy the images here, with the predictions as labels.")
    ] = None,
    format: Annotated[str | None, Option(help="Of that dataset: coco (the default), yolo or voc.")] = None,
    every: Every = 1,
    reconnect: Reconnect = None,
    device: Device = "auto",
) -> None:
    """Find objects in images, videos and streams, and draw them."""
    from teamdetr.detection.inference.batches import predict_files, summaries
    from teamdetr.detection.inference.video.addresses import Stream, to_source

    given = [to_source(source) for source in sources]
    streams = sum(isinstance(source, Stream) for source in given)
    if format and not save_dataset:
        log.warning("--format does nothing without --save-dataset. For results, use --csv FILE or --json.")
    options: dict[str, Any] = {"threshold": threshold, "iou": iou, "classes": classes, "tile": tile}
    options |= {"out": out, "csv": csv, "per_image": per_image, "sort": sort, "crops": crops, "blur": blur}
    options |= {"every": every, "device": device, **reconnecting(reconnect, bool(streams))}

    if save_dataset:
        from teamdetr.detection.labelling.pipeline import prelabel

        records = prelabel(model, sources, save_dataset, format or "coco", **options)
    else:
        pictures = not (as_json or csv or per_image or sort)
        records = predict_files(model, given, pictures=pictures, **options)
    try:
        with closing(records):
            for line in map(json.dumps, records) if as_json else summaries(records):
                print_line(line)
    except KeyboardInterrupt:
        if streams < len(given):  # a stream has no other end
            raise
