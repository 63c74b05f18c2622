"""``teamdetr data``: check, audit, convert, split and grow datasets."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from teamdetr.cli.task_options import AsJson, Device, print_line
from teamdetr.console import log, one_line
from teamdetr.errors import InputError

_DATA_HELP = "A dataset's folder or zip file, or its annotation or YAML file."
Data = Annotated[Path, Argument(help=_DATA_HELP)]


def check(
    data: Data,
    as_json: AsJson = False,
    boxes: Annotated[bool, Option("--boxes", help="List every image with its boxes too.")] = False,
) -> None:
    """Show a dataset's classes and splits, its near-copies, and each problem with its file."""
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
    format: Annotated[str, Option(help="coco, yolo, voc, dota, labelme or cvat.")] = "coco",
    keep: Annotated[list[str] | None, Option(metavar="A,B", help="Keep only these classes.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="A,B", help="Leave these classes out.")] = None,
    rename: Annotated[
        list[str] | None,
        Option(metavar="OLD=NEW,...", help="Rename classes; those with one name are joined."),
    ] = None,
    masks: Annotated[
        bool | None, Option(help="Outline each box that has no mask, or write no masks. Default: keep them.")
    ] = None,
    rotated: Annotated[
        bool | None, Option(help="Make each mask a rotated box, or write upright boxes. Default: keep them.")
    ] = None,
    keypoints: Annotated[bool, Option(help="Keep the keypoints, or write none.")] = True,
    device: Device = "auto",
) -> None:
    """Write one or more datasets as one, in another format or with other classes."""
    from teamdetr.detection.converting import convert_dataset

    renames = _renames(rename or [])
    folder = convert_dataset(
        data,
        out,
        format,
        keep=keep or (),
        drop=drop or (),
        rename=renames,
        masks=masks,
        rotated=rotated,
        keypoints=keypoints,
        device=device,
    )
    print_line(str(folder))


def split(
    data: Data,
    out: Annotated[Path, Option(metavar="DATASET", help="A new or empty folder.")],
    val: Annotated[float | None, Option(help="Share of the images for validation. Default: 0.2.")] = None,
    test: Annotated[float | None, Option(help="Share of the images for testing. Default: 0.1.")] = None,
    by: Annotated[
        str | None,
        Option(
            metavar="auto|folder|time|REGEX",
            help="What stays together: videos, bursts and near-copies; each folder; the latest photographs "
            "by EXIF time; or the files in whose path a regular expression finds the same text. "
            "Default: auto.",
        ),
    ] = None,
    seed: Annotated[int | None, Option(help="Another seed holds other images out. Default: 0.")] = None,
    anew: Annotated[bool, Option("--anew", help="Also move the images that were split before.")] = False,
    format: Annotated[str | None, Option(help="As in convert. Default: yolo or voc stay; else coco.")] = None,
) -> None:
    """Make train, val and test splits that are balanced by class and share no video or near-copy."""
    from teamdetr.detection.data.splitting import split_dataset

    print_line(str(split_dataset(data, out, val=val, test=test, by=by, seed=seed, anew=anew, format=format)))


def select(
    images: Annotated[Path, Argument(help="A folder of new photographs.")],
    model: Annotated[str, Option("--model", metavar="MODEL", help="Any model that `predict` takes.")],
    count: Annotated[int, Option(metavar="N", help="How many to choose.")],
    known: Annotated[
        Path | None, Option(metavar="DATA", help="The dataset that is labelled already.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FOLDER", help="Copy them into a new or empty folder.")
    ] = None,
    classes: Annotated[
        str | None, Option(metavar="A,B", help="The only classes that count, or the words for OWL-ViT.")
    ] = None,
    as_json: AsJson = False,
    device: Device = "auto",
) -> None:
    """Choose the photographs most worth labelling: unlike each other and the known ones, and not empty."""
    from teamdetr.detection.labelling.selection import select_images

    chosen = select_images(images, model, count, known=known, out=out, classes=classes, device=device)
    print_line(json.dumps(chosen) if as_json else "\n".join(one_line(choice["file"]) for choice in chosen))


def _renames(given: list[str]) -> dict[str, str]:
    renames: dict[str, str] = {}
    for pair in (pair for text in given for pair in (text.split(",") if text.count("=") > 1 else [text])):
        old, sign, new = (part.strip() for part in pair.partition("="))
        if not sign or renames.setdefault(old, new) != new:
            raise InputError(f"--rename takes OLD=NEW, once for each class; got '{pair}'.")
    return renames
