"""Splits whose folders or files have unusual names."""

import re
from collections.abc import Sequence
from pathlib import Path

from teamdetr.console import some_of
from teamdetr.detection.data.annotations import Entry
from teamdetr.detection.data.paths import fold, relative_name, split_of
from teamdetr.errors import InputError

# These mean nothing else, whatever stands beside them.
_HELD_OUT = re.compile(
    r"\b(val|vali|valid|valset|validate|valida(tion|cion|ción|cao|ção)\w*|validierung|eval|evaluation"
    r"|hold ?out|held ?out)\b|验证|検証|검증"
)
_WORDS = {
    "train": re.compile(r"\b(train|training|trainset|trn)\b|训练|訓練"),
    "val": re.compile(rf"{_HELD_OUT.pattern}|\bdev\b"),
    "test": re.compile(r"\b(test|tests|testing|testset|tst)\b|测试"),
}


def hinted_split(name: str, *, has_train: bool = True) -> str | None:
    """The split that a name such as VOC_val or holdout2 hints at. Alone, test_tubes would hint at none."""
    words = fold(re.sub(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])", " ", name))
    splits = [split for split, pattern in _WORDS.items() if pattern.search(words)]
    if len(splits) == 1 and (has_train or splits == ["train"] or _HELD_OUT.search(words)):
        return splits[0]
    return None


def split_by_folders(entries: Sequence[Entry], root: Path, warnings: list[str]) -> dict[str, list[Entry]]:
    """The entries by the folders of their labels and images. With no split's name, they are for training."""
    examples = {_homes(entry): entry for entry in entries}
    named = {homes: next(filter(None, (split_of(f / "_", root) for f in homes)), None) for homes in examples}
    hints = {homes: _hint(homes, root, True) for homes in named}
    has_train = "train" in (*named.values(), *hints.values())
    splits = {homes: split or _hint(homes, root, has_train) for homes, split in named.items()}
    found = set(splits.values())
    if not any(named.values()) and (len(found) == 1 or found <= {"train", None}):
        return {"train": list(entries)} if entries else {}
    unnamed = [homes[-1] for homes, split in splits.items() if not split and examples[homes].image.path]
    if unnamed and "train" in splits.values():
        names = some_of(sorted({relative_name(folder, root) for folder in unnamed}))
        if not {"val", "test"} & set(splits.values()):
            raise InputError(
                f"{root}: cannot tell whether {names}, beside the training folder, is for training or for "
                "validation. Name it val, or move it into the training folder."
            )
        warnings.append(
            f"{names}: trained on, since no split is called that. To hold it out, move it to val."
        )
    result: dict[str, list[Entry]] = {}
    for entry in entries:
        result.setdefault(splits[_homes(entry)] or "train", []).append(entry)
    return result


def _homes(entry: Entry) -> tuple[Path, ...]:
    return tuple(file.parent for file in (entry.source, entry.image.path) if file)


def _hint(homes: Sequence[Path], root: Path, has_train: bool) -> str | None:
    names = [name for folder in homes for name in reversed(folder.parts[len(root.parts) :])]
    return next(filter(None, (hinted_split(name, has_train=has_train) for name in names)), None)
