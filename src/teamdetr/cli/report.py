"""``teamdetr report``."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from teamdetr.cli.detection import Against, Data, Iou, ModelOrResults, Split, Threshold
from teamdetr.cli.task_options import Device, print_line


def register(app: typer.Typer) -> None:
    app.command()(report)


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
