"""Progress and warnings. They go to standard error; results go to standard output.

Modules report through ``log``. It prints by default, so that a script sees what the command shows;
``logging.getLogger("teamdetr").setLevel(logging.ERROR)`` silences it, progress bars included.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


@cache
def stderr_console() -> "Console":
    """The one console for standard error. Markup is off, so users' text stays text."""
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """With control characters other than tabs and line feeds spelt out, so that no name steers a terminal."""
    return _spell_out(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", text)


def one_line(text: str) -> str:
    """With control characters spelt out, so that a name can neither break a line nor steer a terminal."""
    return _spell_out(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", text)


def _spell_out(characters: str, text: str) -> str:
    return re.sub(characters, lambda match: ascii(match[0])[1:-1], text)


def some_of(names: Sequence[object], most: int = 5) -> str:
    """'a, b, c and 7 more'."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(str(name) for name in names[:most]) + rest


def count_of(number: int, noun: str) -> str:
    """'1 box', '1,200 boxes'."""
    plural = "es" if noun.endswith(("s", "x")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        stderr_console().print(prefix + printable(record.getMessage()))


log = logging.getLogger("teamdetr")
log.addHandler(_ConsoleHandler())
if log.level == logging.NOTSET:  # a script may have chosen one before this module is imported
    log.setLevel(logging.INFO)
log.propagate = False


@contextmanager
def only_errors(logger: logging.Logger = log) -> Iterator[None]:
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
