"""``teamdetr track``."""

import json
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from teamdetr.cli.detection import Iou, Model, Tile
from teamdetr.cli.predict import Classes, Csv, Every, JsonLines, Reconnect, reconnecting
from teamdetr.cli.task_options import Device, print_line
from teamdetr.errors import InputError
from teamdetr.files import unused


def register(app: typer.Typer) -> None:
    app.command()(track)


def track(
    model: Model,
    sources: Annotated[  # a list, since the parser's complaint about one too many could show a password
        list[str], Argument(metavar="SOURCE", help="A video, a camera's number, or an RTSP or HTTP URL.")
    ],
    line: Annotated[
        list[str] | None,
        Option(
            metavar="X1,Y1,X2,Y2",
            help="Count crossings of this line, in pixels; may be repeated. If it is drawn downwards, "
            "'in' is to the right; if from left to right, 'in' is upwards.",
        ),
    ] = None,
    zone: Annotated[
        list[str] | None,
        Option(
            metavar="X1,Y1,X2,Y2,X3,Y3...", help="Count and time visits to this polygon; may be repeated."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="For the video, JSON lines, CSV and MOTChallenge text. Default: runs/track, unless another "
            "output is asked for.",
        ),
    ] = None,
    as_json: JsonLines = False,
    csv: Csv = None,
    threshold: Annotated[
        float | None, Option(metavar="T", help="The score that begins a track. Default: the model's own.")
    ] = None,
    classes: Classes = None,
    iou: Iou = None,
    tile: Tile = None,
    every: Every = 1,
    max_age: Annotated[
        float | None, Option(metavar="SECONDS", help="How long a hidden object keeps its id. Default: 1.")
    ] = None,
    reconnect: Reconnect = None,
    device: Device = "auto",
) -> None:
    """Follow objects through a video or stream, and count them."""
    from teamdetr.detection.inference.opening import open_predictor
    from teamdetr.detection.inference.video.streams import Stream, to_source
    from teamdetr.detection.tracking.job import Tracking, summary_lines

    if len(sources) > 1:
        raise InputError(f"track takes one source; got {len(sources)}. Write a line or zone without spaces.")
    source = to_source(sources[0])
    tracking = Tracking(
        open_predictor(model, device),
        source,
        threshold,
        lines=line or (),
        zones=zone or (),
        out=out or (None if as_json or csv else unused(Path("runs/track"))),
        csv=csv,
        classes=classes,
        iou=iou,
        tile=tile,
        every=every,
        max_age=max_age,
        **reconnecting(reconnect, isinstance(source, Stream)),
    )
    has_begun = False
    try:
        with closing(tracking.records()) as records:
            for record in records:
                has_begun = True
                if as_json:
                    print_line(json.dumps(record))
    except KeyboardInterrupt:
        if not isinstance(source, Stream):  # which has no other end
            raise
    finally:
        if has_begun:
            summary = tracking.summary
            print_line(json.dumps({"summary": summary}) if as_json else "\n".join(summary_lines(summary)))
