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
    data: Annotated[Path, Argument(metavar="DATA", help="A dataset, or a folder of images without labels.")],
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="Makes the first suggestions.")
    ] = None,
    port: Annotated[int | None, Option(help="0 takes any. Default: 8765, or any if that is taken.")] = None,
    device: Device = "auto",
    set: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A setting for the Train button.")
    ] = None,
    browser: Annotated[bool, Option(help="Open the page, if this is a terminal.")] = True,
) -> None:
    """Open a page on which to correct labels, or to draw them on bare images."""
    from teamdetr.web import review as page

    page.review(data, model, port=port, device=device, set=set or (), browser=browser and sys.stdout.isatty())
