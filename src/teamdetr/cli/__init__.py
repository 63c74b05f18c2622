"""The ``teamdetr`` command. Modules here import the library inside their commands, so --help is instant."""

import atexit
import errno
import gc
import io
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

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
    serve,
    track,
    training,
    translate,
)
from teamdetr.cli.task_options import output_failure, print_line
from teamdetr.console import printable
from teamdetr.engine.interrupts import Terminated, handling
from teamdetr.errors import TeamDetrError
from teamdetr.extras import is_light_install, left_out
from teamdetr.version import __version__

_WHOLE = 1000  # characters; by default a summary is cut to fit on one line


class _Listing(TyperGroup):
    """Lists its commands in --help under their headings, each with its whole summary."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, names in ({"Commands": self.commands} if ctx.parent else SECTIONS).items():
            rows = [(name.ljust(width), self.commands[name].get_short_help_str(_WHOLE)) for name in names]
            with formatter.section(heading):
                formatter.write_dl(rows)


def _group(summary: str, *commands: Callable[..., None]) -> typer.Typer:
    group = typer.Typer(cls=_Listing, help=summary, no_args_is_help=True, rich_markup_mode=None)
    for command in commands:
        group.command("eval" if command.__name__ == "evaluate" else None)(command)
    return group


_DATA = data.check, data.audit, data.convert, data.split, data.select


# Every command, under its heading in --help.
SECTIONS: dict[str, dict[str, Any]] = {
    "Prepare data": {
        "label": label.label,
        "review": label.review,
        "data": _group("Check, audit, convert, split or grow a dataset.", *_DATA),
    },
    "Train a detector": {
        "demo": training.demo,
        "train": training.train,
        "models": models.models,
        "import": models.import_,
    },
    "Measure it": {
        "eval": detection.evaluate,
        "report": detection.report,
        "runs": detection.runs,
        "ablate": ablate.ablate,
    },
    "Use it": {
        "predict": predict.predict,
        "track": track.track,
        "serve": serve.serve,
        "export": export.export,
        "publish": export.publish,
    },
    "Check this computer": {"doctor": doctor.doctor},
    "The attention models that DETR descends from": {
        "translate": _group("Translate sentences.", translate.train, translate.run, translate.evaluate),
        "caption": _group("Describe images.", caption.train, caption.run, caption.evaluate),
        "points": _group("Classify point clouds.", points.train, points.run, points.evaluate),
    },
}

app = typer.Typer(
    cls=_Listing,
    help="Label images, train an object detector on them, measure it and put it to work.",
    epilog="New here? 'teamdetr demo' trains a detector on drawn scenes. COMMAND --help lists its options.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _name, _command in (entry for section in SECTIONS.values() for entry in section.items()):
    if isinstance(_command, typer.Typer):
        app.add_typer(_command, name=_name)
    else:
        app.command(_name)(_command)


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
