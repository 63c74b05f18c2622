"""``teamdetr models`` and ``teamdetr import``."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from teamdetr.cli.task_options import print_line


def models(as_json: Annotated[bool, typer.Option("--json", help="Print the list as JSON.")] = False) -> None:
    """List the detectors that can be trained, with their sizes and costs."""
    from teamdetr.detection.models.catalogue import catalogue

    entries = catalogue()
    if as_json:
        print_line(json.dumps([asdict(entry) for entry in entries]))
        return
    row = "{:<28} {:>11} {:>7} {:>12} {:>12}"
    print_line(row.format("Name", "Parameters", "GFLOPs", "at size", "Paper GFLOPs"))
    for entry in entries:
        size = "{} x {}".format(*entry.image_size)
        paper = entry.paper_gflops or "-"
        print_line(row.format(entry.name, f"{entry.parameters:,}", entry.gflops, size, paper))
    print_line(
        "\nParameters: with 91 class slots. GFLOPs: multiply-adds of convolutions and matrix products."
    )


def import_(
    checkpoint: Annotated[
        str, typer.Argument(help="A published checkpoint, a folder saved by transformers, or a hub name.")
    ],
    out: Annotated[Path, typer.Option(help="The model folder to write.")],
    classes: Annotated[
        Path | None, typer.Option(help="A text file with each class slot's name on a line, '-' if unused.")
    ] = None,
) -> None:
    """Convert another program's DETR model into a model folder."""
    from teamdetr.detection.storage.importers.opening import import_model

    info = import_model(checkpoint, out, classes)
    names = info.names
    shown = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
    print_line(f"Saved {info.name} to {out}, with {len(names)} classes: {shown}")
