"""Text files that grow by whole lines, and CSV that is safe to open in a spreadsheet."""

import csv
import io
import os
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from teamdetr import files
from teamdetr.errors import InputError

# Where a cell would be read as a formula. Some spreadsheets also begin a cell after a semicolon or a tab.
_FORMULA = re.compile(r"^(?=[\t\r])|(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[=+\-@＝＋－＠])")


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """None is an empty cell. Text that would run as a formula gets an apostrophe in front."""
    text = io.StringIO()
    for row in rows:
        cells = (
            _FORMULA.sub("'", cell.replace("\0", " ")) if isinstance(cell, str) else cell for cell in row
        )
        csv.writer(text).writerow(cells)
    return text.getvalue()


class TableTakenError(InputError):
    def __init__(self, file: Path) -> None:
        super().__init__(f"{file}: is there already, and nothing is overwritten. Name a new file.")


class Table:
    """A new file of lines. It is made, with its header, when the first are added."""

    def __init__(self, file: Path, header: str = "") -> None:
        if os.path.lexists(file):
            raise TableTakenError(file)
        files.check_writable(file)
        self.file = file
        self.length = 0  # in bytes
        self.checksum = 0
        self._header: str | None = header
        self._held: BinaryIO | None = None

    def add(self, lines: str) -> None:
        if self._header is not None or lines:
            data = append(self.file, (self._header or "") + lines, is_new=self._header is not None)
            if self._header is not None:
                # On Windows, a spreadsheet locks a file that nobody is writing, which would end the job.
                self._held = self.file.open("ab")
            self._header = None
            self.length += len(data)
            self.checksum = zlib.crc32(data, self.checksum)

    def close(self) -> None:
        if self._held:
            self._held.close()


def begins_as(file: Path, length: int, checksum: int) -> bool:
    """Whether a file begins with what a ``Table`` had written when it had this length and checksum."""
    if not file.is_file():
        return False
    found = 0
    with file.open("rb") as opened:
        while length and (block := opened.read(min(length, 2**20))):
            found = zlib.crc32(block, found)
            length -= len(block)
    return (length, found) == (0, checksum)


def append(path: Path, lines: str, is_new: bool = False) -> bytes:
    """All of the lines are added or, on a full disk, none. Returns them as they were written."""
    data = lines.encode(errors="backslashreplace")
    rest = memoryview(data)
    with files.writing(path):
        if is_new:
            path.parent.mkdir(parents=True, exist_ok=True)
        try:
            file = path.open("xb" if is_new else "ab", buffering=0)
        except FileExistsError as error:  # another command has made it meanwhile
            raise TableTakenError(path) from error
        with file:
            length = file.seek(0, os.SEEK_END)
            try:
                while rest:
                    rest = rest[file.write(rest) :]
            except BaseException:
                file.truncate(length)
                raise
    return data
