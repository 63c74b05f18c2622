"""``teamdetr label`` and ``review``."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from teamdetr.cli.detection import Tile
from teamdetr.cli.task_options import Device, print_line


def label(
    images: Annotated[list[Path], Argument(metavar="IMAGES...", help="Images, videos, or folders of them.")],
    out: Annotated[
        Path, Option(metavar="DATASET", help="A new folder, or one from this command to resume or add to.")
    ],
    classes: Annotated[
        str | None,
        Option(
            metavar="WORDS",
            help='What to find: "cat, pothole|hole in the road, RBC=red blood cell". '
            "With --examples or --model, the classes to keep.",
        ),
    ] = None,
    examples: Annotated[
        Path | None, Option(metavar="DATA", help="Find more of what these few labelled images show.")
    ] = None,
    model: Annotated[str | None, Option("--model", metavar="MODEL", help="Label with this detector.")] = None,
    format: Annotated[str | None, Option(help="coco (the default), yolo or voc.")] = None,
    masks: Annotated[bool, Option("--masks", help="Outline each box too.")] = False,
    threshold: Annotated[
        float | None, Option(metavar="T", help="The least score, from 0 to 1. Default: chosen for you.")
    ] = None,
    tile: Tile = None,
    interval: Annotated[
        float | None,
        Option(metavar="SECONDS", help="The least time between a video's frames. Default: 0.2 to 2."),
    ] = None,
    owl: Annotated[
        str | None, Option(metavar="NAME", help="Another OWL-ViT or OWLv2 model, for words and examples.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Label images or videos from words, from a few examples or with a model."""
    from teamdetr.detection.labelling import pipeline

    dataset = pipeline.label(
        images,
        out,
        classes=classes,
        examples=examples,
        model=model,
        format=format,
        masks=masks,
        threshold=threshold,
        tile=tile,
        interval=interval,
        owl=owl,
        device=device,
    )
    print_line(str(dataset))


def review(
    data: Annotated[Path, Argument(metavar="DATA", help="A dataset, a folder of images, or a video.")],
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="Makes the first suggestions.")
    ] = None,
    every: Annotated[
        int | None, Option(metavar="N", help="Of a video, take every Nth frame. Default: up to 3,000 frames.")
    ] = None,
    port: Annotated[int | None, Option(help="0 takes any. Default: 8765, or any if that is taken.")] = None,
    device: Device = "auto",
    set: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A setting for the Train button.")
    ] = None,
    browser: Annotated[bool, Option(help="Open the page, if this is a terminal.")] = True,
) -> None:
    """Open a page on which to draw or correct boxes and masks, on images or a video."""
    from teamdetr.web import review as page

    opens = browser and sys.stdout.isatty()
    page.review(data, model, every=every, port=port, device=device, set=set or (), browser=opens)
