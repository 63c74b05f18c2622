"""A dataset under review: its images, each one's labels and suggestions, and the saving of edits."""

import hashlib
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from teamdetr.console import count_of, log
from teamdetr.detection.core.columns import layouts_of
from teamdetr.detection.data.annotations import Entry, annotation_of_record, class_name
from teamdetr.detection.data.formats import BARE
from teamdetr.detection.data.journal.corrections import Json
from teamdetr.detection.data.journal.overlay import Labels, Overlay, Size
from teamdetr.detection.data.journal.pictures import digest_of, stamp_of
from teamdetr.detection.data.journal.videos import Source, frame_index, read_source
from teamdetr.detection.data.paths import relative_name
from teamdetr.detection.data.reading import read_for_review
from teamdetr.detection.inference.video.reading import is_video
from teamdetr.detection.labelling.findings import FINDINGS_FILE
from teamdetr.detection.labelling.review.objects import checked, from_journal, to_journal
from teamdetr.detection.labelling.review.pictures import in_bounded_memory
from teamdetr.detection.labelling.review.suggestions import Suggestions, lend_masks, unanswered
from teamdetr.detection.labelling.review.video import Track, cut_into_frames, tracks_of
from teamdetr.errors import InputError
from teamdetr.files import PathLike, check_writable

_LONGEST_NAME = 200
_ANY_SIZE = 2**20, 2**20


class Frame(NamedTuple):
    video: str  # the folder of its frames, below the root
    number: int
    seconds: float


@dataclass(frozen=True, slots=True, eq=False)
class Item:
    """An image of the dataset."""

    id: str  # from the whole path, so a tab left open cannot write to another dataset
    name: str  # its path below the root
    path: Path
    split: str
    entry: Entry
    stamp: str  # of the file, when the dataset was read
    number: int  # its place in ``Review.items``
    frame: Frame | None

    @property
    def is_labelled(self) -> bool:
        """Whether the dataset came with boxes for it that are not a model's."""
        return bool(self.entry.boxes) and not self.entry.is_model_labelled


@dataclass(frozen=True, kw_only=True)
class Edit:
    """Only what changes, by key, None meaning removal. So it may come from a tab that is behind."""

    objects: dict[str, Json | None] = field(default_factory=dict)
    rejected: dict[str, Json | None] = field(default_factory=dict)
    settled: dict[str, bool | None] = field(default_factory=dict)
    accepted: bool | None = None
    renames: int | None = None  # how many changes of classes its author knew of; by default, all
    threshold: float | None = None  # from which its author saw suggestions; by default, the model's own
    digest: str | None = None  # of the picture that its author saw


