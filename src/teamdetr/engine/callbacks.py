"""How a caller follows a run, and ends it early."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from teamdetr.errors import InputError

Metrics = dict[str, Any]


class Callback:
    """Override the methods that you need. With several processes, only the first calls them.

    Example:
        >>> class GoodEnough(teamdetr.Callback):
        ...     def on_validation(self, metrics):
        ...         return metrics["score"] > 0.6
        >>> GoodEnough().on_validation({"score": 0.7})
        True
    """

    def on_start(self, run: Path, settings: dict[str, Any], step: int) -> None:
        """Before the first step. ``settings`` is config.yaml, and ``step`` is 0 unless the run resumes."""

    def on_step(self, metrics: Metrics) -> None:
        """After every tenth step, with its ``step``, ``epoch``, ``lr`` and recent ``loss``."""

    def on_validation(self, metrics: Metrics) -> bool | None:
        """With the new line of metrics.jsonl. Return True to end the run here and keep its best model."""

    def on_end(self, is_finished: bool) -> None:
        """Last of all, also when the run is interrupted or fails."""


class _AfterValidation(Callback):
    def __init__(self, function: Callable[[Metrics], bool | None]) -> None:
        self._function = function

    def on_validation(self, metrics: Metrics) -> bool | None:
        return self._function(metrics)


def as_callbacks(given: Iterable[Callback | Callable[[Metrics], bool | None]]) -> tuple[Callback, ...]:
    """A plain function stands for ``on_validation``."""
    if not isinstance(given, Iterable):
        raise InputError("callbacks is a list. Put a single one in [brackets].")
    callbacks = []
    for each in given:
        if isinstance(each, type) or not (isinstance(each, Callback) or callable(each)):
            raise InputError(f"A callback is a function, or an instance of teamdetr.Callback; got {each!r}.")
        callbacks.append(each if isinstance(each, Callback) else _AfterValidation(each))
    return tuple(callbacks)
