"""The dataset that ``label`` writes, or adds a batch to."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from teamdetr.console import count_of, log
from teamdetr.detection.data.adding import open_files, stage_batch
from teamdetr.detection.data.annotations import RawDataset
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.data.formats import read_raw, write_raw
from teamdetr.detection.data.image_checks import check_images
from teamdetr.detection.data.paths import SPLITS, relative_name
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.writers import move_order, new_raw, own_folders, stage_images, warn_of_losses
from teamdetr.detection.labelling.photos import Photo
from teamdetr.detection.labelling.resuming import Journal
from teamdetr.errors import InputError
from teamdetr.files import check_writable, list_folder
from teamdetr.publishing import publishing

_WORK = Path(".teamdetr", "labelling")
_SOURCES_FILE = Path(".teamdetr", "labelled.jsonl")  # the digests of the files that went into the dataset


class Destination:
    """What is added appears in ``folder`` when ``open_destination``'s block ends."""

    def __init__(self, folder: Path, staging: Path, format: str | None) -> None:
        self.folder = folder
        self.work = folder / _WORK  # for what an interrupted command carries on from
        self._staging = staging
        self._earlier = self._read_earlier()
        self.format = self._earlier.format if self._earlier else format or "coco"
        if format not in (None, self.format):
            raise InputError(f"{folder}: has the format {self.format}. Leave out --format to add to it.")

    def lacks(self, photos: Sequence[Photo]) -> list[Photo]:
        """Those that it has never had. One that was deleted from it, or saved in another form, is known."""
        if self._earlier is None:
            return list(photos)
        paths = [entry.image.path for entry in self._earlier.entries if entry.image.path]
        checked = check_images(paths, self._earlier.root).values()
        held = {facts.digest for facts in checked if not isinstance(facts, InputError)}
        seen = Journal(self.folder / _SOURCES_FILE)
        new = [photo for photo in photos if photo.digest not in held and photo.digest not in seen]
        if old := len(photos) - len(new):
            log.info(
                f"{self.folder} has {old:,} of these {count_of(len(photos), 'image')} already, and keeps "
                "their labels. To label them anew, name another folder; 'data convert' joins the two."
            )
        return new

    def classes(self) -> frozenset[str]:
        """Those that it has, with the additions and the names that were given in ``review``."""
        if self._earlier is None:
            return frozenset()
        try:
            return frozenset(read_dataset(self.folder).classes)
        except InputError:  # it has no object yet, say
            return frozenset(self._earlier.classes)

    def add(self, batch: Sequence[tuple[Photo, Sample]], classes: Sequence[str], labelled_by: str) -> None:
        """The samples' labels are positions in ``classes``, which are all that the labeller looked for."""
        earlier = self._earlier = self._read_earlier()  # it may have been edited during the labelling
        known = self.classes()
        unlabelled = known - set(classes)
        split_of_group = {
            entry.group: split
            for split in SPLITS
            for entry in (earlier.splits.get(split, ()) if earlier else ())
        }
        splits: dict[str, list[Sample]] = {}
        for photo, sample in batch:
            split = (photo.group and split_of_group.get(photo.group)) or photo.split(earlier is None)
            sample = replace(sample, unlabelled_classes=sample.unlabelled_classes | unlabelled)
            splits.setdefault(split, []).append(sample)
        is_by_folder = earlier is not None and _has_only_subfolders(earlier)
        subfolders = {
            photo.path: photo.folders or ((photo.home,) if is_by_folder else ()) for photo, _ in batch
        }
        models = dict.fromkeys([*(earlier.labelled_by.split("; ") if earlier else ()), labelled_by])
        raw = new_raw(self._staging, classes, self.format, "; ".join(filter(None, models)))
        warn_of_losses([sample for _, sample in batch], self.format)
        if earlier:
            stage_batch(earlier, raw, splits, subfolders, set(classes) - known - earlier.classes.keys())
        else:
            stage_images(raw, splits, subfolders)
            write_raw(raw)
        self._record_sources([photo.digest for photo, _ in batch], is_first=earlier is None)
        _report(splits, self.folder)

    def _record_sources(self, digests: Sequence[str], is_first: bool) -> None:
        file = self._staging / _SOURCES_FILE
        file.parent.mkdir(exist_ok=True)
        if not is_first and (self.folder / _SOURCES_FILE).is_file():
            shutil.copyfile(self.folder / _SOURCES_FILE, file)
        Journal(file).update(dict.fromkeys(digests, True))

    def _read_earlier(self) -> RawDataset | None:
        """As its label files have it, without what ``review`` keeps beside them."""
        folder = self.folder
        if not any(list_folder(folder)):
            return None
        is_ours = (folder / _SOURCES_FILE).is_file()
        refusal = f"{folder}: is not an empty folder, nor a model-labelled dataset to add to. Choose another."
        try:
            earlier = read_raw(folder)
        except InputError as error:
            if is_ours:
                raise
            raise InputError(refusal) from error
        if not ((is_ours or earlier.labelled_by) and earlier.root.samefile(folder)):
            raise InputError(refusal)
        open_files(earlier)
        return earlier


@contextmanager
def open_destination(folder: Path, format: str | None, *, add: bool) -> Iterator[Destination]:
    """For one command at a time. Its hidden work folder goes when the block has succeeded."""
    check_writable(folder, is_folder=True)
    work = folder / _WORK
    made = [place for place in (work, *work.parents) if not place.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with publishing(folder, add=add, order=_order) as staging:
            yield Destination(folder, staging, format)
        shutil.rmtree(work, ignore_errors=True)
    except KeyboardInterrupt:
        log.info("Stopped. What is done has been saved, and the same command carries on from there.")
        raise
    finally:
        for place in made:
            with suppress(OSError):
                place.rmdir()  # if it is empty


def _has_only_subfolders(raw: RawDataset) -> bool:
    """Then a folder that is labelled by itself is one more camera, and keeps its name too."""
    paths = [entry.image.path for entry in raw.entries if entry.image.path]
    return bool(paths) and all(own_folders(relative_name(path, raw.root).split("/")[:-1]) for path in paths)


def _order(path: Path) -> tuple[bool, tuple[int, Path]]:
    """An image counts as added only when all of it is there."""
    return path == _SOURCES_FILE, move_order(path)


def _report(splits: dict[str, list[Sample]], folder: Path) -> None:
    counts = {split: len(splits[split]) for split in SPLITS if split in splits}
    boxes = sum(len(sample.objects) for samples in splits.values() for sample in samples)
    parts = ", ".join(f"{count:,} in {split}" for split, count in counts.items())
    where = "" if list(counts) == ["train"] else f" ({parts})"
    images = count_of(sum(counts.values()), "image")
    log.info(f"Saved {images}{where} and {count_of(boxes, 'box')} in {folder}")
    if not boxes:
        log.warning("Nothing was found, so these images have no labels. Try a lower threshold.")
