"""Ctrl-C and SIGTERM ask the loop to save and stop after its step. A second Ctrl-C does not wait."""

import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from teamdetr.errors import TeamDetrError

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(TeamDetrError):
    """The run was asked to stop, and did."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


class Terminated(KeyboardInterrupt):
    """SIGTERM, outside the loop. A scheduler that sends it may come back with ``--resume``."""


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Give these signals to ``handler`` during the block, if this is the main thread: no other may."""
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, before in previous.items():
            signal.signal(number, signal.SIG_DFL if before is None else before)


@dataclass
class StopRequest:
    signal_number: int = 0  # 0 until someone asks
    _asked_at: float = 0.0

    def listening(self) -> AbstractContextManager[None]:
        return handling(SIGNALS, self._handle)

    def _handle(self, number: int, _frame: object) -> None:
        if not self.signal_number:
            self.signal_number, self._asked_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._asked_at > 1:  # a launcher may echo one
            raise KeyboardInterrupt
