"""What a YOLO dataset says about itself: its YAML file, or a plain file of class names."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from teamdetr.console import some_of
from teamdetr.detection.data.annotations import MAX_LABEL_BYTES, class_name, to_number
from teamdetr.detection.data.paths import SPLIT_WORDS, SPLITS, Tree, relative_name, split_of
from teamdetr.errors import InputError
from teamdetr.files import read_json, read_text
from teamdetr.yaml_files import MAX_BYTES, parse_yaml

_NAMES_KEY = re.compile(r"""(^|[{,])\s{0,8}["']?(names|nc)["']?\s{0,8}:""", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class YoloConfig:
    file: Path
    names: dict[int, str]  # by ascending index
    base: str = ""  # the YAML file's `path:`
    splits: dict[str, list[str]] = field(default_factory=dict)  # folders or lists of images, as written
    has_keypoints: bool = False


def is_names_file(file: Path) -> bool:
    name = file.name.lower()
    return name in ("classes.txt", "_darknet.labels") or name.endswith(".names")


def find_names_file(tree: Tree) -> Path | None:
    """The topmost file of class names; among equals, that of the training split."""
    return min(
        filter(is_names_file, tree.files),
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
    config = (
        _read_yaml(file, warnings) if file.suffix.lower() in (".yaml", ".yml") else _read_names_file(file)
    )
    if repeated := [name for name, count in Counter(config.names.values()).items() if count > 1]:
        warnings.append(f"{file}: indices that share a name are read as one class: {some_of(repeated)}.")
    return config


def _read_names_file(file: Path) -> YoloConfig:
    lines = read_text(file, MAX_LABEL_BYTES).splitlines()
    names = list(filter(None, map(class_name, lines)))
    if not names:
        raise InputError(f"{file}: is empty. List the class names in it, one on each line.")
    return YoloConfig(file=file, names=dict(sorted(zip(_indices(file, names), names, strict=True))))


def _indices(file: Path, names: list[str]) -> list[int]:
    """Names count from 0, unless Label Studio's notes on these very names number them otherwise."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, OverflowError):
        categories = read_json(file.with_name("notes.json"), MAX_LABEL_BYTES)["categories"]
        noted = {int(category["id"]): class_name(category["name"]) for category in categories}
        if list(noted.values()) == names:
            return list(noted)
    return list(range(len(names)))


def _read_yaml(file: Path, warnings: list[str]) -> YoloConfig:
    document = parse_yaml(read_text(file, MAX_BYTES).expandtabs(2), str(file), typed=False)  # `no` is a name
    if not isinstance(document, dict):
        raise InputError(
            f"{file}: does not describe a dataset. It needs the keys 'train', 'val' and 'names'."
        )
    fields = {str(key).strip().lower(): value for key, value in document.items() if value and value != "None"}
    names = _names(file, fields.get("names"))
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
        has_keypoints="kpt_shape" in fields,
    )


def _names(file: Path, written: Any) -> dict[int, str]:
    if isinstance(written, list):
        written = dict(enumerate(written))
    if isinstance(written, dict):
        indexed = {to_number(index): name for index, name in written.items()}
        if all(i.is_integer() and isinstance(name, str) and class_name(name) for i, name in indexed.items()):
            return {int(index): class_name(indexed[index]) for index in sorted(indexed)}
    elif beside := [other for other in sorted(file.parent.iterdir()) if is_names_file(other)]:
        return _read_names_file(beside[0]).names
    raise InputError(
        f"{file}: 'names' must list the classes in the order of their indices: names: [cat, dog]"
    )
