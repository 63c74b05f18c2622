"""A dataset's splits, found by name, with a validation split made up where there is none."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from teamdetr.console import log
from teamdetr.errors import InputError, suggest

_VALIDATION = ("val", "dev")  # how the names of validation splits start
_HELD_OUT_SHARE = 0.1
_HELD_OUT_MOST = 1000


class Sample(Protocol):
    @property
    def key(self) -> tuple[str, str]:
        """A group, of which an equal share is held out, and a name that stays when the data is moved."""


Item = TypeVar("Item", bound=Sample)


def existing_folder(path: Path) -> Path:
    if not path.is_dir():
        raise InputError(f"{path}: is not a folder. Give the folder that holds the dataset.")
    return path


class Splits(Generic[Item]):
    """Each split is read only when it is asked for, so training never opens a test split."""

    def __init__(self, folder: Path, readers: Mapping[str, Callable[[], list[Item]]]) -> None:
        self._folder, self._readers = folder, readers

    def for_training(self, train: str, val: str) -> tuple[list[Item], list[Item]]:
        """Without a validation split, a part of the training split is one. Only the data decides which."""
        items = self._read(self._find(train))
        if val != "val" or self._matches(val):
            return items, self._read(self._find(val))
        groups = defaultdict(list)
        for index, item in enumerate(items):
            groups[item.key[0]].append((zlib.crc32(item.key[1].encode(errors="replace")), index))
        share, held = min(_HELD_OUT_SHARE, _HELD_OUT_MOST / len(items)), set[int]()
        for members in groups.values():
            count = min(max(1, round(share * len(members))), len(members) - 1)
            held.update(index for _, index in sorted(members)[:count])
        if not held:
            raise InputError(f"{self._folder}: has too few samples to keep some for validation. Add more.")
        log.info(f"There is no validation split: {len(held):,} of {len(items):,} training samples are one.")
        return [x for i, x in enumerate(items) if i not in held], [items[i] for i in sorted(held)]

    def for_evaluation(self, name: str | None) -> tuple[str, list[Item]]:
        """The split's full name and its samples. By default: validation, else test, else all there is."""
        if name == "val" and not self._matches("val") and self._matches("train"):
            return "val", self.for_training("train", "val")[1]
        if len(self._readers) == 1 and name in (None, "val", "test"):
            (only,) = self._readers
            if name and not self._matches(name):
                log.warning(f"{self._folder} has only the split '{only}', so all of that is scored.")
            name = only
        name = self._find(name or ("val" if self._matches("val") else "test"))
        return name, self._read(name)

    def _matches(self, name: str) -> list[str]:
        starts = _VALIDATION if name == "val" else name.lower()
        return [name] if name in self._readers else [x for x in self._readers if x.lower().startswith(starts)]

    def _find(self, name: str) -> str:
        matches = sorted(self._matches(name))
        if not matches:
            raise InputError(f"{self._folder}: has no split '{name}'. {suggest(name, sorted(self._readers))}")
        if len(matches) > 1:
            raise InputError(
                f"{self._folder}: '{name}' could be {' or '.join(matches)}. Give the full name, with "
                "--split to evaluate, or with the settings train_split and val_split to train."
            )
        return matches[0]

    def _read(self, name: str) -> list[Item]:
        items = self._readers[name]()
        if not items:
            raise InputError(f"{self._folder}: the split '{name}' is empty. Add samples to it.")
        return items
