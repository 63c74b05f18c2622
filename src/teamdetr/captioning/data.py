"""Captioned images, in the layouts of Flickr8k and of COCO captions."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from teamdetr.errors import InputError
from teamdetr.files import read_json, read_text
from teamdetr.taskkit.splits import Splits, existing_folder

_MOST_WORDS = 200


@dataclass(frozen=True)
class Photo:
    path: Path
    captions: tuple[str, ...]  # simplified

    @property
    def key(self) -> tuple[str, str]:
        return "", self.path.name


def simplify(caption: str) -> str:
    """Lower case and no punctuation, as captions are learned and scored. "t-shirt" and "dog's" stay."""
    text = unicodedata.normalize("NFKC", caption).lower().replace("’", "'")
    spaced = "".join(" " if unicodedata.category(c)[0] in "PC" and c not in "'-" else c for c in text)
    return " ".join(re.sub(r"(?<!\w)['-]+|['-]+(?!\w)", " ", re.sub(r" 's\b", "'s", spaced)).split())


def open_dataset(folder: Path) -> Splits[Photo]:
    if files := _find(existing_folder(folder), "captions_*.json"):
        names = {path.stem.removeprefix("captions_"): path for path in files}
        return Splits(folder, {name: partial(_read_coco, folder, name, path) for name, path in names.items()})
    if files := _find(folder, "*.token.txt") or _find(folder, "*.token") or _find(folder, "captions.txt"):
        tokens = min(files, key=lambda path: len(path.name))  # Flickr8k.lemma.token.txt lies beside it
        lists = {
            p.name.removesuffix("Images.txt").rpartition(".")[2]: p for p in _find(folder, "*Images.txt")
        }
        splits: Mapping[str, Path | None] = lists or {"train": None}
        return Splits(folder, {name: partial(_read_flickr, folder, tokens, x) for name, x in splits.items()})
    raise InputError(
        f"{folder}: holds no captions. Give it Flickr8k's Flickr8k.token.txt or captions.txt, or COCO's "
        "annotations/captions_train.json."
    )


def _find(folder: Path, pattern: str) -> list[Path]:
    found = [*folder.glob(pattern), *folder.glob(f"*/{pattern}")]
    return sorted(path for path in found if not path.name.startswith("."))


def _read_flickr(folder: Path, tokens: Path, listing: Path | None) -> list[Photo]:
    captions = defaultdict(list)
    for line, row in _caption_rows(tokens):
        if len(row) != 2:
            raise InputError(f"{tokens}, line {line}: write the image's name, a tab and the caption.")
        captions[re.sub(r"#\d+$", "", row[0].strip())].append((f"{tokens}, line {line}", row[1]))
    names = list(captions)
    if listing is not None:
        names = list(dict.fromkeys(filter(None, map(str.strip, read_text(listing).splitlines()))))
        for name in names:
            if name not in captions:
                raise InputError(f"{listing}: '{name}' has no caption in {tokens}. Add one, or remove it.")
    places = [*sorted(filter(Path.is_dir, folder.iterdir())), folder]
    return [_photo(name, captions[name], places) for name in names]


def _caption_rows(path: Path) -> list[tuple[int, list[str]]]:
    """Line numbers and cells: set off by a tab, or the columns ``image`` and ``caption`` of a table."""
    text = io.StringIO(read_text(path), newline=None)
    first = text.getvalue().lstrip().partition("\n")[0]
    heading = [cell.strip(' "').lower() for cell in re.split("[,;\t]", first)]
    if not {"image", "caption"} <= set(heading):
        return [(n, line.strip().split("\t")) for n, line in enumerate(text, start=1) if line.strip()]
    reader = csv.reader(text, delimiter=max(",;\t", key=first.count), strict=True)
    try:
        rows = [(reader.line_num, row) for row in reader if any(map(str.strip, row))][1:]
    except csv.Error as error:
        raise InputError(
            f"{path}, line {reader.line_num}: is not valid CSV ({error}). Check the quotes."
        ) from error
    for line, row in rows:
        if len(row) < len(heading) or any(map(str.strip, row[len(heading) :])):
            raise InputError(
                f"{path}, line {line}: has {len(row)} cells under {len(heading)} headings. Fill each column, "
                "and put a caption that holds the separator in quotes."
            )
    return [(line, [row[heading.index("image")], row[heading.index("caption")]]) for line, row in rows]


def _read_coco(folder: Path, split: str, path: Path) -> list[Photo]:
    document = read_json(path)
    captions = defaultdict(list)
    try:
        names = {str(image["id"]): str(image["file_name"]) for image in document["images"]}
        for number, annotation in enumerate(document["annotations"], start=1):
            where = f"{path}, annotation {number}"
            image = str(annotation["image_id"])
            if image not in names:
                raise InputError(f"{where}: its image {image} is missing from 'images'. Add it there.")
            captions[names[image]].append((where, annotation["caption"]))
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{path}: is not a COCO captions file ({error!r}). It needs 'images' with 'id' and 'file_name', "
            "and 'annotations' with 'image_id' and 'caption'."
        ) from error
    places = [folder / split, folder / "images" / split, folder / "images", folder]
    return [_photo(name, found, places) for name, found in captions.items()]


def _photo(name: str, captions: list[tuple[str, str]], places: Iterable[Path]) -> Photo:
    """``captions`` are pairs of where a caption stands and its text."""
    relative = Path(name.replace("\\", "/"))
    if relative.anchor or ".." in relative.parts:
        raise InputError(f"{captions[0][0]}: '{name}' lies outside the dataset. Give a path within it.")
    path = next((place / relative for place in places if (place / relative).is_file()), None)
    if path is None:
        raise InputError(f"{captions[0][0]}: the image '{name}' is missing. Add it, or remove its captions.")
    texts = tuple(simplify(text) if isinstance(text, str) else "" for _, text in captions)
    for (where, _), text in zip(captions, texts, strict=True):
        if not 0 < (words := len(text.split())) <= _MOST_WORDS:
            raise InputError(f"{where}: the caption has {words:,} words. Give it from 1 to {_MOST_WORDS}.")
    return Photo(path, texts)
