"""The ``teamdetr`` command. Modules here import the library inside their commands, so --help is instant."""

import atexit
import errno
import gc
import io
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, NoReturn

import typer

from teamdetr.cli import (
    ablate,
    caption,
    data,
    detection,
    doctor,
    export,
    label,
    models,
    points,
    predict,
    report,
    review,
    runs,
    serve,
    track,
    training,
    translate,
)
from teamdetr.cli.help import InSections, WholeSummaries
from teamdetr.cli.task_options import output_failure, print_line
from teamdetr.console import printable
from teamdetr.engine.interrupts import Terminated, handling
from teamdetr.errors import TeamDetrError
from teamdetr.extras import is_light_install, left_out
from teamdetr.version import __version__

app = typer.Typer(
    cls=InSections,
    help="Label images, train an object detector on them, measure it and put it to work.",
    epilog="New here? 'teamdetr demo' trains a detector on drawn scenes. COMMAND --help lists its options.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_TRAINING = (label, review, data, training, models)
_USING = (detection, report, runs, ablate, predict, track, serve, export, doctor)
for _module in (*_TRAINING, *_USING, translate, caption, points):
    _module.register(app)
for _group in app.registered_groups:
    _group.cls = WholeSummaries


def _print_version(asked: bool) -> None:
    if asked:
        print_line(f"teamdetr {__version__}")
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
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows would give a file or a pipe its local code page
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    try:
        with _unwinding_on_sigterm():
            app(arguments, prog_name="teamdetr")
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        _fail(output_failure(error))
    except ModuleNotFoundError as error:
        if not is_light_install():
            raise
        _fail(left_out(error.name or ""))
    except TeamDetrError as error:
        _fail(error)


def _fail(error: TeamDetrError) -> NoReturn:
    was_asked_to_stop = error.exit_status > 128  # by a signal
    print(printable(str(error) if was_asked_to_stop else f"Error: {error}"), file=sys.stderr)
    sys.exit(error.exit_status)


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """SIGTERM raises a ``KeyboardInterrupt`` as Ctrl-C does, so a command can put its files in order."""

    def interrupt(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # a launcher may send it twice
        raise Terminated

    with handling([signal.SIGTERM], interrupt):
        try:
            yield
        except SystemExit as stop:
            if stop.code and signal.getsignal(signal.SIGTERM) is signal.SIG_IGN:
                stop.code = 128 + signal.SIGTERM
            raise
