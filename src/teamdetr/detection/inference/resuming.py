"""What an unfinished ``predict`` has done, so that the same command carries on after Ctrl-C or a crash.

The journal is a hidden file beside the results, with a JSON object on each line. It only grows, and it goes
when the job ends. A line may have these keys:

    making  a picture or video that is about to be written
    record  a record that the tables are about to get
    tables  the length and checksum that each table has now
    done    the file that the lines since the last ``done`` belong to, as an ``Entry``; null if it failed
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from teamdetr import files
from teamdetr.console import log
from teamdetr.detection.inference.tables import Table, append, begins_as
from teamdetr.publishing import FolderBusyError

_MOMENT = 3  # seconds; a memory card keeps times to two
_HASHED_BYTES = 32 * 2**20  # the start of a video tells it from others of its size


class Entry(NamedTuple):
    """A file that is done."""

    file: str
    size: int
    modified: int
    digest: str
    time: str | None  # when it was taken
    start: int = 0  # where its lines begin in the journal


class Journal:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.done: dict[Path, Entry] = {}  # by where each file is now
        self.gone: list[Entry] = []  # done, and no longer among the sources
        self.made: set[str] = set()  # the pictures and videos, which may lie among the sources
        self.has_results = False
        self._tables: Sequence[Table] = ()
        self._lengths: dict[str, list[int]] = {}
        self._unfinished: list[str] = []
        self._whole_bytes = 0
        self._has_begun = False

    def read(self, paths: Iterable[Path]) -> None:
        """Find what is done of these files. A journal of other files counts as none.

        A file is known by its content wherever it is moved: two memory cards have the same names.
        """
        if not self.file.is_file():
            return
        entries = self._parse()
        changed = 0
        unknown = []
        for path in paths:
            entry = entries.get(str(path))
            if entry and (entry.size, entry.modified) == _stamp(path):
                self.done[path] = entries.pop(entry.file)
            elif str(path) not in self.made:
                unknown.append(path)
        by_content = defaultdict(list)
        for entry in reversed(entries.values()):
            by_content[entry.size, entry.digest].append(entry)
        sizes = {size for size, _ in by_content}
        for path in unknown:
            if (size := _stamp(path)[0]) in sizes and (same := by_content[size, _digest(path)]):
                self.done[path] = entries.pop(same.pop().file)
        for path in unknown:
            changed += path not in self.done and entries.pop(str(path), None) is not None
        self.gone = list(entries.values())
        if changed > len(self.done) or (self.gone and not self.done):
            vars(self).update(vars(Journal(self.file)))
        else:
            self.has_results = True

    def clear_away(self) -> None:
        """Remove the half-done file's pictures, and the tables, which are written again from the records."""
        for file in map(Path, self._unfinished):
            file.unlink(missing_ok=True)
            file.with_name(f".{file.name}.partial").unlink(missing_ok=True)
        stopped = self.file.stat().st_mtime if self._lengths else 0
        for name, (length, checksum) in self._lengths.items():
            table = Path(name)
            # Any file begins as an empty table does. The job's own is as old as its last note.
            if begins_as(table, length, checksum) and (length or table.stat().st_mtime < stopped + _MOMENT):
                table.unlink()
            elif table.exists():
                kept = files.unused(table.with_stem(f"{table.stem}-changed"))
                log.warning(f"{table}: has changed since the job stopped. It is kept as {kept.name}.")
                files.move_over(table, kept)

    def begin(self, tables: Sequence[Table]) -> None:
        self._tables = tables
        self._has_begun = True
        if self.file.exists():
            os.truncate(self.file, self._whole_bytes)
        self.end(None)

    def close(self, is_finished: bool) -> None:
        if self._has_begun and (is_finished or not self.has_results):
            self.file.unlink(missing_ok=True)
        elif self._has_begun:
            log.info("What is done has been saved, and the same command carries on from there.")

    def making(self, file: Path) -> None:
        self._write({"making": str(file)})

    def note(self, record: dict[str, Any]) -> None:
        self.has_results = True
        self._write({"record": record, "tables": self._table_lengths()})

    def end(self, path: Path | None, time: str | None = None) -> None:
        """``path`` is done. With None, what was noted since the last end is not to be used again."""
        entry = path and [str(path), *_stamp(path), _digest(path), time]
        self._write({"done": entry, "tables": self._table_lengths()})

    def records(self, entry: Entry) -> Iterator[dict[str, Any]]:
        with self.file.open("rb") as file:
            file.seek(entry.start)
            for line in map(json.loads, file):
                if "done" in line:
                    return
                if "record" in line:
                    yield line["record"]

    def _parse(self) -> dict[str, Entry]:
        entries = {}
        start = 0
        making = []
        with self.file.open("rb") as file:
            for text in file:
                try:
                    line = json.loads(text if text.endswith(b"\n") else "")
                except ValueError:  # cut short by a crash
                    break
                self._whole_bytes += len(text)
                self._lengths = line.get("tables", self._lengths)
                if "making" in line:
                    making.append(line["making"])
                if "done" not in line:
                    continue
                if line["done"]:
                    entry = Entry(*line["done"])._replace(start=start)
                    entries[entry.file] = entry
                    self.made.update(making)
                else:
                    self._unfinished += making
                start = self._whole_bytes
                making = []
        self._unfinished = [file for file in (*self._unfinished, *making) if file not in self.made]
        self.made.update(self._unfinished)
        return entries

    def _table_lengths(self) -> dict[str, list[int]]:
        return {str(table.file): [table.length, table.checksum] for table in self._tables}

    def _write(self, line: dict[str, Any]) -> None:
        append(self.file, json.dumps(line, separators=(",", ":")) + "\n")


def journal_file(folder: Path, settings: object) -> Path:
    """Each command has a journal of its own, so that none takes another's results."""
    key = hashlib.sha256(ascii(settings).encode()).hexdigest()[:16]
    return folder / f".teamdetr-predict-{key}.jsonl"


@contextmanager
def holding(lock_file: Path, what: Path) -> Iterator[None]:
    """Keep other commands from writing ``what``. Folders that are made for the lock go again if empty."""
    made = [folder for folder in lock_file.parents if not folder.exists()]
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_file, timeout=0, thread_local=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise FolderBusyError(
            f"{what}: another command is writing there. Wait, or name another place."
        ) from error
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            lock_file.unlink(missing_ok=True)
            for folder in made:
                folder.rmdir()


def _stamp(path: Path) -> tuple[int, int]:
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return -1, 0


def _digest(path: Path) -> str:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.sha256(file.read(min(_stamp(path)[0], _HASHED_BYTES))).hexdigest()[:16]
    return ""
