"""The files that name the classes which a table or a mask gives only by number or colour."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from teamdetr.detection.data.annotations import MAX_LABEL_BYTES, class_name, to_number
from teamdetr.detection.data.formats.yolo.config import NAMES_FILES
from teamdetr.detection.data.paths import Tree, shared_depth
from teamdetr.files import read_text

_NAMES = (*NAMES_FILES, "labelmap.txt", "label_colors.txt", "classes.csv", "_classes.csv", "class_dict.csv")


class ClassList(NamedTuple):
    file: Path
    by_number: dict[int, str]  # in the file's order
    by_colour: dict[int, str]  # 0xRRGGBB
    is_numbered: bool  # by the file; otherwise the numbers are the positions, from 0

    def name_of(self, value: int, colour: int) -> str | None:
        """Of a mask's pixel. Where the list has no colours, those of the VOC challenge are assumed."""
        by_default_colour = (name for number, name in self.by_number.items() if _voc_colour(number) == colour)
        return self.by_colour.get(colour) or self.by_number.get(value) or next(by_default_colour, None)


def _voc_colour(number: int) -> int:
    """The number's bits are dealt to red, green and blue in turn, from their highest bits down."""
    return sum((number >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(9))


def find_class_list(tree: Tree, near: Path) -> ClassList | None:
    files = [file for file in tree.with_suffix(*_NAMES) if file.name.lower() in _NAMES]
    file = max(files, key=lambda file: (shared_depth(file.parts, near.parts), -len(file.parts)), default=None)
    if file is None:
        return None
    lines = read_text(file, MAX_LABEL_BYTES).splitlines()
    rows = list(_rows(lines))
    if any(numbers for _, numbers in rows):
        rows = [row for row in rows if row[1]]  # the others are headings
    is_numbered = any(len(numbers) in (1, 4) for _, numbers in rows)
    by_number = {numbers[0] if is_numbered else place: name for place, (name, numbers) in enumerate(rows)}
    colours = ((name, numbers[-3:]) for name, numbers in rows if len(numbers) >= 3)
    by_colour = {red << 16 | green << 8 | blue: name for name, (red, green, blue) in colours}
    return ClassList(file, by_number, by_colour, is_numbered) if rows else None


def _rows(lines: Iterable[str]) -> Iterable[tuple[str, list[int]]]:
    """Each line's name and numbers, as in "cat", "cat,1", "1, cat" or "cat:128,0,0::"."""
    for line in lines:
        spaced = re.sub(r"^(\d+) (\d+) (\d+) ", r"\1,\2,\3,", line)
        cells = [
            cell for cell in (class_name(cell).strip('"') for cell in re.split("[,:;\t]", spaced)) if cell
        ]
        values = {cell: to_number(cell) for cell in cells}
        numbers = [int(values[cell]) for cell in cells if 0 <= values[cell] < 2**32 and values[cell] % 1 == 0]
        if cells and not line.startswith("#"):
            name = next((cell for cell in cells if math.isnan(values[cell])), cells[0])
            yield (name, numbers) if numbers and len(cells) > 1 else (class_name(line.partition("::")[0]), [])
