"""``teamdetr doctor``."""

from typing import Annotated

import typer

from teamdetr.cli.task_options import AsJson, Device, print_result


def doctor(
    model: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="A model of your own to try as well.")
    ] = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Check this computer: versions, devices, extras, a short training and a prediction."""
    from teamdetr.detection.doctor.diagnosis import diagnose, report_lines

    report = diagnose(device, model)
    print_result(report, as_json, list(report_lines(report)))
    if not report["ok"]:
        raise typer.Exit(1)
