"""A progress bar over a list, for work outside training."""

import logging
from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich import progress

from teamdetr.console import log, stderr_console

T = TypeVar("T")


def track(items: Sequence[T], description: str) -> Iterable[T]:
    """Shown only on a terminal, and cleared at the end."""
    console = stderr_console()
    if not (console.is_terminal and log.isEnabledFor(logging.INFO)):
        return items
    return progress.track(items, description, console=console, transient=True)
