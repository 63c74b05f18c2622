"""``teamdetr data``: check, audit and convert datasets."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from teamdetr.cli.task_options import AsJson, Device, add_group, print_line
from teamdetr.console import log
from teamdetr.errors import InputError

_DATA_HELP = "A dataset's folder or zip file, or its annotation or YAML file."
Data = Annotated[Path, Argument(help=_DATA_HELP)]


def register(app: typer.Typer) -> None:
    add_group(app, "data", "Check, audit or convert a dataset.", check=check, audit=audit, convert=convert)


def check(
    data: Data,
    as_json: AsJson = False,
    boxes: Annotated[bool, Option("--boxes", help="List every image with its boxes too.")] = False,
) -> None:
    """Show a dataset's classes, splits and object scales, and each problem with its file."""
    from teamdetr.detection.data.reading import read_dataset
    from teamdetr.detection.data.summary import describe, full_summary

    dataset = read_dataset(data)
    report = describe(dataset, with_boxes=boxes)
    if not as_json:
        for warning in report["warnings"]:
            log.warning("%s", warning)
    print_line(json.dumps(report) if as_json else full_summary(dataset, report))


def audit(
    data: Data,
    minutes: Annotated[float, Option(help="Time for the whole command.")] = 5,
    as_json: AsJson = False,
    device: Device = "auto",
    set: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A setting of the training runs; may be repeated.")
    ] = None,
) -> None:
    """Find labels that are probably wrong: missing, of the wrong class, misplaced, or on nothing."""
    from teamdetr.runtime.clock import Clock

    clock = Clock()  # before the slow import
    from teamdetr.detection.labelling.auditing import audit_dataset
    from teamdetr.detection.labelling.findings import findings_table

    findings = audit_dataset(data, minutes, device, clock, set)
    print_line(json.dumps(findings) if as_json else findings_table(findings))


def convert(
    data: Annotated[list[Path], Argument(help=f"{_DATA_HELP} Several are joined.")],
    out: Annotated[Path, Option(metavar="DATASET", help="A new or empty folder.")],
    format: Annotated[str, Option(help="coco, yolo or voc.")] = "coco",
    keep: Annotated[list[str] | None, Option(metavar="A,B", help="Keep only these classes.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="A,B", help="Leave these classes out.")] = None,
    rename: Annotated[
        list[str] | None,
        Option(metavar="OLD=NEW,...", help="Rename classes; those with one name are joined."),
    ] = None,
    masks: Annotated[
        bool | None, Option(help="Outline each box that has no mask, or write no masks. Default: keep them.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Write one or more datasets as one, in another format or with other classes."""
    from teamdetr.detection.converting import convert_dataset

    renames = _renames(rename or [])
    print_line(
        str(
            convert_dataset(
                data,
                out,
                format,
                keep=keep or (),
                drop=drop or (),
                rename=renames,
                masks=masks,
                device=device,
            )
        )
    )


def _renames(given: list[str]) -> dict[str, str]:
    renames: dict[str, str] = {}
    for pair in (pair for text in given for pair in (text.split(",") if text.count("=") > 1 else [text])):
        old, sign, new = (part.strip() for part in pair.partition("="))
        if not sign or renames.setdefault(old, new) != new:
            raise InputError(f"--rename takes OLD=NEW, once for each class; got '{pair}'.")
    return renames
