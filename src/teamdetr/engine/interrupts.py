"""Ctrl-C and SIGTERM ask the loop to save and stop after its step. A second Ctrl-C does not wait."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from teamdetr.errors import TeamDetrError

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(TeamDetrError):
    """The run was asked to stop, and did."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


@dataclass
class StopRequest:
    signal_number: int = 0  # 0 until someone asks
    _asked_at: float = 0.0

    @contextmanager
    def listening(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():  # only that one may handle signals
            yield
            return
        previous = {number: signal.signal(number, self._handle) for number in SIGNALS}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, _frame: object) -> None:
        if not self.signal_number:
            self.signal_number, self._asked_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._asked_at > 1:  # a launcher may echo one
            raise KeyboardInterrupt
