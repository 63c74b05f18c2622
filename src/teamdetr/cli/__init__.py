"""The ``teamdetr`` command. Modules here import the library inside their commands, so --help is instant."""

import sys

import typer

from teamdetr.errors import TeamDetrError

app = typer.Typer(
    help="Train, evaluate and run Team DETR detectors, and the attention models they descend from.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.callback()
def _root() -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="teamdetr")
    except TeamDetrError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