class Review:
    """No image is opened until it is asked for. Any thread may call any method.

    A ``step`` is the key of one action of a page: the page's own name, a dash, and a number. One that is in
    the journal already is not made again, so a page may repeat a request whose answer it did not get.
    """

    def __init__(self, data: PathLike, every: int | None = None) -> None:
        self.data = Path(data).expanduser()
        if is_video(self.data) and self.data.is_file():
            self.data = cut_into_frames(self.data, every)
        elif every is not None:
            raise InputError(f"{data}: is not a video, so --every does not apply.")
        if self.data.suffix.lower() == ".zip" and self.data.is_file():
            raise InputError(f"{data}: corrections are saved beside the images. Unpack it first.")
        self.lock = threading.RLock()
        self.version = 0  # rises with every change to what the page may show
        self._listings = 0
        self._read()
        self.root = self.overlay.raw.root
        self.folder = self.root / FINDINGS_FILE.parent  # for what can be made again
        self.suggestions = Suggestions(self.folder / "suggestions.sqlite", self.root)

    @contextmanager
    def editing(self) -> Iterator["Review"]:
        """Be the only review of the dataset. The lock ends with the process, however that ends."""
        check_writable(self.overlay.journal.file)
        try:
            held = FileLock(self.folder / "review.lock", blocking=False).acquire()
        except Timeout as error:
            raise InputError(
                f"{self.data}: is being reviewed already. Use that page, in any number of tabs."
            ) from error
        with held:
            self.refresh()
            for warning in self.overlay.warnings(with_unfinished=False):
                log.warning(warning)
            self.overlay.pin()
            yield self

    @property
    def classes(self) -> list[str]:
        return self.overlay.classes

    @property
    def is_bare(self) -> bool:
        """Whether the folder holds images and no label files."""
        return self.overlay.raw.format == BARE

    def item(self, image: str) -> Item:
        if image not in self.items:
            raise InputError("The dataset has no such image. It may have been moved or deleted.")
        return self.items[image]

    def is_accepted(self, item: Item) -> bool:
        return self.overlay.is_accepted(item.path)

    def place(self, item: Item) -> Json:
        return {"id": item.id, "file": item.name, "number": item.number, "stamp": item.stamp}

    def refresh(self) -> None:
        """Take in what a sync, or the user's editor, has done to the journal."""
        with self.lock:
            if self.overlay.refresh():
                self._recount()

    def status(self) -> Json:
        with self.lock:
            self.refresh()
            waiting = [item for item in self.items.values() if not self.is_accepted(item)]
            changes = self.overlay.changes
            return {
                "name": self.root.name,
                "revision": self.version,
                "listing": self._listings,
                "renames": len(changes),
                "naming": len(changes) + sum(change.is_undone for change in changes),
                "layouts": self._layouts,
                "last_track": self._last_track,
                "acceptances": "".join(
                    "1" if self.is_accepted(item) else "0" for item in self.items.values()
                ),
                "classes": [{"name": name, "count": self._counts[name]} for name in self.classes],
                "images": len(self.items),
                "accepted": len(self.items) - len(waiting),
                "labelled": sum(item.is_labelled and item.split != "test" for item in waiting),
            }

    def view(self, image: str) -> Json:
        """An image's labels, which have no score, and the suggestions that they leave open."""
        item = self._opened(image)
        with self.lock:
            labels = self.overlay.labels(item.path)
            size = self.overlay.in_files(item.path).size
            if labels.size != size:
                raise InputError(
                    f"{item.name}: has {size[0]} x {size[1]} pixels, but was corrected at {labels.size[0]} x "
                    f"{labels.size[1]}. Put the corrected picture back, or give this one another name."
                )
            saved = from_journal(labels.objects)
            objects = {key: row for key, row in saved.items() if "score" not in row}
            suggestions, threshold = self._suggested(item, saved)
            carried = self.carried(item, size)
            return self.place(item) | {
                "digest": digest_of(item.path),
                "width": size[0],
                "height": size[1],
                "accepted": labels.accepted,
                "video": item.frame and {"name": item.frame.video, "seconds": item.frame.seconds},
                "model_labelled": item.entry.is_model_labelled,
                "objects": objects,
                "rejected": labels.rejected,
                "settled": dict.fromkeys(labels.settled, True),
                "suggestions": carried
                | unanswered(suggestions, objects | _between(carried), labels.rejected),
                "threshold": threshold,
            }

    def original(self, image: str) -> dict[str, Json]:
        """The labels that the dataset's own files give an image, unless a model made them."""
        item = self._opened(image)
        return {} if item.entry.is_model_labelled else from_journal(self.overlay.in_files(item.path).objects)

    def tracks(self, video: str) -> Mapping[int, Track]:
        with self.lock:
            if video not in self._tracks:
                self._tracks[video] = tracks_of(
                    (item.frame.number, item.path, self.overlay.labels(item.path))
                    for item in self.items.values()
                    if item.frame and item.frame.video == video and item.path in self.overlay.placed
                )
            return self._tracks[video]

    def carried(self, item: Item, size: Size | None = None) -> dict[str, Json]:
        """The boxes that a frame gets from its video's key frames, as suggestions.

        Without its ``size``, no image is opened, and they are only roughly placed.
        """
        if not item.frame:
            return {}
        own = {row.get("id") for row in self.overlay.sketch(item.path)}
        file = item.path if size and not self.is_accepted(item) else None
        tracks = self.tracks(item.frame.video).items()
        rows = {
            f"t{number}": track.at(item.frame.number, size or _ANY_SIZE, file)
            for number, track in tracks
            if number not in own
        }
        return {key: row for key, row in rows.items() if row}

    def has_saved(self, step: str) -> bool:
        return any(step in journal.steps for journal in self.overlay.journals)

    def save(self, edits: Mapping[str, Edit], step: str = "") -> None:
        """Apply an edit to each of these images: to all or to none. It is on the disk when this returns."""
        items = [self._opened(image) for image in edits]
        with self.lock:
            self.refresh()
            if self.has_saved(step):
                return
            pictures = [(item.path, self._edited(item, edits[item.id], step)) for item in items]
            before = [row["label"] for item in items for row in self.overlay.sketch(item.path)]
            self.overlay.save(pictures, step=step)
            self._counts.subtract(before)
            self._count(items)

    def change_class(self, was: str | None, now: str | None, *, joins: bool = False, step: str = "") -> None:
        """Add, rename or delete a class. It takes the name of another only if it ``joins`` that one."""
        now = None if now is None else _tidied(now)
        with self.lock:
            self.refresh()
            if self.has_saved(step):
                return
            if was is not None and was not in self.classes:
                raise InputError(
                    f"There is no class called '{was}'. It may have been renamed in another tab."
                )
            if was not in (None, now) and now in self.classes and not joins:
                raise InputError(f"There is a class called '{now}' already, so '{was}' keeps its name.")
            self.overlay.save([], [] if was == now else [self.overlay.class_line(was, now, step)], step)
            self._recount()

    def undo_class(self, key: str, step: str = "") -> None:
        """Take back the change of classes that the step ``key`` made."""
        with self.lock:
            self.refresh()
            if self.has_saved(step):
                return
            change = next((change for change in self.overlay.changes if change.key == key), None)
            if change is None or change.is_undone:
                raise InputError(f"That change of classes is no longer in {self.overlay.journal.file.name}.")
            if change.was in self.classes:
                raise InputError(f"A new class is called '{change.was}', so undoing this would join the two.")
            self.overlay.undo(change, step)
            self._recount()

    def renamed(self, rows: Mapping[str, Json], since: int, author: str | None = None) -> dict[str, Json]:
        """Under today's names, and without those of deleted classes."""
        names = {key: self.overlay.name_of(row["label"], since, author) for key, row in rows.items()}
        return {key: rows[key] | {"label": name} for key, name in names.items() if name}

    def _read(self) -> None:
        overlay = Overlay(read_for_review(self.data))
        items: dict[str, Item] = {}
        absent = []
        source_of = cache(read_source)
        for split, entries in overlay.raw.splits.items():
            for entry in entries:
                if (path := entry.image.path) is None:
                    absent.append(entry.image.written)
                    continue
                key = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
                name = relative_name(path, overlay.raw.root)
                frame = _frame_of(path, name, source_of(path.parent))
                items.setdefault(key, Item(key, name, path, split, entry, stamp_of(path), len(items), frame))
        if not items:
            raise InputError(f"{self.data}: has no images to review. Pass the folder that holds them.")
        if absent:
            log.warning(
                f"The labels name {count_of(len(absent), 'image')} that cannot be found, such as {absent[0]}."
            )
        self.overlay = overlay
        self.items = items
        self._listings += 1
        self._recount()

    def _recount(self) -> None:
        self._counts: Counter[str] = Counter()
        self._last_track = 0
        self._layouts = self.overlay.raw.layouts
        self._count(self.items.values())

    def _count(self, items: Iterable[Item]) -> None:
        for item in items:
            rows = self.overlay.sketch(item.path)
            if item.path in self.overlay.placed:
                self._layouts = layouts_of((annotation_of_record(row).columns for row in rows), self._layouts)
            for row in rows:
                self._counts[row["label"]] += 1
                if type(row.get("id")) is int:
                    self._last_track = max(self._last_track, row["id"])
        self._tracks: dict[str, Mapping[int, Track]] = {}
        self.version += 1

    def _opened(self, image: str) -> Item:
        """Decoded outside the lock. If its file was replaced meanwhile, the dataset is read again."""
        with self.lock:
            if stamp_of(self.item(image).path) != self.item(image).stamp:
                self._read()
            item = self.item(image)
            overlay = self.overlay
        in_bounded_memory(item.path, lambda: overlay.in_files(item.path))
        return item

    def _suggested(self, item: Item, saved: Mapping[str, Json]) -> tuple[dict[str, Json], float]:
        """The latest model's suggestions or else the dataset's model-made labels, and their threshold."""
        earlier = {key: row for key, row in saved.items() if "score" in row}
        if item.entry.is_model_labelled:
            earlier = from_journal(self.overlay.in_files(item.path).objects) or earlier
        if not (latest := self.suggestions.get(item.name)):
            return earlier, 0.0
        suggestions = self.renamed(latest.objects, latest.renames)
        lend_masks(list(earlier.values()), list(suggestions.values()))
        return suggestions, latest.threshold

    def _edited(self, item: Item, edit: Edit, step: str) -> Labels:
        view = self.view(item.id)
        if edit.digest not in (None, view["digest"]):
            raise InputError(f"{item.name} is no longer the picture that was edited: the file was replaced.")
        size = view["width"], view["height"]
        objects = self._patched(view["objects"], edit.objects, size, edit, step)
        rejected = self._patched(view["rejected"], edit.rejected, size, edit, step)
        is_accepted = view["accepted"] if edit.accepted is None else edit.accepted
        if item.entry.is_model_labelled and not is_accepted:
            # It stays in training, so it keeps the model's other boxes: those that the user saw.
            suggestions, threshold = self._suggested(item, {})
            threshold = threshold if edit.threshold is None else edit.threshold
            standing = unanswered(suggestions, objects, rejected)
            objects |= {key: row for key, row in standing.items() if row["score"] >= threshold}
        return Labels(
            size=size,
            accepted=is_accepted,
            objects=to_journal(objects, size),
            rejected=rejected,
            settled=tuple(key for key, is_settled in (view["settled"] | edit.settled).items() if is_settled),
        )

    def _patched(
        self, rows: Mapping[str, Json], changes: Mapping[str, Json | None], size: Size, edit: Edit, step: str
    ) -> dict[str, Json]:
        new = {key: checked(row, size) for key, row in changes.items() if row is not None}
        if edit.renames is not None:
            new = self.renamed(new, edit.renames, step.rpartition("-")[0])
        for row in new.values():
            if row["label"] not in self.classes:
                row["label"] = _tidied(row["label"])
        return {key: row for key, row in {**rows, **new}.items() if key in new or key not in changes}


def _frame_of(path: Path, name: str, source: Source | None) -> Frame | None:
    if source is None or (number := frame_index(path)) is None:
        return None
    return Frame(f"{name.rpartition('/')[0]}/", number, source.seconds.get(str(number), 0))


def _between(carried: Mapping[str, Json]) -> dict[str, Json]:
    return {key: row for key, row in carried.items() if row["carried"] == "between"}


def _tidied(name: str) -> str:
    if not 0 < len(tidy := class_name(name)) <= _LONGEST_NAME:
        raise InputError(f"A class needs a name, of at most {_LONGEST_NAME} characters.")
    return tidy
