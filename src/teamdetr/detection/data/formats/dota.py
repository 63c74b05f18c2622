"""DOTA: a text file for each image, whose rows are four corners in pixels, a class name and a flag."""

import math
from dataclasses import replace
from pathlib import Path

from teamdetr.detection.data.annotations import (
    MAX_LABEL_BYTES,
    Annotation,
    Found,
    RawDataset,
    around_corners,
    class_name,
    corners_of,
    to_number,
)
from teamdetr.detection.data.formats.label_files import LIST_WORDS, LabelFiles, Labels
from teamdetr.detection.data.paths import Tree, opening_of
from teamdetr.errors import InputError
from teamdetr.files import read_text, write_text


def find(tree: Tree) -> Found | None:
    folders = label_folders(tree)
    files = [file for file in tree.with_suffix(".txt") if folders.get(file.parts[:-1])]
    return Found(files[0], lambda: LabelFiles(tree, files, _parse, "label file").read()) if files else None


def label_folders(tree: Tree) -> dict[tuple[str, ...], bool]:
    """The parts of each folder that has text files with rows of numbers, and whether those are DOTA's."""
    folders: dict[tuple[str, ...], bool] = {}
    for file in tree.with_suffix(".txt"):
        if file.parts[:-1] not in folders:
            rows = _rows(opening_of(file)[:4096].decode(errors="ignore"))
            if row := next((row for row in rows if len(row) > 4 and math.isfinite(to_number(row[0]))), None):
                folders[file.parts[:-1]] = _is_object(row)
    return folders


def _rows(text: str) -> list[list[str]]:
    lines = (line.strip("\ufeff \t") for line in text.splitlines())
    return [line.split() for line in lines if line and not line.startswith(("imagesource:", "gsd:"))]


def _is_object(row: list[str]) -> bool:
    if len(row) <= 8 or not math.isfinite(sum(map(to_number, row[:8]))):
        return False
    name = row[8]
    return name[0].isalnum() and name.lower() not in ("nan", "inf") and math.isnan(to_number(name))


def _parse(file: Path) -> Labels | None:
    rows = _rows(read_text(file, MAX_LABEL_BYTES))
    if rows and not any(len(row) > 8 for row in rows):
        if file.stem.lower() in ("classes", "labels", "readme", *LIST_WORDS):
            return None
        raise InputError(f"{file}: has no row of DOTA's form, 'x1 y1 x2 y2 x3 y3 x4 y4 class difficult'.")
    return Labels([_to_box(row) if len(row) > 8 else Annotation() for row in rows])


def _to_box(row: list[str]) -> Annotation:
    has_flag = len(row) > 9 and row[-1] in ("0", "1", "2")
    if not (name := class_name(" ".join(row[8 : len(row) - has_flag]))):
        return Annotation()
    return replace(around_corners(name, list(map(to_number, row[:8]))), is_crowd=has_flag and row[-1] != "0")


def write(raw: RawDataset) -> None:
    """A row tells DOTA from YOLO by its class's name, so a name that looks like a number is refused."""
    for name in raw.classes:
        if not _is_object(["0"] * 8 + name.split()):
            raise InputError(f"DOTA cannot hold a class called '{name}'. Give it a word with --rename.")
    for split, entries in raw.splits.items():
        for entry in entries:
            rows = (
                f"{' '.join(f'{value:.10g}' for value in corners_of(box).round(3).flat)} "
                f"{box.label} {int(box.is_crowd)}\n"
                for box in entry.boxes
            )
            write_text(
                (raw.root / split / "labelTxt" / entry.image.written).with_suffix(".txt"), "".join(rows)
            )
