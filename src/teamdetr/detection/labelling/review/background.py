"""Starting, watching and stopping the background process. A crash or a lack of memory there costs no edit."""

import json
import math
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from teamdetr.console import log
from teamdetr.detection.data.journal.corrections import Json
from teamdetr.detection.labelling.review.session import Review
from teamdetr.engine.folder import read_history
from teamdetr.errors import InputError
from teamdetr.files import PathLike, unused
from teamdetr.settings import collect

_WORKER = (sys.executable, "-m", "teamdetr.detection.labelling.review.worker")
_BUSY = ("starting", "training", "suggesting")


class Background:
    """One job at a time. ``assignments`` are for training, as ``teamdetr train --set`` takes them."""

    def __init__(
        self,
        review: Review,
        device: str = "auto",
        assignments: Sequence[str] = (),
        command: Sequence[str] = _WORKER,
    ) -> None:
        if assignments:  # a mistake should show now, and not at the first press of the button
            from teamdetr.detection.training.settings import DetectionSettings

            collect(DetectionSettings, None, assignments, {})
        self._review, self._command = review, command
        self._common = {"data": str(review.data.absolute()), "device": device, "set": list(assignments)}
        self._request: Json = {}
        self._state: Json = {"stage": "idle"}
        self._process: subprocess.Popen[str] | None = None
        self._watcher: threading.Thread | None = None
        self._lock = threading.Lock()
        self._stage_began = 0.0
        self.reports = 0  # rises whenever there may be new suggestions

    def train(self, minutes: float, with_labelled: bool = False) -> None:
        if not 0 < minutes < math.inf:
            raise InputError(f"Training takes more than 0 minutes; got {minutes:g}.")
        run = unused(self._review.folder / "runs" / "review")
        self._start({"minutes": minutes, "with_labelled": with_labelled, "run": str(run)})

    def suggest(self, model: PathLike) -> None:
        """Returns once the model is open, so that one that cannot be used is refused here."""
        self._start({"model": str(model)})
        while self._state["stage"] == "starting":
            time.sleep(0.05)
        if self._state["stage"] == "failed":
            raise InputError(self._state["message"])

    def status(self) -> Json:
        state, request = dict(self._state), self._request
        state["progress"] = state.get("done", 0) / max(state.get("total", 0), 1)
        if state["stage"] == "training":
            state["progress"] = min((time.monotonic() - self._stage_began) / (60 * request["minutes"]), 1)
        if history := "run" in request and read_history(Path(request["run"])):
            best = max(history, key=lambda line: line["AP"] or 0)
            state |= {"AP": best["AP"], "AP50": best["AP50"], "model": request["run"]}
        return state

    def stop(self) -> None:
        """Suggestions that were made so far stay."""
        with self._lock:
            if self._process and self._watcher:
                if self._state["stage"] in _BUSY:
                    self._state["stage"] = "stopped"
                self._process.kill()
                self._watcher.join()

    def _start(self, request: Json) -> None:
        if self._state["stage"] not in _BUSY:
            self.stop()  # the last process may still be tidying up
        with self._lock:
            if self._state["stage"] in _BUSY:
                raise InputError("A model is at work already. Wait for it, or stop it.")
            with (self._review.folder / "review.log").open("w") as errors:
                pipe = subprocess.PIPE
                # In a session of its own, it is spared the terminal's Ctrl-C and ends with the server.
                self._process = subprocess.Popen(
                    self._command,
                    stdin=pipe,
                    stdout=pipe,
                    stderr=errors,
                    encoding="utf-8",
                    errors="replace",  # a library may print in Windows' code page
                    start_new_session=True,
                )
            self._request, self._state = request, {"stage": "starting"}
            self._watcher = threading.Thread(
                target=self._watch, args=(self._process, errors.name), daemon=True
            )
            self._watcher.start()

    def _watch(self, process: "subprocess.Popen[str]", log_file: str) -> None:
        with suppress(OSError), process:
            assert process.stdin
            with process.stdin:
                json.dump(self._common | self._request, process.stdin)
            for line in process.stdout or ():
                with suppress(ValueError):  # a library's own printing, or a line that a kill cut short
                    self._hear(json.loads(line))
        if self._state["stage"] in _BUSY:
            self._hear({"stage": "failed", "message": f"The model's process ended early. See {log_file}."})

    def _hear(self, news: Json) -> None:
        if not news or self._state["stage"] not in _BUSY:
            return
        if "stage" in news:
            self._stage_began = time.monotonic()
        self._state.update(news)
        self.reports += 1
        if news.get("stage") == "suggesting" and "run" in self._request:
            log.info(f"Trained a model: {self._request['run']}")
