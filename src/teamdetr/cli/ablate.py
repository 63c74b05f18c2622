"""``teamdetr ablate``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from teamdetr.cli.detection import Data
from teamdetr.cli.task_options import print_line
from teamdetr.cli.training import BatchSize, ImageSize, ModelName, Recipe


def ablate(
    data: Data,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder, or that of an ablation to continue.")],
    variant: Annotated[
        list[str] | None,
        Option(metavar="NAME:KEY=VALUE,...", help="A change of settings to compare; may be repeated."),
    ] = None,
    settings: Annotated[
        str, Option(metavar="S1,S5", help="Which of the paper's five. Default: all, or none with --variant.")
    ] = "",
    seeds: Annotated[int, Option(min=1, help="Runs of each setting.")] = 3,
    model: ModelName = None,
    weights: Annotated[str | None, Option(metavar="MODEL", help="A model that all runs start from.")] = None,
    epochs: Annotated[float | None, Option(help="Of each run. Default: 12, as in the paper.")] = None,
    minutes: Annotated[float | None, Option(help="For each run, instead of --epochs.")] = None,
    image_size: ImageSize = None,
    batch_size: BatchSize = None,
    recipe: Recipe = None,
    device: Annotated[str | None, Option(help="As in train.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="Settings for all runs, in YAML.")] = None,
    set: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="One setting for all runs.")] = None,
) -> None:
    """Compare the parts of Team DETR, or your own variants, over paired seeds."""
    from teamdetr.detection.ablation import running

    table = running.ablate(
        data,
        out,
        variants=variant or (),
        settings=settings,
        seeds=seeds,
        model=model,
        weights=weights,
        epochs=epochs,
        minutes=minutes,
        image_size=image_size,
        batch_size=batch_size,
        recipe=recipe,
        device=device,
        config=config,
        set=set,
    )
    print_line(f"{table}\n\nThe table, plots and each run are in {out}")
