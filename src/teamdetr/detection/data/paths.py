"""Finding the files that annotations name, on a computer other than the one that wrote them."""

import math
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product, takewhile
from operator import eq
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from teamdetr.files import walk
from teamdetr.imaging.images import is_image

SPLITS = ("train", "val", "test")
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SPLIT_FOLDER = re.compile(
    rf"(?:obj_|images?[-_ ])?({'|'.join(SPLIT_WORDS)})[-_ ]?(?:\d{{4}}|set|data|images?|imgs?|labels?)?"
)
_FILES_TRIED = 100
_UPLOAD_PREFIX = re.compile(r"(?<![^/\\])[0-9a-f]{8}(-|__)(?=[^/\\]+$)")  # Label Studio's


def fold(name: str) -> str:
    """A name without its letter case, Unicode form and surrounding white space."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def fold_part(name: str) -> str:
    """As ``fold``; and ``valid`` and ``val`` are one name too."""
    folded = fold(name)
    return SPLIT_WORDS.get(folded, folded)


def opening_of(file: Path) -> bytes:
    """Enough of a file to tell its format by. Zero bytes are removed, so that UTF-16 reads like ASCII."""
    try:
        with file.open("rb") as stream:
            return stream.read(2**20).replace(b"\0", b"")
    except OSError:
        return b""


def absolute(path: Path) -> Path:
    """Links are not followed: the labels of a linked folder of images lie beside the link."""
    return Path(os.path.normpath(path.absolute()))


def relative_name(path: Path, root: Path) -> str:
    """A portable name for a file: from ``root``, with forward slashes."""
    try:
        return Path(os.path.relpath(path, root)).as_posix()
    except ValueError:  # on another Windows drive
        return path.as_posix()


def parts_of(written: str) -> tuple[str, ...]:
    return tuple(
        part for part in written.strip().replace("\\", "/").split("/") if part not in ("", ".", "..")
    )


def spellings(written: str, *, is_stem: bool = False) -> list[str]:
    """A name or path as written, then as it may have been before a tool changed it."""
    forms = [written]
    if "%" in written or "?" in written:
        # Label Studio names an image by its web address: /data/local-files/?d=my%20set/a.jpg
        forms += [unquote(written), unquote(written.replace("?d=", "/").partition("?")[0])]
    forms += [_UPLOAD_PREFIX.sub("", form) for form in forms]
    if is_stem:  # a.jpg.txt
        forms += [form.rpartition(".")[0] for form in forms if is_image(Path(form))]
    return list(dict.fromkeys(forms))


def split_in_name(file: Path, words: Mapping[str, str] = SPLIT_WORDS) -> str | None:
    """The split that a name such as ``instances_val2017.json`` stands for."""
    splits = {words[word] for word in re.findall("[a-z]+", file.stem.lower()) if word in words}
    return splits.pop() if len(splits) == 1 else None


def shared_depth(one: Sequence[str], other: Sequence[str]) -> int:
    """How many leading parts two paths have in common."""
    return len(list(takewhile(bool, map(eq, one, other))))


def split_of_folders(names: Sequence[str]) -> str | None:
    """The split that the innermost folder such as ``valid`` or ``train2017`` stands for."""
    matches = (_SPLIT_FOLDER.fullmatch(name.lower()) for name in reversed(names))
    return next((SPLIT_WORDS[match[1]] for match in matches if match), None)


def split_of(file: Path, root: Path) -> str | None:
    """The split whose folder, below ``root``, holds this file."""
    return split_of_folders(file.parts[len(root.parts) : -1])


def unlabelled_split_folder(
    images: Iterable[Path], used: Iterable[Path | None], splits: Container[str], root: Path
) -> Path | None:
    """A folder of training or validation images, level with those ``used``, whose split has no labels."""
    used_folders = {image.parts[:-1] for image in used if image}
    depths = set(map(len, used_folders))
    for parts in dict.fromkeys(image.parts[:-1] for image in images):
        split = split_of_folders(parts[len(root.parts) :])
        is_level = len(parts) in depths and parts not in used_folders
        if split in ("train", "val") and split not in splits and is_level:
            return Path(*parts)
    return None


class Tree:
    """The files under a folder, listed when first needed."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def files(self) -> list[Path]:
        return walk(self.root)

    @cached_property
    def folders(self) -> list[Path]:
        """The folders below the root that hold a file at any depth."""
        depth = len(self.root.parts)
        holders = {file.parts[:-1] for file in self.files}
        names = {parts[:end] for parts in holders for end in range(depth + 1, len(parts) + 1)}
        return [Path(*parts) for parts in sorted(names)]

    @cached_property
    def images(self) -> list[Path]:
        return list(filter(is_image, self.files))

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.name.lower().endswith(suffixes)]

    def recognised(self, suffixes: tuple[str, ...], test: Callable[[Path], object]) -> Iterator[Path]:
        """The files that pass the test. A folder is given up if its first ones all fail."""
        failures: Counter[Path] = Counter()
        fruitful = set()
        for file in self.with_suffix(*suffixes):
            folder = file.parent
            if folder in fruitful or failures[folder] < _FILES_TRIED:
                if test(file):
                    fruitful.add(folder)
                    yield file
                else:
                    failures[folder] += 1


