"""A dataset under review: its images in order, each one's labels and suggestions, and the saving of edits."""

import hashlib
import math
import os
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from teamdetr.console import count_of, log
from teamdetr.detection.data.annotations import Entry, class_name
from teamdetr.detection.data.journal.corrections import CORRECTIONS_FILE, Json, read_corrections
from teamdetr.detection.data.paths import relative_name
from teamdetr.detection.data.reading import read_entry, read_raw
from teamdetr.detection.labelling.findings import FINDINGS_FILE, read_findings
from teamdetr.detection.labelling.review.objects import Size, checked, from_journal, to_journal, to_json
from teamdetr.detection.labelling.review.suggestions import Suggestions, lend_masks, unanswered
from teamdetr.errors import InputError
from teamdetr.files import PathLike, check_writable

_LONGEST_NAME = 200


@dataclass(frozen=True, slots=True, eq=False)
class Item:
    """An image of the dataset."""

    id: str  # from the whole path, so a tab left open cannot write to another image or dataset
    name: str  # its path below the root
    path: Path
    split: str
    entry: Entry
    is_labelled: bool  # the dataset came with boxes for it that are not a model's


@dataclass(frozen=True, kw_only=True)
class Edit:
    """Only what changes, by id, None meaning removal. So it may come twice, or from a tab that is behind."""

    objects: dict[str, Json | None] = field(default_factory=dict)
    rejected: dict[str, Json | None] = field(default_factory=dict)
    settled: dict[str, bool | None] = field(default_factory=dict)
    accepted: bool | None = None
    renames: int | None = None  # how many its author knew of; by default, all


