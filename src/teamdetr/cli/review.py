"""``teamdetr review``."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from teamdetr.cli.task_options import Device


def register(app: typer.Typer) -> None:
    app.command()(review)


def review(
    data: Annotated[Path, Argument(metavar="DATA", help="A dataset, a folder of images, or a video.")],
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="Makes the first suggestions.")
    ] = None,
    every: Annotated[
        int | None, Option(metavar="N", help="Of a video, take every Nth frame. Default: up to 3,000 frames.")
    ] = None,
    port: Annotated[int | None, Option(help="0 takes any. Default: 8765, or any if that is taken.")] = None,
    device: Device = "auto",
    set: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A setting for the Train button.")
    ] = None,
    browser: Annotated[bool, Option(help="Open the page, if this is a terminal.")] = True,
) -> None:
    """Open a page on which to draw or correct boxes and masks, on images or a video."""
    from teamdetr.web import review as page

    opens = browser and sys.stdout.isatty()
    page.review(data, model, every=every, port=port, device=device, set=set or (), browser=opens)
