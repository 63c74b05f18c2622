"""A report's folder. An earlier report is replaced; nothing else is."""

import os
from pathlib import Path
from typing import Any

from teamdetr import files
from teamdetr.errors import InputError

PAGE, NUMBERS, FIGURES = "index.html", "numbers.json", "figures"
_FORMAT, _FORMAT_VERSION = "teamdetr report", 1


def check_folder(folder: Path) -> list[str]:
    """The figures of the report that is there, if any. Refuses a folder where other files would be lost."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be made a folder ({error.strerror}). Name another.") from error
    taken = [name for name in (PAGE, NUMBERS, FIGURES) if os.path.lexists(folder / name)]
    try:
        earlier = files.read_json(folder / NUMBERS) if NUMBERS in taken else None
    except InputError:
        earlier = None
    match earlier:
        case {"format": str(format), "figures": list(names)} if format == _FORMAT:
            return [name for name in names if isinstance(name, str)]
    if taken:
        raise InputError(f"{folder / taken[0]}: is not part of a report, so it is kept. Name another folder.")
    return []


def write_folder(folder: Path, html: str, figures: dict[str, bytes], numbers: dict[str, Any]) -> Path:
    """Returns the page. The numbers go first: they mark the folder as a report's, even if writing stops."""
    stale = set(check_folder(folder)) - set(figures)
    for path in (folder / FIGURES).glob("*"):
        if path.name in stale and path.is_file():
            path.unlink()
    header = {"format": _FORMAT, "format_version": _FORMAT_VERSION, "figures": list(figures)}
    files.write_json(folder / NUMBERS, header | numbers, indent=None)
    for name, data in figures.items():
        files.write_bytes(folder / FIGURES / name, data)
    files.write_text(folder / PAGE, html)
    return folder / PAGE
