"""What the journal means for a dataset. `review` and every other command get their labels from here."""

import hashlib
import heapq
import os
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from teamdetr.console import count_of, some_of
from teamdetr.detection.data.annotations import Entry, RawDataset, annotation_of_record, number_classes
from teamdetr.detection.data.cleaning import clean_split
from teamdetr.detection.data.formats import BARE
from teamdetr.detection.data.image_checks import check_image
from teamdetr.detection.data.journal.corrections import (
    CORRECTIONS_FILE,
    ClassChange,
    Correction,
    Journal,
    Json,
)
from teamdetr.detection.data.journal.objects import is_same, merged, outline_of, rows_of, without_shapes
from teamdetr.detection.data.journal.pictures import digest_of, place, stamp_of, thumbnail_of
from teamdetr.detection.data.paths import Match, Tree, relative_name, split_of_folders
from teamdetr.errors import InputError

Size = tuple[int, int]  # the upright width and height

_MERGED = (
    "The label files of {count} were changed after `review` corrected them: {names}. The changes of both are "
    "kept; where both changed one box, the label file's stands."
)
_OVERRIDDEN = (
    "The label files do not give {count} the labels that `review` corrected: {names}. They were moved, or "
    "lost their label files, so the corrections stand."
)
_UNFINISHED = "Left out {count} that `review` has boxes for, but that are not accepted yet: {names}."
_LOST = (
    "{count} that `review` corrected cannot be found: {names}. The corrections are kept in "
    f"{CORRECTIONS_FILE}, and apply again if the pictures come back."
)


@dataclass(frozen=True, kw_only=True)
class Labels:
    """A picture's labels as they now stand. Objects are as in ``journal.objects``, by their keys."""

    size: Size
    accepted: bool
    objects: dict[str, Json]
    rejected: dict[str, Json] = field(default_factory=dict)
    settled: tuple[str, ...] = ()
    remark: str = ""  # the warning to give, if the label files have changed
    is_merged: bool = False  # whether it has taken in what they say now


class _Original(NamedTuple):
    size: Size
    rows: list[Json]


