"""``teamdetr track``."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from teamdetr.cli.detection import Iou, Model, Tile
from teamdetr.cli.predict import Classes, Csv, Every, JsonLines, Reconnect, reconnecting
from teamdetr.cli.task_options import Device, print_line
from teamdetr.errors import InputError
from teamdetr.files import check_writable, unused

if TYPE_CHECKING:
    from teamdetr.detection.tracking.job import Tracking


def track(
    model: Model,
    sources: Annotated[  # a list, since the parser's complaint about one too many could show a password
        list[str],
        Argument(
            metavar="SOURCE",
            help="A video, a folder of numbered frames, a camera's number, or an RTSP or HTTP URL.",
        ),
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
    fps: Annotated[
        float | None, Option(metavar="N", help="Frames a second, of a folder of frames or raw video.")
    ] = None,
    reconnect: Reconnect = None,
    device: Device = "auto",
) -> None:
    """Follow objects through a video or stream, and count them."""
    from teamdetr.detection.inference.opening import open_predictor
    from teamdetr.detection.inference.video.addresses import Stream, to_source
    from teamdetr.detection.tracking.job import Tracking

    if len(sources) > 1:
        raise InputError(f"track takes one source; got {len(sources)}. Write a line or zone without spaces.")
    source = to_source(sources[0])
    predictor = open_predictor(model, device)
    with nullcontext(out) if out or as_json or csv else _own_folder(Path("runs/track")) as folder:
        tracking = Tracking(
            predictor,
            source,
            threshold,
            lines=line or (),
            zones=zone or (),
            out=folder,
            csv=csv,
            classes=classes,
            iou=iou,
            tile=tile,
            every=every,
            max_age=max_age,
            fps=fps,
            **reconnecting(reconnect, isinstance(source, Stream)),
        )
        try:
            _print_results(tracking, as_json)
        except KeyboardInterrupt:
            if not isinstance(source, Stream):  # which has no other end
                raise


def _print_results(tracking: "Tracking", as_json: bool) -> None:
    from teamdetr.detection.tracking.job import summary_lines

    has_begun = False
    try:
        with closing(tracking.records()) as records:
            for record in records:
                has_begun = True
                if as_json:
                    print_line(json.dumps(record))
    finally:
        if has_begun:
            summary = tracking.summary
            print_line(json.dumps({"summary": summary}) if as_json else "\n".join(summary_lines(summary)))


@contextmanager
def _own_folder(default: Path) -> Iterator[Path]:
    """A new folder, even if another command starts at the same moment. It is removed if it stays empty."""
    check_writable(unused(default), is_folder=True)
    while True:
        folder = unused(default)
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    try:
        yield folder
    finally:
        with suppress(OSError):
            folder.rmdir()
            folder.parent.rmdir()