class Review:
    """No image is opened until it is asked for. Any thread may call any method."""

    def __init__(self, data: PathLike) -> None:
        self.data = Path(data)
        if self.data.suffix.lower() == ".zip" and self.data.is_file():
            raise InputError(f"{data}: corrections are saved beside the images. Unpack it first.")
        self._raw = read_raw(self.data, allow_bare=True)
        self.root = self._raw.root
        self.folder = self.root / FINDINGS_FILE.parent  # for what can be made again
        self.items = self._list_items()
        self.corrections = read_corrections(self.root)
        self.suggestions = Suggestions(self.folder / "suggestions.sqlite")
        self._lock = threading.RLock()
        self._original = lru_cache(256)(self._read_original)
        self._counts = self._count_boxes()
        self._findings: tuple[int | None, list[tuple[Item, Json]]] = None, []

    @contextmanager
    def editing(self) -> Iterator["Review"]:
        """Be the only process that writes the journal. The lock ends with the process, however that ends."""
        check_writable(self.root / CORRECTIONS_FILE)
        try:
            held = FileLock(self.folder / "review.lock", blocking=False).acquire()
        except Timeout as error:
            raise InputError(
                f"{self.data}: is being reviewed already. Use that page, in any number of tabs."
            ) from error
        with held:
            if self.corrections.lines != (latest := read_corrections(self.root)).lines:
                self.corrections = latest  # another review ended while this one was starting
                self._counts = self._count_boxes()
            yield self

    @property
    def classes(self) -> list[str]:
        return list(
            dict.fromkeys([*map(self.corrections.name_of, self._raw.classes), *self.corrections.added])
        )

    @property
    def is_bare(self) -> bool:
        """Whether the folder holds images and no label files."""
        return not self._raw.classes

    def item(self, image: str) -> Item:
        if image not in self.items:
            raise InputError("The dataset has no such image. Reload the page.")
        return self.items[image]

    def is_accepted(self, item: Item) -> bool:
        correction = self.corrections.images.get(item.name)
        return correction.is_accepted if correction else item.entry.is_accepted

    def status(self) -> Json:
        with self._lock:
            waiting = [item for item in self.items.values() if not self.is_accepted(item)]
            return {
                "name": self.root.name,
                "revision": self.corrections.lines,
                "renames": len(self.corrections.renames),
                "classes": [{"name": name, "count": self._counts[name]} for name in self.classes],
                "images": len(self.items),
                "accepted": len(self.items) - len(waiting),
                "labelled": sum(item.is_labelled and item.split != "test" for item in waiting),
                "findings": len(self.findings()),
            }

    def queue(
        self,
        show: Literal["all", "waiting", "accepted"] = "all",
        order: Literal["queue", "name"] = "queue",
        search: str = "",
        label: str | None = None,
    ) -> list[Json]:
        """The images whose names hold ``search`` and in which ``label`` is labelled or suggested.

        The queue spreads the images that have no labels, or a model's, evenly over the folder, since
        neighbours tend to be alike. Test images teach nothing, so they come late.
        """
        summaries = {} if label is None else self.suggestions.summaries()
        name_of = self.corrections.name_of

        def is_wanted(item: Item) -> bool:
            is_accepted = self.is_accepted(item)
            if show == ("waiting" if is_accepted else "accepted") or search.lower() not in item.name.lower():
                return False
            if label is None or label in self._labels_in(item):
                return True
            suggested, renames = summaries.get(item.name, ([], 0))
            return not is_accepted and label in (name_of(name, renames) for name in suggested)

        def rank(numbered: tuple[int, Item]) -> tuple[bool, bool, int]:
            number, item = numbered
            is_spread = not item.is_labelled or any(math.isfinite(box.score) for box in item.entry.boxes)
            place = int(f"{number:032b}"[::-1], 2) if is_spread else number
            return self.is_accepted(item), item.split == "test", place

        with self._lock:
            items = sorted(filter(is_wanted, self.items.values()), key=lambda item: item.name)
            if order == "queue":
                items = [item for _, item in sorted(enumerate(items), key=rank)]
            return [self._place(item) for item in items]

    def findings(self) -> list[Json]:
        """The audit's findings that are not yet settled, the most certain first."""
        places = []
        with self._lock:
            for item, finding in self._audited():
                correction = self.corrections.images.get(item.name)
                if not (correction and finding["key"] in correction.settled):
                    named = self._renamed(finding) | {"fix": finding["fix"] and self._renamed(finding["fix"])}
                    places.append(self._place(item) | {"finding": named})
        return places

    def view(self, image: str) -> Json:
        """An image's labels, which have no score, and the suggestions that they leave open."""
        item = self.item(image)
        (width, height), _ = self._original(item)
        with self._lock:
            correction = self.corrections.images.get(item.name)
            saved = from_journal(correction.objects) if correction else self.original(image)
            objects = {key: row for key, row in saved.items() if "score" not in row}
            rejected = from_journal(correction.rejected if correction else [])
            suggestions, threshold = self._suggested(item)
            return self._place(item) | {
                "width": width,
                "height": height,
                "revision": self.corrections.lines,
                "renames": len(self.corrections.renames),
                "model_labelled": item.entry.is_model_labelled,
                "objects": objects,
                "rejected": rejected,
                "settled": dict.fromkeys(correction.settled if correction else [], True),
                "suggestions": unanswered(suggestions, objects, rejected),
                "threshold": threshold,
            }

    def original(self, image: str) -> dict[str, Json]:
        """The labels that the dataset's own files give an image, unless a model made them."""
        item = self.item(image)
        return {} if item.entry.is_model_labelled else self._in_files(item)

    def save(self, image: str, edit: Edit) -> Json:
        """Apply an edit, and return the new ``view`` once it is on the disk."""
        item = self.item(image)
        size, _ = self._original(item)
        with self._lock:
            view = self.view(image)
            objects, rejected = (
                _patched(
                    view[part], {key: row and self._incoming(row, size, edit) for key, row in rows.items()}
                )
                for part, rows in (("objects", edit.objects), ("rejected", edit.rejected))
            )
            is_accepted = view["accepted"] if edit.accepted is None else edit.accepted
            if not (is_accepted or item.is_labelled):
                # It keeps the model's other boxes, or training would take them for background.
                suggestions, threshold = self._suggested(item)
                standing = unanswered(suggestions, objects, rejected)
                objects |= {key: row for key, row in standing.items() if row["score"] >= threshold}
            record = {
                "file": item.name,
                "size": list(size),
                "accepted": is_accepted,
                "objects": [to_journal(key, row, size) for key, row in objects.items()],
                "rejected": [{"id": key, **row} for key, row in rejected.items()],
                "settled": list(_patched(view["settled"], edit.settled)),
            }
            known, before = set(self.classes), self._labels_in(item)
            new = dict.fromkeys(row["label"] for row in objects.values() if row["label"] not in known)
            self.corrections.append([*({"class": name} for name in new), record])
            self._counts.subtract(before)
            self._counts.update(self._labels_in(item))
            return self.view(image)

    def name_class(self, name: str, was: str | None = None) -> str:
        """Add a class, or rename one. Giving it another's name joins the two. Returns the name, tidied."""
        name = _tidied(name)
        with self._lock:
            if was is None and name not in self.classes:
                self.corrections.append([{"class": name}])
            elif was is not None and was not in self.classes:
                raise InputError(
                    f"There is no class called '{was}'. It may have been renamed in another tab."
                )
            elif was not in (None, name):
                self.corrections.append([{"class": name, "was": was}])
                self._counts = self._count_boxes()
        return name

    def _list_items(self) -> dict[str, Item]:
        items: dict[str, Item] = {}
        absent = []
        for split, entries in self._raw.splits.items():
            for entry in entries:
                if (path := entry.image.path) is None:
                    absent.append(entry.image.written)
                    continue
                name = relative_name(path, self.root)
                key = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
                is_labelled = bool(entry.boxes) and not entry.is_model_labelled
                items.setdefault(key, Item(key, name, path, split, entry, is_labelled))
        if not items:
            raise InputError(f"{self.data}: has no images to review. Pass the folder that holds them.")
        if absent:
            log.warning(
                f"The labels name {count_of(len(absent), 'image')} that cannot be found, such as {absent[0]}."
            )
        return items

    def _read_original(self, item: Item) -> tuple[Size, list[Json]]:
        sample, names = read_entry(self._raw, item.entry), list(self._raw.classes)
        regions = sample.regions
        rows = to_json(regions, [names[label] for label in regions.labels])
        for row in rows[len(sample.objects) :]:
            row["iscrowd"] = True
        for row in rows:
            score = row.pop("score", 1.0)  # YOLO's files have none
            if item.entry.is_model_labelled:
                row["score"] = score
        return (sample.width, sample.height), rows

    def _in_files(self, item: Item) -> dict[str, Json]:
        return {f"f{number}": self._renamed(row) for number, row in enumerate(self._original(item)[1])}

    def _suggested(self, item: Item) -> tuple[dict[str, Json], float]:
        """The latest model's suggestions or else the dataset's model-made labels, and their threshold."""
        earlier = self._in_files(item) if item.entry.is_model_labelled else {}
        if not (latest := self.suggestions.get(item.name)):
            return earlier, 0.0
        suggestions = {key: self._renamed(row, latest.renames) for key, row in latest.objects.items()}
        lend_masks(list(earlier.values()), list(suggestions.values()))
        return suggestions, latest.threshold

    def _audited(self) -> list[tuple[Item, Json]]:
        """The last audit's findings, read again whenever there is a new one."""
        file = self.root / FINDINGS_FILE
        stamp = file.stat().st_mtime_ns if file.is_file() else None
        if stamp != self._findings[0]:
            self._findings = stamp, []
            try:
                by_name = {item.name: item for item in self.items.values()}
                for finding in read_findings(self.root):
                    key = " ".join([finding["kind"], *(f"{value:.0f}" for value in finding["box"])])
                    if item := by_name.get(finding["file"]):
                        self._findings[1].append((item, finding | {"key": key}))
            except InputError as error:
                log.warning(str(error))
        return self._findings[1]

    def _renamed(self, row: Json, since: int = 0) -> Json:
        return row | {"label": self.corrections.name_of(row["label"], since)}

    def _incoming(self, row: Json, size: Size, edit: Edit) -> Json:
        row = checked(row, size)
        row = row if edit.renames is None else self._renamed(row, edit.renames)
        return row if row["label"] in self.classes else row | {"label": _tidied(row["label"])}

    def _place(self, item: Item) -> Json:
        return {"id": item.id, "file": item.name, "accepted": self.is_accepted(item)}

    def _labels_in(self, item: Item) -> list[str]:
        if correction := self.corrections.images.get(item.name):
            return [row["label"] for row in correction.objects]
        return [self.corrections.name_of(box.label) for box in item.entry.boxes]

    def _count_boxes(self) -> Counter[str]:
        return Counter(label for item in self.items.values() for label in self._labels_in(item))


def _patched(values: Mapping[str, object], changes: Mapping[str, object]) -> Json:
    return {key: value for key, value in {**values, **changes}.items() if value}


def _tidied(name: str) -> str:
    if not 0 < len(tidy := class_name(name)) <= _LONGEST_NAME:
        raise InputError(f"A class needs a name, of at most {_LONGEST_NAME} characters.")
    return tidy
