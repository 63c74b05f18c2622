"""The one way to write a folder of results: a lock, staging, and a last step that a kill cannot split.

A new folder is staged beside its place and renamed. Files for a folder that exists are staged inside it.
Once they are complete, a plan of their moves is saved; whoever finds that plan later carries out the rest.
"""

import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from teamdetr.console import log
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.files import check_writable, list_folder, move_over, read_json, write_json

_WORK = ".teamdetr-partial"  # hidden, and so not data
_STAGING = "new"
_PLAN = "plan.json"
_LOCK = "lock"


class FolderBusyError(InputError):
    """Another command is writing the folder."""


@contextmanager
def publishing(folder: Path, *, add: bool = False, order: Callable[[Path], Any] = str) -> Iterator[Path]:
    """Yield an empty folder to write in. When the block ends without error, all of it appears in ``folder``.

    Args:
        folder: A new or empty folder. No other command can write it during the block.
        add: The folder may hold files. Those of the same name are replaced, and none is deleted.
        order: A sort key for relative paths. If the folder exists, the files are moved in this order.
    """
    check_writable(folder, is_folder=True)
    with _explaining(folder), _working(folder) as work:
        if not add:
            check_empty(folder)
        staging = work / _STAGING
        staging.mkdir()
        yield staging
        place = folder.resolve()
        if work.parent == place:
            _commit(work, order)
        elif place.exists():
            raise InputError(f"{folder}: was made by another program meanwhile. Choose another.")
        else:
            move_over(staging, place)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make ``folder`` and keep other commands out of it, for work whose files must appear as it goes on."""
    check_writable(folder, is_folder=True)
    with _working(folder, make=True):
        yield


def finish_publishing(folder: Path) -> None:
    """Call before reading a folder: it completes, or waits for, moves into it that have begun."""
    while os.path.exists(folder / _WORK / _PLAN):  # noqa: PTH110 (never raises)
        with suppress(FolderBusyError), _explaining(folder), _working(folder, seconds=0.2):
            return


def check_empty(folder: Path) -> None:
    """Refuse a folder that holds anything but hidden files."""
    if os.path.exists(folder) and (not folder.is_dir() or any(list_folder(folder))):  # noqa: PTH110
        raise InputError(f"{folder}: already exists and is not an empty folder. Choose another.")


@contextmanager
def _working(folder: Path, *, make: bool = False, seconds: float = 0) -> Iterator[Path]:
    """A locked work folder: inside ``folder`` if that exists, or else beside it."""
    place = folder.resolve()
    beside = place.parent / f".{place.name[:40]}-{zlib.crc32(os.fsencode(place.name)):x}{_WORK}"
    try:
        with ExitStack() as locks:
            if not place.exists() or beside.exists():
                work = locks.enter_context(_holding(beside, seconds))
            if make:
                place.mkdir(exist_ok=True)
            if place.exists():
                locks.close()  # a folder that exists is guarded from the inside
                work = locks.enter_context(_holding(place / _WORK, seconds))
            yield work
    except Timeout as error:
        if Path(error.lock_file).parent not in (beside, place / _WORK):
            raise
        raise FolderBusyError(
            f"{folder}: another command is writing into it. Wait for that one, or name another folder."
        ) from error


@contextmanager
def _explaining(folder: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # of standard output, and no fault of the folder
        raise
    except OSError as error:
        raise TeamDetrError(f"{folder}: cannot be written ({error}).") from error


@contextmanager
def _holding(work: Path, seconds: float) -> Iterator[Path]:
    """What a killed command left is completed if it has a plan, and thrown away if not."""
    made = [folder for folder in work.parents if not folder.exists()]
    work.mkdir(parents=True, exist_ok=True)
    lock = FileLock(work / _LOCK, timeout=seconds, thread_local=False)
    with ExitStack() as afterwards:
        lock.acquire()
        afterwards.callback(_release, lock, [work, *made])
        afterwards.callback(_clear, work)
        _carry_out(work)
        _clear(work)
        yield work


def _release(lock: BaseFileLock, folders: list[Path]) -> None:
    """Remove the lock's file too, and the folders if they are empty."""
    file = Path(lock.lock_file)
    with suppress(OSError):  # while it is held, so that no one locks a file that is about to go
        file.unlink()
    lock.release()
    with suppress(OSError):
        if os.name == "nt":  # which deletes only what is not open
            file.unlink(missing_ok=True)
        for folder in folders:
            folder.rmdir()


def _clear(work: Path) -> None:
    if not (work / _PLAN).exists():
        shutil.rmtree(work / _STAGING, ignore_errors=True)
        (work / f".{_PLAN}.partial").unlink(missing_ok=True)


def _commit(work: Path, order: Callable[[Path], Any]) -> None:
    """The plan lists each staged file, with the state of the file that it is to replace."""
    names = sorted(_staged(work), key=lambda name: order(Path(name)))
    write_json(work / _PLAN, {name: _state(work.parent / name) for name in names}, indent=None)
    try:
        _carry_out(work)
    except KeyboardInterrupt:
        _carry_out(work)
        raise


def _carry_out(work: Path) -> None:
    """Make the moves that remain, unless one would overwrite what has been edited since they were planned."""
    if not (work / _PLAN).exists():
        return
    folder = work.parent
    plan = read_json(work / _PLAN)
    staged = set(_staged(work))
    moves = {name: state for name, state in plan.items() if name in staged} if isinstance(plan, dict) else {}
    if edited := [name for name, state in moves.items() if _state(folder / name) != state]:
        log.warning(
            f"{folder}: a command was killed while adding to it, and {edited[0]} has changed since. That "
            "change is kept. Run the command again to add the rest."
        )
        moves = {}
    for name in moves:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        move_over(work / _STAGING / name, folder / name)
    (work / _PLAN).unlink()


def _staged(work: Path) -> list[str]:
    """The files, and the folders that have none."""
    staging = work / _STAGING
    names = []
    for parent, folders, files in os.walk(staging):
        below = Path(parent).relative_to(staging)
        names += [(below / file).as_posix() for file in files]
        if not (folders or files or (work.parent / below).exists()):
            names.append(below.as_posix())
    return names


def _state(path: Path) -> list[int] | None:
    if not path.exists():
        return None
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]
