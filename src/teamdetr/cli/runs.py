"""``teamdetr runs``."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from teamdetr.cli.task_options import AsJson, print_line
from teamdetr.console import log


def register(app: typer.Typer) -> None:
    app.command()(runs)


def runs(
    folders: Annotated[
        list[Path] | None, Argument(metavar="[FOLDER]...", help="Runs, or folders of them. Default: runs.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List training runs, with their data, mAP and the settings that differ."""
    from teamdetr.detection.evaluation.runs import list_runs, runs_table

    rows = list_runs(*folders or ())
    if not rows:
        log.info("No run has validated there yet. Start one with: teamdetr train DATA")
    if rows or as_json:
        print_line(json.dumps(rows) if as_json else runs_table(rows))
