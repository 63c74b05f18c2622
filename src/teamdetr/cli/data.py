"""``teamdetr data``: look at a dataset before training on it."""

import json
from pathlib import Path
from typing import Annotated

import typer

group = typer.Typer(help="Look at a dataset.", no_args_is_help=True, rich_markup_mode=None)


def register(app: typer.Typer) -> None:
    app.add_typer(group, name="data")


@group.command()
def check(
    data: Annotated[Path, typer.Argument(help="A COCO, YOLO or VOC folder, or its annotation or YAML file.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    boxes: Annotated[bool, typer.Option("--boxes", help="List every image with its boxes too.")] = False,
) -> None:
    """Show a dataset's classes, splits and object scales, and each problem with its file."""
    from teamdetr.console import log
    from teamdetr.detection.data.reading import read_dataset
    from teamdetr.detection.data.summary import describe, full_summary

    dataset = read_dataset(data)
    if as_json:
        print(json.dumps(describe(dataset, with_boxes=boxes)))
        return
    for warning in dataset.warnings:
        log.warning("%s", warning)
    print(full_summary(dataset, with_boxes=boxes))
