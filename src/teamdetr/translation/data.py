"""Parallel text: ``SPLIT.LANGUAGE`` files, plain or gzipped, aligned by line."""

import gzip
import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from teamdetr.errors import InputError
from teamdetr.files import decode_text
from teamdetr.taskkit.splits import Splits, existing_folder


@dataclass(frozen=True, slots=True)
class Pair:
    source: str
    target: str
    files: tuple[Path, Path]
    line: int

    @property
    def key(self) -> tuple[str, str]:
        return "", self.source


def split_lines(data: bytes, name: str) -> list[str]:
    """Only a line feed ends a line, as for ``wc -l``: other breaks would shift one file against another."""
    try:
        text = decode_text(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, line {line}: is not UTF-8 text. Save it as UTF-8.") from error
    if "\n" not in text:  # unless there is none: some spreadsheets end lines as the old Mac OS did
        text = text.replace("\r", "\n")
    return [line.strip() for line in text.removesuffix("\n").split("\n")] if text else []


def read_lines(path: Path) -> list[str]:
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: is not a complete gzip file ({error}). Copy it again.") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
    return split_lines(data, str(path))


def open_dataset(folder: Path, source: str, target: str) -> Splits[Pair]:
    if source == target:
        raise InputError(f"The source and the target are both '{source}'. Name two different file endings.")
    files: dict[tuple[str, str], Path] = {}
    for path in sorted(existing_folder(folder).glob("[!.]*.*")):
        split, _, language = path.name.removesuffix(".gz").removesuffix(".txt").rpartition(".")
        if split:
            files.setdefault((split, language), path)  # a plain file comes before its gzipped copy
    endings = sorted({language for _, language in files})
    for language in {source, target} - set(endings):
        raise InputError(
            f"{folder}: has no file like train.{language} or train.{language}.gz. The endings there are: "
            f"{', '.join(endings) or 'none'}."
        )

    def read(split: str) -> list[Pair]:
        for language in (source, target):
            if (split, language) not in files:
                raise InputError(f"{folder / split}.{language}: is missing. A split needs both languages.")
        return _read_pairs((files[split, source], files[split, target]))

    return Splits(folder, {split: partial(read, split) for split, end in files if end in (source, target)})


def _read_pairs(both: tuple[Path, Path]) -> list[Pair]:
    sources, targets = map(read_lines, both)
    if len(sources) != len(targets):
        raise InputError(
            f"{both[0]} has {len(sources):,} lines, but {both[1]} has {len(targets):,}. Each line of one "
            "must be the translation of the same line of the other."
        )
    return [
        Pair(*texts, both, line) for line, texts in enumerate(zip(sources, targets, strict=True), start=1)
    ]
