"""A run's folder. One process holds it at a time, and a kill at any moment leaves it usable."""

import itertools
import json
import math
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from teamdetr.console import log
from teamdetr.errors import FileInUseError, InputError, TeamDetrError
from teamdetr.files import move_over, read_text, write_text, writing
from teamdetr.stored import WEIGHTS_FILE
from teamdetr.yaml_files import format_yaml

_RESULTS = ("config.yaml", "model", "checkpoint", "metrics.jsonl", "arrays")


def read_history(run: Path) -> list[dict[str, Any]]:
    """The lines of a run's metrics.jsonl; none if it has not validated yet."""
    path = RunFolder(run).metrics
    lines = read_text(path).split("\n") if path.exists() else []
    try:
        return [json.loads(line) for line in lines if line.strip()]
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: a line is not valid JSON ({error.msg}).") from error


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.request = path / ".request.yaml"  # what the user asked for, until config.yaml can be written
        self.model = path / "model"
        self.checkpoint = path / "checkpoint"
        self.metrics = path / "metrics.jsonl"
        self._lock = path / ".lock"
        self._warnings: set[str] = set()

    @classmethod
    def new(cls, parent: Path = Path("runs")) -> "RunFolder":
        """An empty folder named by the time, which no other run has."""
        name = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
        with writing(parent, InputError):
            parent.mkdir(exist_ok=True)
            for number in itertools.count(1):
                path = parent / (name if number == 1 else f"{name}_{number}")
                with suppress(FileExistsError):
                    path.mkdir()
                    break
        return cls(path)

    def settings_file(self) -> Path:
        """What a run that is resumed takes its settings from."""
        for path in (self.config, self.request):
            if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
                return path
        what = "holds no config.yaml" if os.path.exists(self.path) else "does not exist"  # noqa: PTH110
        raise InputError(f"{self.path}: {what}, so there is no run to resume. Name the folder of a run.")

    def holds_run(self, task_files: Sequence[str] = ()) -> bool:
        return any((self.path / name).exists() for name in (*_RESULTS, *task_files))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system releases the lock when its process ends, however that happens."""
        lock = FileLock(self._lock, blocking=False)
        with writing(self.path, InputError):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout as error:
                raise InputError(
                    f"{self.path}: another run is writing to this folder. Wait, or choose another --out."
                ) from error
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def announced(self, overrides: dict[str, Any]) -> Iterator[None]:
        """Note a new run's request in an unused folder now, so that it survives a kill during the imports."""
        existing = self.existing_folders()
        with suppress(OSError, TeamDetrError):  # taking the folder will say what is wrong with it
            if self.path not in existing or not any(self.path.iterdir()):
                self.write_request(overrides)
        try:
            yield
        except BaseException:
            self._remove_empty_folders(existing)
            raise

    def existing_folders(self) -> set[Path]:
        """Of this one and those above it."""
        return set(filter(os.path.exists, (self.path, *self.path.parents)))

    def write_request(self, overrides: dict[str, Any]) -> None:
        text = format_yaml(overrides)
        if not (self.request.exists() and read_text(self.request) == text):  # it may have been announced
            write_text(self.request, text)

    def write_config(self, settings: dict[str, Any], comment: str) -> None:
        with self._unless_in_use(may_skip=self.config.exists()):
            write_text(self.config, f"# {comment}\n{format_yaml(settings)}")
        self.request.unlink(missing_ok=True)

    def discard(self, existing: set[Path], task_files: Sequence[str]) -> None:
        """Undo a new run that has saved nothing. The ``existing`` folders were there before it."""
        with suppress(OSError):
            for path in (self.config, self.request, self._lock, *(self.path / name for name in task_files)):
                path.unlink(missing_ok=True)
        self._remove_empty_folders(existing)

    def _remove_empty_folders(self, existing: set[Path]) -> None:
        with suppress(OSError):
            for folder in itertools.takewhile(lambda f: f not in existing, (self.path, *self.path.parents)):
                folder.rmdir()

    def stage_model(self, step: int, write: Callable[[Path], None]) -> None:
        """Write a model beside its place. ``publish`` moves it in, once a checkpoint vouches for it."""
        staged = self._staged(step)
        with writing(self.model):
            staged.mkdir(exist_ok=True)
            try:
                write(staged)
            except BaseException:
                shutil.rmtree(staged, ignore_errors=True)
                raise

    def publish(self, history: list[dict[str, Any]], best_step: int | None, is_final: bool = False) -> None:
        """Make the model, the metrics and the arrays agree with the latest checkpoint.

        A file that another program holds open waits for the next call. Only the final model cannot.
        """
        with self._unless_in_use():
            if history or self.metrics.exists():
                write_text(self.metrics, "".join(json.dumps(line) + "\n" for line in history))
        with writing(self.path), self._unless_in_use(may_skip=not is_final):
            if best_step is not None and (staged := self._staged(best_step)).exists():
                # File by file: between two renames of whole folders there would be no model at all.
                if not self.model.exists():
                    move_over(staged, self.model)
                for path in sorted(staged.glob("*"), key=lambda path: path.name != WEIGHTS_FILE):
                    move_over(path, self.model / path.name)  # the weights first: if they are held, all waits
            for leftover in self.path.glob(".model-*"):
                shutil.rmtree(leftover, ignore_errors=True)
            listed = {self.path / line["arrays"] for line in history if "arrays" in line}
            for unlisted in set(self.path.glob("arrays/step-*.safetensors")) - listed:
                unlisted.unlink()

    @contextmanager
    def _unless_in_use(self, may_skip: bool = True) -> Iterator[None]:
        try:
            yield
        except FileInUseError as error:
            if not may_skip:
                raise
            if str(error) not in self._warnings:
                self._warnings.add(str(error))
                log.warning(f"{error} The run goes on; a later validation or --resume brings it up to date.")

    def _staged(self, step: int) -> Path:
        return self.path / f".model-{step}"


def plain_json(value: Any) -> Any:
    """``value`` in Python's own types, with null for numbers that JSON does not have."""
    if isinstance(value, dict):
        return {str(key): plain_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_json(item) for item in value]
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers and arrays
        return plain_json(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value
