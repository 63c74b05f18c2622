"""Tables as programs and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from teamdetr.detection.data.annotations import MAX_COCO_BYTES, to_number
from teamdetr.errors import InputError
from teamdetr.files import read_text

Row = tuple[int, list[str]]  # its line, and its cells

OPENING_ROWS = 30  # among which the header is sought


def rows_in(text: str) -> Iterator[Row]:
    """Those that are not empty. The separator is the one that gives the most rows of one length."""
    opening = text[: 2**16]
    separator = max(",;\t|", key=lambda separator: _regularity(opening, separator))
    if separator not in opening:
        separator = max(" :", key=lambda separator: _regularity(opening, separator))
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if any(cells := [cell.strip().strip("\ufeff") for cell in cells]):
            yield reader.line_num, cells


def rows_of(file: Path) -> Iterator[Row]:
    try:
        yield from rows_in(read_text(file, MAX_COCO_BYTES))
    except csv.Error as error:
        raise InputError(f"{file}: is not a sound table ({error}). Save it again as CSV.") from error


def records_of(file: Path, key: str) -> Iterator[dict[str, str]]:
    """The rows below the header, which is known by one of its keys. Keys are in lower case."""
    keys: list[str] = []
    for _, cells in rows_of(file):
        if key in (folded := [cell.lower().lstrip("#") for cell in cells]):
            keys = folded
        elif keys and any(cells[1:]):
            yield dict.fromkeys(keys, "") | dict(zip(keys, cells, strict=False))
    if not keys:
        raise InputError(f"{file}: has no column '{key}'. Export it again.")


def numbers_in(cells: Iterable[str]) -> dict[str, float]:
    """Each cell's value. The cells together tell whether 1,234 and 1.234 are above a thousand."""
    plain = {cell: unicodedata.normalize("NFKC", cell).replace("−", "-") for cell in cells}
    plain = {cell: re.sub(r"[\s'’]|px$", "", text) for cell, text in plain.items()}
    for mark in ",.":
        marked = {text for text in plain.values() if mark in text}
        leading = r"[1-9]\d?" if len(marked) > 1 else "[1-9]"
        is_grouping = all(re.fullmatch(rf"{leading}[{mark}]\d{{3}}([.,]\d+)?", text) for text in marked)
        if is_grouping and any(to_number(text) >= 10 for text in plain.values() if mark not in text):
            plain = {cell: text.replace(mark, "") for cell, text in plain.items()}
    return {cell: to_number(text) for cell, text in plain.items()}


def _regularity(text: str, separator: str) -> tuple[int, int]:
    """How many of the first rows have the most usual number of cells, and that number."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        widths.update(len(cells) for cells in islice(reader, OPENING_ROWS))
    return max(((rows, width) for width, rows in widths.items() if width > 1), default=(0, 0))