class Match(NamedTuple):
    """Where a written path leads. ``closeness`` settles which of two paths that lead to one file means it."""

    written: str
    path: Path | None = None
    closeness: float = math.inf
    rivals: int = 0  # how many files fit, if several do

    @property
    def failure(self) -> str:
        return f"is ambiguous: {self.rivals} files fit that name" if self.rivals else "is missing"


def nearest_namesake(file: Path, namesakes: Sequence[Path], root: Path) -> Match:
    """Where folders reuse names, the one whose folders are most like the file's."""
    split = split_of(file, root)
    likeness = {
        other: len(_words(other.parent) & _words(file.parent))
        for other in namesakes
        if split is None or split_of(other, root) in (split, None)
    }
    most = max(likeness.values(), default=0)
    best = [other for other in likeness if likeness[other] == most]
    return Match(best[0].name, best[0]) if len(best) == 1 else Match(file.stem, rivals=len(best))


def _words(folder: Path) -> set[str]:
    return set(re.split(r"[\W_]+", fold(str(folder))))


class Finder:
    """Tries a path as written, then without its leading folders, ignoring letter case and Unicode form."""

    def __init__(
        self, root: Path, candidates: Callable[[], Iterable[Path]], *, by_stem: bool = False
    ) -> None:
        self._root = root
        self._list_candidates = candidates
        self._by_stem = by_stem
        self._endings: dict[int, dict[tuple[str, ...], list[Path]]] = {}

    def find(self, written: str, homes: Sequence[Path], split: str | None = None) -> Match:
        """``homes`` are the folders that the path may be written from, the likeliest first."""
        match = self._find(written, homes, split)
        for form in () if match.path else spellings(written, is_stem=self._by_stem)[1:]:
            other = self._find(form, homes, split)
            if other.path:  # any path that leads there as it is spelt is closer
                return Match(written, other.path, min(other.closeness, 99) / 100)
            match = match._replace(rivals=match.rivals or other.rivals)
        return match

    def _find(self, written: str, homes: Sequence[Path], split: str | None) -> Match:
        # Unpacking a Windows archive can leave a back-slash inside a file's name.
        forms = () if self._by_stem else dict.fromkeys([written.strip().replace("\\", "/"), written.strip()])
        for form, home in product(forms, homes):
            # Unlike Path.exists, this takes a name that no file can have for a missing file.
            if os.path.exists(path := home / form):  # noqa: PTH110
                return Match(written, absolute(path) if ".." in form else path)
        parts = parts_of(written)
        for length in range(min(len(parts), self._deepest), 0, -1):
            ending = parts[-length:]
            fits = self._with_ending(ending)
            # Splits often reuse file names, so one that has a folder of its own never borrows from another.
            if split in self._splits:
                fits = [path for path in fits if self._split_of(path) in (split, None)]
            if fits:
                fits = self._likeliest(fits, ending, homes, split)
                if len(fits) > 1:
                    return Match(written, rivals=len(fits))
                return Match(written, fits[0], length + 0.5 * (self._parts(fits[0])[-length:] == ending))
        return Match(written)

    def _likeliest(
        self, fits: list[Path], ending: tuple[str, ...], homes: Sequence[Path], split: str | None
    ) -> list[Path]:
        if len(fits) == 1:
            return fits
        length = len(ending)
        fits = [path for path in fits if split and self._split_of(path) == split] or fits
        at_home = ([path for path in fits if path.parts[:-length] == home.parts] for home in homes)
        fits = next(filter(None, at_home), fits)
        if self._by_stem and homes:  # a label file's own folder comes first, and the nearest image is its own
            depths = [shared_depth(path.parts[:-1], homes[0].parts) for path in fits]
            deepest = max(depths)
            fits = [path for path, depth in zip(fits, depths, strict=True) if depth == deepest]
        return [path for path in fits if self._parts(path)[-length:] == ending] or fits

    @cached_property
    def _candidates(self) -> list[Path]:
        return list(self._list_candidates())

    @cached_property
    def _deepest(self) -> int:
        return max((len(path.parts) for path in self._candidates), default=0) - len(self._root.parts)

    @cached_property
    def _split_by_folder(self) -> dict[tuple[str, ...], str | None]:
        folders = {path.parts[:-1] for path in self._candidates}
        return {parts: split_of_folders(parts[len(self._root.parts) :]) for parts in folders}

    @cached_property
    def _splits(self) -> set[str]:
        return set(filter(None, self._split_by_folder.values()))

    def _split_of(self, path: Path) -> str | None:
        return self._split_by_folder[path.parts[:-1]]

    def _parts(self, path: Path) -> tuple[str, ...]:
        return (*path.parts[:-1], path.stem) if self._by_stem else path.parts

    def _with_ending(self, ending: tuple[str, ...]) -> list[Path]:
        length = len(ending)
        if length not in self._endings:
            index = self._endings[length] = defaultdict(list)
            for path in self._candidates:
                index[_key(self._parts(path)[-length:])].append(path)
        return self._endings[length].get(_key(ending), [])


def _key(parts: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(fold_part, parts))
