"""CSV that is safe to open in a spreadsheet, whatever the names in it."""

import csv
import io
import re
from collections.abc import Iterable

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
