"""The cache folder, and what is unpacked into it. All of it can be made again."""

import bz2
import copy
import errno
import hashlib
import os
import re
import shutil
import sys
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from teamdetr.console import log
from teamdetr.detection.data.paths import absolute
from teamdetr.errors import FileInUseError, InputError, TeamDetrError
from teamdetr.files import list_folder, move_over
from teamdetr.progress import track

MAX_ARCHIVE_FILES = 1_000_000
MAX_ARCHIVE_BYTES = 100 * 2**30  # unpacked
MAX_EXPANSION = 100  # times the archive's own size, beyond the first 256 MiB

_ENCRYPTED, _NAMED_IN_UTF8 = 0x1, 0x800  # flags of a zip file's member
_DEFLATE64 = 9  # a compression method, which Windows uses above 2 GB
_FAULTS_OF_THE_DISK = (errno.ENOSPC, errno.EACCES, errno.EROFS, errno.EIO)
_DAY = 24 * 3600
_KEPT_BYTES = 10 * 2**30  # of each kind
_KEPT_DAYS = 30
_SAFE_DAYS = 3  # a run may still be reading what it asked for so lately


def cache_folder() -> Path:
    if chosen := os.environ.get("TEAMDETR_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "teamdetr"


def prune(folder: Path) -> None:
    """Remove the subfolders that have long been unused, and the least recently used ones beyond a size."""
    total = 0
    with suppress(OSError):
        for entry in sorted(list_folder(folder)[1], key=lambda entry: -entry.stat().st_mtime):
            days = (time.time() - entry.stat().st_mtime) / _DAY
            total += sum(file.stat().st_size for file in entry.rglob("*") if file.is_file())
            if days > _KEPT_DAYS or (days > _SAFE_DAYS and total > _KEPT_BYTES):
                shutil.rmtree(entry)


def unpacked(archive: Path) -> Path:
    """The folder in the cache that holds a zip file's contents. They are unpacked once."""
    status = archive.stat()
    stamp = f"{archive.resolve()} {status.st_size} {status.st_mtime_ns}".encode(errors="replace")
    home = absolute(cache_folder() / "archives")
    folder = home / hashlib.sha256(stamp).hexdigest()[:16]
    try:
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / ".lock"):
            if not folder.is_dir():
                prune(home)
                _unpack(archive, folder)
            os.utime(folder)
    except OSError as error:
        raise TeamDetrError(
            f"{archive}: cannot be unpacked in {home} ({error.strerror}). Unpack it yourself, or set "
            "TEAMDETR_CACHE to another folder."
        ) from error
    files, folders = list_folder(folder)
    return folders[0] if len(folders) == 1 and not files else folder


def _unpack(archive: Path, folder: Path) -> None:
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        with zipfile.ZipFile(archive) as opened:
            members = _members(opened, archive.stat().st_size, shutil.disk_usage(folder.parent).free)
            log.info(f"Unpacking {archive} in {folder}")
            partial.mkdir()
            written = set()
            for member, parts in track(members, "Unpacking"):
                path = partial.joinpath(*parts)
                (path if member.is_dir() else path.parent).mkdir(parents=True, exist_ok=True)
                if member.is_dir():
                    continue
                if path.exists() and tuple(parts) not in written:  # on macOS and Windows
                    raise InputError(
                        f"{member.filename} would replace another file, since this disk ignores letter case."
                    )
                written.add(tuple(parts))
                _extract(opened, member, path)
        move_over(partial, folder)
    except FileInUseError:
        raise
    except InputError as error:
        raise InputError(f"{archive}: {error} If you trust it, unpack it yourself.") from error
    except NotImplementedError as error:
        raise InputError(f"{archive}: is packed in a way that cannot be read. Unpack it yourself.") from error
    except Exception as error:  # zipfile and its decompressors raise errors of many kinds on damaged files
        if isinstance(error, OSError) and error.errno in _FAULTS_OF_THE_DISK:
            raise
        raise InputError(f"{archive}: is not a whole zip file ({error}). Download it again.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _extract(opened: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> None:
    """It stops as soon as a member holds more than it declares, since the limits are checked on that."""
    size = checksum = 0
    with path.open("wb") as target:
        for chunk in _chunks(opened, member):
            size += len(chunk)
            if size > member.file_size:
                break
            checksum = zlib.crc32(chunk, checksum)
            target.write(chunk)
    if (size, checksum) != (member.file_size, member.CRC):
        raise zipfile.BadZipFile(f"{member.filename} is not what it declares")


def _chunks(opened: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """Each of some tens of megabytes at most. By itself, zipfile bounds only what Deflate gives."""
    method = member.compress_type
    if method not in (zipfile.ZIP_BZIP2, _DEFLATE64):
        step = 2**12 if method == zipfile.ZIP_LZMA else 2**20
        with opened.open(member) as source:
            yield from iter(lambda: source.read(step), b"")
        return
    packed = copy.copy(member)  # as if it were stored
    packed.compress_type = zipfile.ZIP_STORED
    packed.file_size = member.compress_size
    del packed.CRC
    with opened.open(packed) as source:
        if method == _DEFLATE64:
            from inflate64 import Inflater

            yield from map(Inflater().inflate, iter(lambda: source.read(2**10), b""))
        else:
            with bz2.open(source) as stream:
                yield from iter(lambda: stream.read(2**20), b"")


def _members(opened: zipfile.ZipFile, size: int, room: int) -> list[tuple[zipfile.ZipInfo, list[str]]]:
    """Each with the parts of its path."""
    members = opened.infolist()
    if len(members) > MAX_ARCHIVE_FILES:
        raise InputError(f"holds {len(members):,} files; the limit is {MAX_ARCHIVE_FILES:,}.")
    total, most = sum(m.file_size for m in members), min(MAX_ARCHIVE_BYTES, 2**28 + MAX_EXPANSION * size)
    if total > min(most, room):
        cause = f"the limit for its size is {most:,}" if total > most else f"the cache has room for {room:,}"
        raise InputError(f"unpacks to {total:,} bytes; {cause}.")
    placed = []
    for member in members:
        if member.flag_bits & _ENCRYPTED:
            raise InputError("is protected by a password.")
        if not member.flag_bits & _NAMED_IN_UTF8:  # macOS and Linux write UTF-8 without saying so
            with suppress(UnicodeError):
                member.filename = member.filename.encode("cp437").decode()
        member.filename = member.filename.replace("\\", "/")
        parts = [part for part in member.filename.split("/") if part]
        if ".." in parts or any(Path(part).drive for part in parts):
            raise InputError(f"has a path that leads outside its folder: {member.filename}.")
        if sys.platform == "win32" and re.search('[<>:"|?*]', member.filename):  # a colon would hide the file
            raise InputError(f"has a name that Windows does not allow: {member.filename}.")
        placed.append((member, parts))
    return placed
