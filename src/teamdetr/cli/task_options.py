"""The options and output that the translate, caption and points commands share."""

import inspect
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from teamdetr.errors import TeamDetrError

if TYPE_CHECKING:
    from teamdetr.engine.job import Finished

Model = Annotated[Path, Argument(metavar="MODEL", help="A run folder or a model folder.")]
Data = Annotated[Path, Argument(metavar="DIR", help="The dataset's folder.")]
TrainData = Annotated[Path | None, Argument(metavar="DIR", help="The dataset's folder, unless resuming.")]
Split = Annotated[
    str | None, Option(help="train, val, test or a split's full name. Default: val, else test.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Beam = Annotated[int, Option(min=1, help="Hypotheses kept in the search; 1 is greedy.")]
AttentionMaps = Annotated[Path | None, Option(metavar="DIR", help="Save pictures of the attention here.")]


def _train_options(
    *,
    out: Annotated[Path | None, Option(metavar="RUN", help="A new run folder. Default: under runs/.")] = None,
    epochs: Annotated[float | None, Option(help="Passes over the training data.")] = None,
    minutes: Annotated[float | None, Option(help="Time for the whole command, instead of --epochs.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    resume: Annotated[Path | None, Option(metavar="RUN", help="Continue an interrupted run.")] = None,
    device: Annotated[str | None, Option(help="auto (the default), cpu, cuda, cuda:N or mps.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="Settings, in YAML.")] = None,
    set: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="One setting; may be repeated.")
    ] = None,
) -> None:
    pass


def with_train_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the options above in place of the command's ``**options``, which then receives them."""
    *own, _ = inspect.signature(command).parameters.values()
    shared = inspect.signature(_train_options).parameters.values()
    command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    return command


def print_line(text: str) -> None:
    """In UTF-8 whatever the locale, as the files that these commands read are."""
    try:
        typer.echo(text.encode(errors="backslashreplace"))
    except OSError as error:
        raise output_failure(error) from error


def output_failure(error: OSError) -> TeamDetrError:
    """For a full disk or a closed pipe. What is buffered is dropped, or leaving would fail on it again."""
    if sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return TeamDetrError(f"The output cannot be written ({error.strerror}), so it is incomplete.")


def print_result(result: dict[str, Any], as_json: bool, lines: list[str]) -> None:
    print_line(json.dumps(result) if as_json else "\n".join(lines))


def print_run(finished: "Finished") -> None:
    if finished.is_first:
        print_line(str(finished.model))
