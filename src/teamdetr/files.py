"""Reading text as editors save it, and writing so that a crash never leaves half a file."""

import codecs
import hashlib
import io
import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from teamdetr.errors import FileInUseError, InputError, TeamDetrError

PathLike = str | os.PathLike[str]
MAX_FILES = 5_000_000  # under a folder that is searched
# What operating systems and network drives put among users' files, in lower case. Some hold deleted images.
_OF_THE_SYSTEM = {
    "__macosx",
    "icon\r",
    "$recycle.bin",
    "system volume information",
    "desktop.ini",
    "thumbs.db",
    "lost+found",
    "@eadir",
    "#recycle",
}
_RETRY_SECONDS = (0.01, 0.05, 0.15, 0.3, 0.5)


def decode_text(data: bytes) -> str:
    """UTF-8, or UTF-16 if a byte-order mark says so. Raises ``UnicodeDecodeError``."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """The system's refusal becomes an error for the user, which names ``path``."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error


@contextmanager
def writing(path: Path, failure: type[TeamDetrError] = TeamDetrError) -> Iterator[None]:
    """As ``reading``."""
    try:
        yield
    except OSError as error:
        reason = "a file has that name" if isinstance(error, FileExistsError) else error.strerror or error
        raise failure(f"{path}: cannot be written ({reason}).") from error


def read_text(path: Path, max_bytes: int | None = None) -> str:
    """The text of a file; an ``InputError`` that names it if it is unreadable or too large."""
    try:
        with reading(path):
            if max_bytes is not None and (size := path.stat().st_size) > max_bytes:
                raise InputError(f"{path}: the file has {size:,} bytes; the limit is {max_bytes:,}.")
            return decode_text(path.read_bytes())
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error


def file_digest(source: Path | bytes) -> str:
    """Of a file's bytes. It identifies an image or a model wherever that is moved."""
    digest = hashlib.sha256()
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()[:32]


def read_json(path: Path, max_bytes: int | None = None) -> Any:
    text = read_text(path, max_bytes)
    if not text or text.isspace():
        raise InputError(f"{path}: is empty, where JSON was expected. Export or copy it again.")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: is not valid JSON ({error.msg}).") from error
    except ValueError as error:  # a number with thousands of digits
        raise InputError(f"{path}: is not usable JSON ({error}).") from error
    except RecursionError as error:
        raise InputError(f"{path}: the JSON is nested too deeply.") from error


def move_over(source: Path, path: Path) -> None:
    """Rename ``source`` to ``path``. On Windows, a viewer or a virus scanner may hold either for a moment."""
    for pause in _RETRY_SECONDS:
        with suppress(PermissionError):
            source.replace(path)
            return
        time.sleep(pause)
    raise FileInUseError(f"{path}: cannot be replaced. If another program has it open, close it there.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path beside ``path`` to write to. It replaces ``path`` once the block ends without error."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            move_over(partial, path)
        finally:
            partial.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8", errors="backslashreplace"))


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False) + "\n")


def unused(path: Path) -> Path:
    """``path``, or if something is there already, the first free one of name-2, name-3, ..."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(free for free in numbered if not os.path.lexists(free)) if os.path.lexists(path) else path


def check_writable(path: Path, *, is_folder: bool = False) -> None:
    """Refuse a place where this file or folder could not be written, before the work. It leaves no trace."""
    try:
        nearest = next((place for place in (path, *path.absolute().parents) if _exists(place)), path)
        if nearest == path and path.is_dir() != is_folder:
            raise OSError(0, f"a {'file' if is_folder else 'folder'} has that name")
        # Tried for real: permissions tell nothing of a full disk, a read-only share or what root may do.
        folder = path.parent if nearest == path and not is_folder else nearest
        probe = folder / f".{uuid.uuid4().hex}"  # not tempfile: on Windows it retries a refusal without end
        try:
            probe.write_bytes(b"0")
        finally:
            probe.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). Choose another place.") from error


def _exists(path: Path) -> bool:
    """Raises if it never could: its name is too long, say, or a file stands above it."""
    try:
        path.lstat()
    except FileNotFoundError:
        return False
    return True


def new_folder(asked: Path | None, default: Path) -> Path:
    """The folder that the user named, which must be new or empty, or else an unused one like ``default``."""
    folder = asked or unused(default)
    if os.path.exists(folder) and (not folder.is_dir() or any(folder.iterdir())):  # noqa: PTH110 (never raises)
        raise InputError(f"{folder}: is in use, and nothing is overwritten. Name a new or empty folder.")
    check_writable(folder, is_folder=True)
    return folder


def list_folder(folder: Path) -> tuple[list[Path], list[Path]]:
    """The files and the subfolders of a folder, sorted. Hidden files and the system's are not data."""
    with reading(folder), os.scandir(folder) as found:
        entries = [e for e in found if not (e.name.startswith(".") or e.name.lower() in _OF_THE_SYSTEM)]
    files, folders = [], []
    for entry in sorted(entries, key=lambda entry: entry.name):
        try:
            if entry.is_file():
                files.append(folder / entry.name)
            elif entry.is_dir():
                folders.append(folder / entry.name)
        except OSError:  # a link that leads to itself is as absent as one that leads nowhere
            continue
    return files, folders


def walk(root: Path) -> list[Path]:
    """Every file under a folder. Links to folders are followed, unless they lead back up."""
    found: list[Path] = []
    pending: list[tuple[Path, tuple[Path, ...]]] = [(root, ())]
    visited = 0
    while pending:
        folder, ancestors = pending.pop()
        real = folder.resolve()
        if any(ancestor.is_relative_to(real) for ancestor in ancestors):
            continue
        files, folders = list_folder(folder)
        found += files
        pending += [(child, (*ancestors, real)) for child in reversed(folders)]
        visited += 1
        if len(found) + visited > MAX_FILES:
            raise InputError(f"{root}: holds more than {MAX_FILES:,} files. Pass the dataset's own folder.")
    return found
