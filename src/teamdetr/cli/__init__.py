"""The ``teamdetr`` command. Modules here import the library inside their commands, so --help is instant."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from teamdetr import __version__
from teamdetr.cli import (
    caption,
    data,
    detection,
    export,
    label,
    models,
    points,
    predict,
    report,
    review,
    serve,
    track,
    training,
    translate,
)
from teamdetr.console import printable
from teamdetr.errors import TeamDetrError

app = typer.Typer(
    help="Train, evaluate and run Team DETR detectors, and the attention models they descend from.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_GROUPS = training, detection, predict, track, serve, report, export, label, review, data, models
for _group in (*_GROUPS, translate, caption, points):
    _group.register(app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"teamdetr {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:  # the process is ours, and collecting garbage costs a second of importing torch
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="teamdetr")
    except TeamDetrError as error:
        was_asked_to_stop = error.exit_status > 128  # by a signal
        print(printable(str(error) if was_asked_to_stop else f"Error: {error}"), file=sys.stderr)
        sys.exit(error.exit_status)
