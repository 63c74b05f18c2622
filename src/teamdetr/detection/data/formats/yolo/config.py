"""What a YOLO dataset says about itself: its YAML file, or a plain file of class names."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from teamdetr.console import some_of
from teamdetr.detection.core.skeleton import Skeleton
from teamdetr.detection.data.annotations import MAX_LABEL_BYTES, class_name, to_number
from teamdetr.detection.data.formats import skeletons
from teamdetr.detection.data.paths import (
    SPLIT_WORDS,
    SPLITS,
    Finder,
    Tree,
    fold,
    opening_of,
    relative_name,
    split_of,
)
from teamdetr.errors import InputError
from teamdetr.files import list_folder, read_json, read_text
from teamdetr.yaml_files import MAX_BYTES, parse_yaml

NAMES_FILES = (
    "classes.txt",
    "_darknet.labels",
    "labels.txt",
    "names.txt",
    "class_names.txt",
    "predefined_classes.txt",
)

# In double quotes, YAML takes the back-slashes of a Windows path for escapes.
_PATH_LINES = re.compile(
    rf"^ {{0,8}}(path|{'|'.join(SPLIT_WORDS)}) ?:.*(\n *-.*)*", re.MULTILINE | re.IGNORECASE
)
_BACK_SLASH = re.compile(r"\\\\?(?!u[0-9a-fA-F]{4}|x[0-9A-F]{2}|\r?$)", re.MULTILINE)
_NAMES_KEY = re.compile(r"""(^|[{,])\s{0,8}["']?(names|nc)["']?\s{0,8}:""", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class YoloConfig:
    file: Path
    names: dict[int, str]  # by ascending index
    base: str = ""  # the YAML file's `path:`
    splits: dict[str, list[str]] = field(default_factory=dict)  # folders or lists of images, as written
    skeleton: Skeleton | None = None  # if the rows are boxes with keypoints
    is_rotated: bool = False  # whether rows of four corners are rotated boxes, besides polygons
    names_by_line: dict[int, str] | None = None  # if blank lines would give other indices, were they counted


def is_names_file(file: Path) -> bool:
    name = file.name.lower()
    return name in NAMES_FILES or name.endswith(".names")


def names_files(files: Iterable[Path]) -> list[Path]:
    """Those that hold class names, the usual ones first."""
    return sorted(filter(is_names_file, files), key=lambda file: file.name.lower() in NAMES_FILES[2:])


def find_names_file(tree: Tree) -> Path | None:
    """The topmost file of class names; among equals, that of the training split."""
    return min(
        names_files(tree.files),
        key=lambda file: (len(file.parts), split_of(file, tree.root) != "train"),
        default=None,
    )


def find_yaml(tree: Tree) -> Path | None:
    """The topmost YAML file that describes a dataset. One with a usual name counts even if it is damaged."""
    files = tree.with_suffix(".yaml", ".yml")
    usual = [file for file in files if file.stem.lower() in ("data", "dataset")]
    files = [file for file in files if file in usual or _declares_names(file)]
    top = min((len(file.parts) for file in files), default=0)
    files = [file for file in files if len(file.parts) == top]
    files = [file for file in files if file in usual] or files
    if len(files) > 1:
        names = some_of([relative_name(file, tree.root) for file in files])
        raise InputError(f"{tree.root}: several YAML files describe a dataset: {names}. Pass one of them.")
    return files[0] if files else None


def _declares_names(file: Path) -> bool:
    try:
        return bool(_NAMES_KEY.search(read_text(file, MAX_BYTES)))
    except InputError:
        return False


def read_config(file: Path, warnings: list[str]) -> YoloConfig:
    read = _read_yaml if file.suffix.lower() in (".yaml", ".yml") else _read_names_file
    config = read(file, warnings)
    if repeated := [name for name, count in Counter(config.names.values()).items() if count > 1]:
        warnings.append(f"{file}: indices that share a name are read as one class: {some_of(repeated)}.")
    return config


def _read_names_file(file: Path, warnings: list[str]) -> YoloConfig:
    """Names count from 0, unless Label Studio's notes on these very names number them otherwise."""
    lines = map(class_name, read_text(file, MAX_LABEL_BYTES).splitlines())
    by_line = {index: name for index, name in enumerate(lines) if name}
    if not by_line:
        raise InputError(f"{file}: is empty. List the class names in it, one on each line.")
    names = dict(enumerate(by_line.values()))
    noted = {}
    with suppress(ValueError, LookupError, TypeError, AttributeError, OverflowError):
        categories = read_json(file.with_name("notes.json"), MAX_LABEL_BYTES)["categories"]
        noted = {int(category["id"]): class_name(category["name"]) for category in categories}
    if list(noted.values()) == list(names.values()):
        return YoloConfig(file=file, names=dict(sorted(noted.items())))
    warnings += disagreement(YoloConfig(file=file, names=names), file.with_name("notes.json"), noted)
    return YoloConfig(file=file, names=names, names_by_line=None if by_line == names else by_line)


def disagreement(config: YoloConfig, other_file: Path, names: Mapping[int, str]) -> list[str]:
    """A warning, if another list has other words for the classes. If it has another order, a refusal."""
    known = set(map(fold, config.names.values()))
    others = [index for index, name in names.items() if fold(config.names.get(index, name)) != fold(name)]
    moved = [index for index in others if fold(names[index]) in known]
    for index in moved or others:
        clash = f"{other_file}: calls class {index} '{names[index]}', but {config.file.name}"
        if moved:
            raise InputError(
                f"{clash} calls it '{config.names[index]}'. Keep the list that the labels were made with, "
                "and delete or correct the other."
            )
        return [f"{clash}, which is used, calls it '{config.names[index]}'."]
    return []


def darknet_lists(tree: Tree) -> dict[str, list[Path]]:
    """The lists of images that Darknet's .data file names as splits."""
    lists = {}
    for file in sorted(tree.with_suffix(".data"), key=lambda file: len(file.parts))[:1]:
        text = opening_of(file).decode(errors="ignore")
        for word, written in re.findall(r"^\W{0,8}(\w+)[ \t]*=[ \t]*(\S.*)", text, re.MULTILINE):
            if split := SPLIT_WORDS.get(word.lower()):
                found = Finder(tree.root, lambda: tree.files).find(written, [file.parent, tree.root])
                if found.path and found.path.is_file():
                    lists[split] = [found.path]
                elif split == "val":  # without the other lists, nothing is trained on that should not be
                    raise InputError(f"{file}: '{written.strip()}', the {split} split, {found.failure}.")
    return lists


def _read_yaml(file: Path, warnings: list[str]) -> YoloConfig:
    text = read_text(file, MAX_BYTES).expandtabs(2)
    text = _PATH_LINES.sub(lambda lines: _BACK_SLASH.sub("/", lines[0]), text)
    document = parse_yaml(text, str(file), typed=False)  # `no` is a name
    if not isinstance(document, dict):
        raise InputError(
            f"{file}: does not describe a dataset. It needs the keys 'train', 'val' and 'names'."
        )
    fields = {str(key).strip().lower(): value for key, value in document.items() if value and value != "None"}
    names = _names(file, fields.get("names"), warnings)
    if "nc" in fields and to_number(fields["nc"]) != len(names):
        warnings.append(f"{file}: 'nc' is not {len(names)}, the number of names. The names are used.")
    splits = {}
    for word, split in SPLIT_WORDS.items():
        if word in fields and split not in splits:
            written = fields[word] if isinstance(fields[word], list) else [fields[word]]
            if not all(isinstance(item, str) and item.strip() for item in written):
                raise InputError(f"{file}: '{word}' must be a folder, a list of folders or a text file.")
            splits[split] = written
    base = fields.get("path")
    return YoloConfig(
        file=file,
        names=names,
        base=base if isinstance(base, str) else "",
        splits={split: splits[split] for split in SPLITS if split in splits},
        skeleton=skeletons.of_yaml(fields, file, warnings),
        is_rotated=fields.get("task") == "obb",
    )


def names_by_index(written: Any) -> dict[int, str] | None:
    """From a list of names, or a mapping of indices to them. None if it is neither."""
    if isinstance(written, list):
        written = dict(enumerate(written))
    if isinstance(written, dict):
        indexed = {to_number(index): name for index, name in written.items()}
        if all(i.is_integer() and isinstance(name, str) and class_name(name) for i, name in indexed.items()):
            return {int(index): class_name(indexed[index]) for index in sorted(indexed)}
    return None


def _names(file: Path, written: Any, warnings: list[str]) -> dict[int, str]:
    if names := names_by_index(written):
        return names
    if not isinstance(written, list | dict) and (beside := names_files(list_folder(file.parent)[0])):
        return _read_names_file(beside[0], warnings).names
    raise InputError(
        f"{file}: 'names' must list the classes in the order of their indices: names: [cat, dog]"
    )
