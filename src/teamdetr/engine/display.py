"""Showing a run: a bar on a terminal, or a line now and then in a log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from teamdetr.console import log, stderr_console
from teamdetr.engine.schedule import Schedule


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes}:{seconds:02d}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"


class Display:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._shown_at = schedule.state.seconds
        self._bar = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
            console=stderr_console(),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            disable=not (stderr_console().is_interactive and log.isEnabledFor(logging.INFO)),
        )
        self._row = self._bar.add_task("starting", total=1)
        self._bar.update(self._row, completed=schedule.state.progress)

    @contextmanager
    def showing(self) -> Iterator[None]:
        try:
            if not self._bar.disable:
                self._bar.start()
            yield
        finally:
            if not self._bar.disable:
                self._bar.stop()

    def step(self, loss: float) -> None:
        state = self._schedule.state
        if state.seconds - self._shown_at < (max(20, state.seconds / 30) if self._bar.disable else 0.25):
            return
        self._shown_at = state.seconds
        news = f"loss {loss:.3f}"
        if self._bar.disable:
            log.info(self._status(news, percent=True))
        else:
            self._bar.update(self._row, completed=state.progress, description=self._status(news))
            self._bar.refresh()

    def validating(self) -> None:
        self._bar.update(self._row, description=self._status("validating"), refresh=True)

    def validated(self, line: dict[str, Any], summary: str, is_best: bool) -> None:
        loss = "" if line["loss"] is None else f"loss {line['loss']:.3f}  "
        log.info(self._status(f"{loss}{summary}{'  (best)' if is_best else ''}", percent=True))
        self._shown_at = self._schedule.state.seconds

    def _status(self, news: str, percent: bool = False) -> str:
        schedule = self._schedule
        start = f"{schedule.state.progress:4.0%}  " if percent else ""
        left = f"  {duration(schedule.seconds_left())} left" if schedule.state.progress < 1 else ""
        return f"{start}epoch {schedule.epoch:.1f}  step {schedule.state.step}  {news}{left}"
