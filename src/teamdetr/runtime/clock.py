"""The clock behind ``--minutes``. It stands still during downloads and while the machine sleeps."""

import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_HEARTBEAT_SECONDS = 0.5
_SLEEP_SECONDS = 3.0  # a longer silence, in which the process used no processor time, was a sleep

_clocks: "weakref.WeakSet[Clock]" = weakref.WeakSet()


class Clock:
    """Counts from when it is made. A command makes one before it imports anything slow."""

    def __init__(self, seconds: float = 0.0) -> None:
        self._seconds = seconds
        self._pauses = 0
        self._read_at = self._read()
        self._lock = threading.Lock()
        _clocks.add(self)
        threading.Thread(target=_beat, args=(weakref.ref(self),), daemon=True).start()

    def seconds(self) -> float:
        with self._lock:
            now = self._read()
            passed, worked = now[0] - self._read_at[0], now[1] - self._read_at[1]
            self._read_at = now
            if not self._pauses:
                self._seconds += worked if passed - worked > _SLEEP_SECONDS else passed
            return self._seconds

    @staticmethod
    def _read() -> tuple[float, float]:
        return time.monotonic(), time.process_time()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.seconds()
        self._pauses += 1
        try:
            yield
        finally:
            self.seconds()
            self._pauses -= 1


@contextmanager
def paused() -> Iterator[None]:
    """Stop every clock in this process, for a download."""
    with ExitStack() as stack:
        for clock in list(_clocks):
            stack.enter_context(clock.paused())
        yield


def _beat(reference: "weakref.ref[Clock]") -> None:
    """Read the clock often while it exists, so that a long gap between readings can only be a sleep."""
    while (clock := reference()) is not None:
        clock.seconds()
        del clock
        time.sleep(_HEARTBEAT_SECONDS)