class Overlay:
    """The journals that speak of a dataset's pictures, laid over its label files.

    They lie in any folder above an image, so it does not matter by which folder or file the data was named.
    """

    def __init__(self, raw: RawDataset) -> None:
        self.raw = raw
        self._original = lru_cache(256)(self._read_original)
        folders = {raw.root} | {entry.image.path.parent for entry in raw.entries if entry.image.path}
        folders |= {parent for folder in folders for parent in folder.parents}
        found = [Journal(folder) for folder in sorted(folders) if os.path.isfile(folder / CORRECTIONS_FILE)]  # noqa: PTH113
        self.entries = {entry.image.path: entry for entry in reversed(raw.entries) if entry.image.path}
        self.journals = [journal for journal in found if self._is_relevant(journal)]
        above = [journal for journal in self.journals if raw.root.is_relative_to(journal.file.parent)]
        if not above:
            above = [Journal(raw.root)]
            self.journals += above
        self.journal = above[-1]  # the one that is written to
        self._place()

    @property
    def revision(self) -> int:
        return sum(journal.lines for journal in self.journals)

    def refresh(self) -> bool:
        """Take in what another program has written to the journals. Returns whether there was anything."""
        if has_changed := any([journal.refresh() for journal in self.journals]):  # noqa: C419 (all of them)
            self._place()
        return has_changed

    def name_of(self, name: str, since: int = 0, author: str | None = None) -> str | None:
        """Today's name of a class that had this one after ``since`` changes; None if it was deleted.

        Changes whose keys begin with ``author`` are passed over: a page knows those that it made itself.
        """
        changes = self._changes_from(since)
        others = (change for change in changes if not (author and change.key.startswith(author)))
        return _renamed(name, others)

    def is_accepted(self, path: Path) -> bool:
        return self.placed[path].accepted if path in self.placed else self.entries[path].is_accepted

    def sketch(self, path: Path, size: Size = (1, 1)) -> list[Json]:
        """Each object's label, box and perhaps score, without opening the image. They may be unclean."""
        if path in self.placed:
            return list(self.labels(path).objects.values())
        entry = self.entries[path]
        changes = self._changes_of_files(path)
        width, height = size if entry.is_normalised else (1, 1)
        rows: list[Json] = []
        for box in entry.boxes:
            if name := _renamed(box.label, changes):
                x1, y1, x2, y2 = box.xyxy
                rows.append({"label": name, "box": [x1 * width, y1 * height, x2 * width, y2 * height]})
                if entry.is_model_labelled:
                    rows[-1]["score"] = box.score if box.score < 1 else 1.0
        return rows

    def in_files(self, path: Path, before: ClassChange | None = None) -> Labels:
        """What the label files alone give a picture. An ``InputError`` says why it is unusable."""
        size, rows = self._original(path, stamp_of(path))
        objects = {f"f{number}": row for number, row in enumerate(rows)}
        changes = self._until(before, self._changes_of_files(path))
        return Labels(size=size, accepted=self.entries[path].is_accepted, objects=_named(objects, changes))

    def labels(self, path: Path, before: ClassChange | None = None) -> Labels:
        """A picture's labels now or, if given, just ``before`` a change of classes."""
        correction = self.placed.get(path)
        while correction and before and not _precedes(correction, before):
            correction = correction.earlier
        if not correction:
            return self.in_files(path, before)
        changes = self._until(before, [c for c in self._changes_from(0) if _precedes(correction, c)])
        labels = Labels(
            size=(correction.size[0], correction.size[1]),
            accepted=correction.accepted,
            objects=_named(_by_key(correction.objects), changes),
            rejected=_named(_by_key(correction.rejected), changes),
            settled=tuple(map(str, correction.settled)),
        )
        entry = self.entries[path]
        if correction.base is None or correction.base_hash == _hash_of(entry):
            return labels
        try:
            files = list(self.in_files(path, before).objects.values())
        except InputError:
            return labels
        base = list(_named(_by_key(correction.base), changes).values())
        if is_same(base, files, labels.size) or (entry.is_model_labelled and not base):
            return labels
        if is_same(base, without_shapes(files), labels.size):
            return replace(labels, objects=merged(labels.objects, base, files, labels.size), is_merged=True)
        # A moved picture may have come under its neighbour's label file.
        if path != correction.path or entry.lacks_label_file or self.raw.format == BARE:
            return replace(labels, remark=_OVERRIDDEN)
        if labels.accepted:  # what a person adds to a model's file is no suggestion
            files = [{key: value for key, value in row.items() if key != "score"} for row in files]
        objects = merged(labels.objects, base, files, labels.size)
        return replace(labels, objects=objects, remark=_MERGED, is_merged=True)

    def is_unfinished(self, path: Path) -> bool:
        """Whether boxes were drawn on a picture that had none, and nobody has said that they are all."""
        correction = self.placed.get(path)
        entry = self.entries[path]
        if not correction or correction.accepted or entry.boxes or entry.is_model_labelled:
            return False
        return bool(correction.objects) and not (correction.base or correction.settled)

    def save(
        self, pictures: Iterable[tuple[Path, Labels]], other_lines: Sequence[Json] = (), step: str = ""
    ) -> None:
        """Append the lines, and then these pictures' new labels, in one write. Its end names the ``step``."""
        keys = set(self.journal.pictures)
        lines = {path: self._line(path, labels, keys) for path, labels in pictures}
        used = dict.fromkeys(row["label"] for line in lines.values() for row in line["objects"])
        added = [self.class_line(None, name) for name in used if name not in self.classes and not other_lines]
        written = [*other_lines, *added, *lines.values()] or [{}]
        if step:
            written[-1] = written[-1] | {"step": step}
        expected = self.journal.lines + len(written)
        self.journal.append(written)
        if other_lines or added or self.journal.lines != expected:
            self._place()
        else:
            self.placed |= {path: self.journal.pictures[line["picture"]] for path, line in lines.items()}

    def undo(self, change: ClassChange, step: str = "") -> None:
        """Take back a change of classes, also on the pictures that were saved since under the new name."""
        pictures = []
        for path, correction in self.placed.items():
            if change.was is None or _precedes(correction, change):
                continue
            with suppress(InputError):
                labels = self.labels(path)
                objects = dict(labels.objects)
                for key, row in self.labels(path, change).objects.items():
                    if row["label"] == change.was and change.now is None:
                        objects.setdefault(key, row)
                    elif row["label"] == change.was and objects.get(key, row)["label"] == change.now:
                        objects[key] = objects[key] | {"label": change.was}
                if objects != labels.objects:
                    pictures.append((path, replace(labels, objects=objects)))
        self.save(pictures, [{"key": change.key, "undone": True}], step)

    def class_line(self, was: str | None, now: str | None, key: str | None = None) -> Json:
        """The line that adds, renames, joins or deletes a class, on the pictures that have it now."""
        line: Json = {"class": now, "key": key or _new_key()}
        if was is not None:
            line |= {"was": was, "joins": now in self.classes, "in": self._scope(was)}
        return line

    def pin(self) -> None:
        """Note where moved pictures now are, and give what version 1 saved a hold on its pictures."""
        lines = [
            {"key": change.key, "in": self._scope(change.was, change)}
            for change in self.journal.changes.values()
            if change.was is not None and change.scope is None
        ]
        pictures = []
        for path, correction in self.placed.items():
            if correction.path != path or correction.stamp != stamp_of(path):
                with suppress(InputError):
                    if self.in_files(path).size == (labels := self.labels(path)).size:
                        pictures.append((path, labels))
        if lines or pictures:
            self.save(pictures, lines)

    def warnings(self, *, with_unfinished: bool = True) -> list[str]:
        remarked: dict[str, list[Path]] = {_LOST: [correction.path for correction in self.lost]}
        for path in self.placed:
            remark = _UNFINISHED if with_unfinished and self.is_unfinished(path) else self.labels(path).remark
            remarked.setdefault(remark, []).append(path)
        return [
            remark.format(
                count=count_of(len(paths), "image"),
                names=some_of(sorted(relative_name(path, self.raw.root) for path in paths)),
            )
            for remark, paths in remarked.items()
            if remark and paths
        ]

    def corrected(self) -> RawDataset:
        """The dataset to train on and to export: without the images that are half drawn."""
        raw = self.raw
        if not self.revision:
            return raw
        unfinished = set(filter(self.is_unfinished, self.placed))
        splits = {
            split: [self._corrected(entry) for entry in entries if entry.image.path not in unfinished]
            for split, entries in raw.splits.items()
        }
        splits = {split: entries for split, entries in splits.items() if entries or not raw.splits[split]}
        classes = self.classes
        own_ids = [(name, own) for was, own in raw.classes.items() if (name := self.name_of(was)) in classes]
        used = (box.label for entries in splits.values() for entry in entries for box in entry.boxes)
        numbered = number_classes([*own_ids, *((name, "") for name in dict.fromkeys([*classes, *used]))])  # type: ignore[list-item]
        return replace(raw, splits=splits, classes=numbered, warnings=raw.warnings + self.warnings())

    def _corrected(self, entry: Entry) -> Entry:
        path = entry.image.path
        if path is None:
            return replace(entry, boxes=[])  # or its classes would live on under their old names
        if not (path in self.placed or self.changes):
            return entry
        entry = replace(entry)
        correction = self.placed.get(path)
        if correction and correction.accepted:
            entry.unlabelled_classes -= set(map(str, correction.looked_for))
        if self.changes:
            changes = self._changes_of_files(path)
            renamed = ((box, _renamed(box.label, changes)) for box in entry.boxes)
            entry.boxes = [
                box if name == box.label else replace(box, label=name) for box, name in renamed if name
            ]
            ids = entry.category_ids or {}
            own_ids = {self.name_of(name): own for name, own in reversed(list(ids.items()))}
            entry.category_ids = {name: own for name, own in own_ids.items() if name}
            entry.unlabelled_classes = frozenset(filter(None, map(self.name_of, entry.unlabelled_classes)))
        if correction:
            labels = self.labels(path)
            awaits_labels = entry.awaits_labels and not labels.accepted
            entry.set_boxes(list(map(annotation_of_record, labels.objects.values())), labels.size)
            entry.awaits_labels = awaits_labels
            entry.source = correction.journal.file
            entry.group = entry.group or correction.group
            entry.is_accepted = labels.accepted
            has_scores = any("score" in row for row in labels.objects.values())
            entry.is_model_labelled = (entry.is_model_labelled or has_scores) and not labels.accepted
        return entry

    def _is_relevant(self, journal: Journal) -> bool:
        """One in a folder further up may be that of another dataset."""
        root = self.raw.root
        if journal.file.is_relative_to(root):
            return True
        is_part = root.parent == journal.file.parent and split_of_folders([root.name])
        if is_part or place(list(journal.pictures.values()), self.entries)[0]:
            return True
        scopes = [change.scope for change in journal.changes.values() if change.scope]
        return any(self._path_mark(path, journal) in scope for scope in scopes for path in self.entries)

    def _place(self) -> None:
        changes = (journal.changes.values() for journal in self.journals)
        self.changes = list(heapq.merge(*changes, key=lambda change: change.time))
        corrections = [correction for journal in self.journals for correction in journal.pictures.values()]
        self.placed, lost = place(corrections, self.entries)
        self._follow_renamed(corrections)
        followed = set(self.placed.values())
        self.lost = [found for found in lost if found not in followed and self._was_here(found)]
        self.classes = self._list_classes()

    def _list_classes(self) -> list[str]:
        """Those of the label files under today's names, those that were added, and any other in use."""
        names: list[str | None] = list(self.raw.classes)
        for change in self._changes_from(0):
            names = [change.now if name == change.was else name for name in names if name is not None]
            if change.was is None:
                names.append(change.now)
        paths = self.entries if self.changes else self.placed
        names += (row["label"] for path in paths for row in self.sketch(path))
        return [name for name in dict.fromkeys(names) if name is not None]

    def _was_here(self, correction: Correction) -> bool:
        root = self.raw.root
        return correction.path.is_relative_to(root) or correction.journal.file.parent == root

    def _follow_renamed(self, corrections: list[Correction]) -> None:
        """A COCO or VOC file goes on naming an image that was renamed."""
        absent = {Path(entry.image.written).stem: entry for entry in self.raw.entries if not entry.image.path}
        stems = {found: Path(found.listed_as or found.file).stem for found in corrections}
        named = {found for found in corrections if stems[found] in absent} - {*self.placed.values()}
        if not named:
            return
        unlisted = set(Tree(self.raw.root).images) - self.entries.keys()
        for path, correction in place(list(named), unlisted)[0].items():
            if entry := absent.pop(stems[correction], None):
                entry.image = Match(entry.image.written, path)
                self.entries[path] = entry
                self.placed[path] = correction

    def _changes_from(self, first: int) -> list[ClassChange]:
        return [change for change in self.changes[first:] if not change.is_undone]

    def _until(self, before: ClassChange | None, changes: list[ClassChange]) -> list[ClassChange]:
        earlier = self.changes[: self.changes.index(before)] if before else None
        return changes if earlier is None else [change for change in changes if change in earlier]

    def _changes_of_files(self, path: Path) -> list[ClassChange]:
        """A change holds for the pictures that had the class then. On later ones, the name is a new class."""
        if not self.changes:
            return []
        names = {box.label for box in self.entries[path].boxes}
        changes = []
        for change in self._changes_from(0):
            if change.was in names and self._is_in_scope(path, change, names):
                changes.append(change)
                names = {change.now if name == change.was else name for name in names}  # type: ignore[misc]
        return changes

    def _is_in_scope(self, path: Path, change: ClassChange, names: set[str]) -> bool:
        if change.scope is None or self._path_mark(path, change.journal) in change.scope:
            return True
        is_done_in_files = change.now in names and not change.joins
        return not is_done_in_files and digest_of(path)[:16] in change.scope

    def _scope(self, name: str, before: ClassChange | None = None) -> list[str]:
        """Each picture is marked twice, so that either its bytes or its path and labels may change."""
        marks = set()
        for path, entry in self.entries.items():
            changes = self._until(before, self._changes_of_files(path))
            names = {_renamed(box.label, changes) for box in entry.boxes}
            if path in self.placed:
                with suppress(InputError):
                    names |= {row["label"] for row in self.labels(path, before).objects.values()}
            if name in names:
                marks |= {digest_of(path)[:16], self._path_mark(path, self.journal)}
        return sorted(marks - {""})

    def _path_mark(self, path: Path, journal: Journal) -> str:
        boxes = [(box.label, box.x, box.y, box.width, box.height) for box in self.entries[path].boxes]
        return _hashed(f"{relative_name(path, journal.file.parent)} {boxes}")

    def _line(self, path: Path, labels: Labels, keys: set[str]) -> Json:
        entry = self.entries[path]
        correction = self.placed.get(path)
        file = relative_name(path, self.journal.file.parent)
        stamp = stamp_of(path)
        if correction and correction.journal is self.journal:
            key = correction.picture
        else:
            key = _hashed(f"{digest_of(path)} {file}")  # the same on two computers that share the folder
            key = _new_key() if key in keys else key
        is_known = correction is not None and correction.digest == digest_of(path)
        marks = {
            "group": entry.group or (correction and correction.group),
            "listed_as": Path(entry.image.written).stem != path.stem and entry.image.written,
            "looked_for": correction.looked_for
            if correction and correction.accepted
            else sorted(entry.unlabelled_classes),
        }
        return {
            "picture": key,
            "file": file,
            "size": list(labels.size),
            "accepted": labels.accepted,
            "objects": [{"key": key, **row} for key, row in labels.objects.items()],
            "rejected": [{"key": key, **row} for key, row in labels.rejected.items()],
            "settled": list(labels.settled),
            **{name: value for name, value in marks.items() if value},
            "base": self._base(path),
            "base_hash": _hash_of(entry),
            "digest": digest_of(path),
            "stamp": stamp,
            "thumbnail": correction.thumbnail if correction and is_known else thumbnail_of(path),
        }

    def _base(self, path: Path) -> list[Json]:
        """What the label files give a picture, unless it has come under another picture's."""
        correction = self.placed.get(path)
        if correction and correction.base is not None and not self.labels(path).is_merged:
            changes = [change for change in self._changes_from(0) if _precedes(correction, change)]
            return list(_named(_by_key(correction.base), changes).values())
        files = self.in_files(path)
        return [outline_of(row, files.size) for row in files.objects.values()]

    def _read_original(self, path: Path, stamp: str) -> _Original:
        entry = self.entries[path]
        alone = replace(self.raw, splits={"train": [entry]}, warnings=[])
        facts = check_image(path)
        if not (samples := clean_split(alone, "train", {path: facts})):
            if isinstance(facts, InputError) or path not in self.placed:
                raise InputError(alone.warnings[0])
            return _Original((facts.width, facts.height), [])  # it came under the labels of another size
        (sample,) = samples
        names = list(self.raw.classes)
        regions = sample.regions
        rows = rows_of(regions, [names[label] for label in regions.labels])
        for row in rows[len(sample.objects) :]:
            row["iscrowd"] = True
        for row in rows:
            score = row.pop("score", 1.0)  # YOLO's files have none
            if entry.is_model_labelled:
                row["score"] = score
        return _Original((sample.width, sample.height), rows)


def _precedes(correction: Correction, change: ClassChange) -> bool:
    if change.journal is correction.journal:
        return correction.line < change.line
    return correction.time < change.time and (change.scope is None or correction.digest[:16] in change.scope)


def _renamed(name: str, changes: Iterable[ClassChange]) -> str | None:
    for change in changes:
        if name == change.was:
            if change.now is None:
                return None
            name = change.now
    return name


def _named(objects: dict[str, Json], changes: Sequence[ClassChange]) -> dict[str, Json]:
    return {
        key: row | {"label": name}
        for key, row in objects.items()
        if (name := _renamed(row["label"], changes))
    }


def _by_key(rows: Sequence[Json]) -> dict[str, Json]:
    return {str(row.pop("key", f"j{number}")): row for number, row in enumerate(map(dict, rows))}


def _hash_of(entry: Entry) -> str:
    return _hashed(repr(entry.boxes))


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def _new_key() -> str:
    return uuid.uuid4().hex[:16]
