"""Tables as programs and spreadsheets save them."""

import csv
import io
import re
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
    """Those that are not empty. The separator is the one that gives most rows the most cells."""
    opening = text[: 2**16]
    separator = max(",;\t|", key=lambda separator: _usual_width(opening, separator))
    if _usual_width(opening, separator) < 2:
        separator = " "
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
    """Each cell's value. Among whole numbers, 1,234 and 1.234 are above a thousand."""
    plain = {cell: re.sub(r"[\s'’]|px$", "", cell).replace("−", "-") for cell in cells}
    marks = [text for text in plain.values() if re.search("[.,]", text)]
    are_thousands = all(re.fullmatch(r"[1-9]\d?[.,]\d{3}", text) for text in marks) and any(
        text.isdecimal() and len(text) > 1 for text in plain.values()
    )
    grouping = "[.,]" if are_thousands else r"[.,](?=\d{3}[.,])"
    return {cell: to_number(re.sub(grouping, "", text)) for cell, text in plain.items()}


def _usual_width(text: str, separator: str) -> int:
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        widths.update(len(cells) for cells in islice(reader, OPENING_ROWS))
    return max(widths, key=lambda width: (width > 1, widths[width], width), default=0)
