"""Progress and warnings. They go to standard error; results go to standard output.

Modules report through ``log``. It prints by default, so that a script sees what the command shows;
``logging.getLogger("teamdetr").setLevel(logging.ERROR)`` silences it, progress bars included.
"""

import logging
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


@cache
def stderr_console() -> "Console":
    """The one console for standard error. Markup is off, so users' text stays text."""
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        stderr_console().print(prefix + record.getMessage())


log = logging.getLogger("teamdetr")
log.addHandler(_ConsoleHandler())
log.setLevel(logging.INFO)
log.propagate = False
