"""``teamdetr data split``: a dataset divided into train, val and test, with related images kept together."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from teamdetr.console import count_of, log, some_of
from teamdetr.detection.data.dataset import IN_MEMORY, Dataset, Sample, dataset_of
from teamdetr.detection.data.groups import BURST_SECONDS, Ties, find_ties, gap_length, in_time_order, sharing
from teamdetr.detection.data.holding_out import HeldOut, hold_out
from teamdetr.detection.data.paths import SPLITS, relative_name
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.summary import log_warnings, short_summary
from teamdetr.detection.data.writers import (
    check_destination,
    is_saved_again,
    own_folders,
    save_dataset,
)
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.files import PathLike, read_json, write_json
from teamdetr.stored import Format

PLACES_FILE = Path(".teamdetr", "splits.json")
_FORMAT = Format("the splits that `data split` made", {})
_GAP = "gap"  # the place of an image that is in no split
_ELSEWHERE = ""  # a record's "by", if the splits came with the data


@dataclass(frozen=True, kw_only=True)
class SplitRule:
    val: float = 0.2  # share of the images
    test: float = 0.1
    by: str = "auto"  # or "folder", "time", or a regular expression
    seed: int = 0

    def __post_init__(self) -> None:
        if not (self.val >= 0 and self.test >= 0 and 0 < self.val + self.test < 1):
            raise InputError(
                "val and test are shares of the images, such as 0.2, whose sum lies between 0 and 1; got "
                f"{self.val:g} and {self.test:g}."
            )
        try:
            re.compile(self.by)
        except re.error as error:
            raise InputError(
                f"--by is auto, folder, time or a regular expression; '{self.by}': {error}."
            ) from error


def split_dataset(
    data: PathLike | Dataset,
    out: PathLike,
    *,
    val: float | None = None,
    test: float | None = None,
    by: str | None = None,
    seed: int | None = None,
    anew: bool = False,
    format: str | None = None,
) -> Path:
    """Write a copy of a dataset with train, val and test splits that are balanced by class.

    On a dataset that has grown since it was split, options that are not given are those of that split.

    Args:
        data: A dataset in any format that is read, or a ``Dataset``.
        out: A new or empty folder, which is returned.
        val, test: The shares of the images to hold out; by default 0.2 and 0.1.
        by: What stays together. "auto", the default: videos, bursts and near-copies. "folder": each folder's
            images. "time": the latest images by EXIF time are held out. Or a regular expression, whose first
            group in a file's path names the image's group.
        anew: Ignore the splits that the data has. By default, images that were split before stay in place.
        format: As in ``convert_dataset``. By default "yolo" or "voc" for such data, and else "coco".

    >>> folder = teamdetr.split_dataset("scenes", "scenes-split", val=0.25, test=0, anew=True)
    >>> list(teamdetr.Dataset.load(folder).splits)
    ['train', 'val']
    """
    options = {"val": val, "test": test, "by": by, "seed": seed}
    asked: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    rule = SplitRule(**asked)
    check_destination(Path(out), format or "coco")
    dataset = data if isinstance(data, Dataset) else read_dataset(data)
    log_warnings(replace(dataset, warnings=_about_files(dataset.warnings)))
    is_stored = dataset.format != IN_MEMORY
    if is_stored and Path(out).resolve().is_relative_to(dataset.root.resolve()):
        raise InputError(
            f"{out}: lies inside the dataset, which could then not be read. Choose a folder beside it."
        )
    record = _read_record(dataset.root) if is_stored and not anew else None
    earlier: dict[str, str] = {}
    given: Collection[str] = ()
    if record and record["by"] == _ELSEWHERE:
        given = record["images"]
    elif record:
        rule, earlier = _continued(dataset, record, asked)
    places = choose_places(dataset, rule, earlier, anew=anew, given=given)
    format = format or (dataset.format if dataset.format in ("yolo", "voc") else "coco")
    divided = placed(dataset, places)
    save_dataset(divided, out, format)
    earlier = earlier | {sample.identity: place for sample, place in places.items()}
    if any(map(is_saved_again, divided.samples)):
        earlier |= _own_places(read_dataset(out))
    _save_places(Path(out), rule, earlier)
    if is_stored:
        with suppress(TeamDetrError):  # a dataset that cannot be written to does not grow either
            _save_places(dataset.root, rule, earlier)
    log.info(short_summary(replace(divided, path=Path(out), format=format, corrected_images=0)))
    return Path(out)


def carry_places(datasets: Sequence[Dataset], out: Path) -> None:
    """Tell a dataset that is made from these which of its images have a split already, for ``data split``."""
    stored = (dataset.root for dataset in datasets if dataset.format != IN_MEMORY)
    records = [record for root in stored if (record := _read_record(root))]
    divided = [dataset for dataset in datasets if {"train", "val"} <= dataset.splits.keys()]
    if len(divided) < len(datasets) and all(record["by"] == _ELSEWHERE for record in records):
        records += ({"by": _ELSEWHERE, "images": _own_places(dataset)} for dataset in divided)
    if records:
        first = next((record for record in records if record["by"] != _ELSEWHERE), records[0])
        places = {image: place for record in records for image, place in record["images"].items()}
        write_json(out / PLACES_FILE, _FORMAT.stamp({**first, "images": places}), indent=None)


def placed(dataset: Dataset, places: Mapping[Sample, str]) -> Dataset:
    """With each image in its place."""
    splits = {split: [sample for sample in dataset.samples if places[sample] == split] for split in SPLITS}
    return replace(dataset, splits=dataset_of(splits, dataset.classes).splits, warnings=(), shared_images=())


def choose_places(
    dataset: Dataset,
    rule: SplitRule,
    earlier: Mapping[str, str],
    *,
    anew: bool = False,
    given: Collection[str] = (),
) -> dict[Sample, str]:
    """Each image's split. ``earlier`` has that of the images which must not move, by their identity.

    The ``given`` images came with the splits that they are in, and move only to join their group.
    """
    samples = dataset.samples
    ties = _ties(dataset, rule.by)
    places = {sample: earlier[sample.identity] for sample in samples if sample.identity in earlier}
    counted = [sample for sample in samples if sample not in places]  # those that the shares are of
    if places:
        log.info(
            f"{count_of(len(places), 'image')} of an earlier split stay in place. --anew would move them."
        )
    elif not anew and "train" in dataset.splits and rule.by != "time":
        places = _held_out_already(dataset, ties)
        places = {sample: "train" for sample in samples if sample.identity in given} | places
        counted = [sample for sample in samples if sample.identity not in given]
    _join_relatives(samples, ties, places)
    for split, share in (("test", rule.test), ("val", rule.val)):
        has_none = share > 0 and split not in places.values()
        wanted = max(round(share * len(counted)), has_none) - sum(places.get(s) == split for s in counted)
        if wanted > 0:
            pool = [sample for sample in samples if places.get(sample, "train") == "train"]
            # A split of checked labels is worth more than a larger one that a model has labelled.
            is_checked = any(place == split and not s.is_model_labelled for s, place in places.items())
            barred = {s for s in pool if s in places or (is_checked and s.is_model_labelled)}
            chosen = _held_out(pool, ties, rule, wanted, barred)
            places |= dict.fromkeys(chosen.gap, _GAP) | dict.fromkeys(chosen.samples, split)
            if rule.by == "time":
                _join_relatives([s for s in samples if s.time is None or s in places], ties, places)
        if share and split not in places.values():
            groups = count_of(len(ties.groups(samples, by_scene=False)), "group")
            raise InputError(
                f"{dataset.path}: no {split} split can be made from its {count_of(len(samples), 'image')} in "
                f"{groups}, since every class must keep some for training. Try --{split} 0, "
                f"{'--anew, ' if earlier or given else ''}or another --by."
            )
    places = {sample: places.get(sample, "train") for sample in samples}
    _remark(dataset, places)
    return places


def _about_files(warnings: Sequence[str]) -> tuple[str, ...]:
    return tuple(warning for warning in warnings if not warning.startswith("Splits share"))


def _ties(dataset: Dataset, by: str) -> Ties:
    samples = dataset.samples
    if by == "time" and all(sample.time is None for sample in samples):
        raise InputError(f"{dataset.path}: no image has an EXIF time. Split it by folder or by a pattern.")
    if by in ("auto", "time"):
        return find_ties(samples, dataset.classes)
    key = _folder if by == "folder" else _match(by)
    keys = {sample: key(relative_name(sample.path, dataset.root)) for sample in samples}
    if not any(keys.values()):
        example = relative_name(samples[0].path, dataset.root)
        raise InputError(f"--by '{by}' matches no file, such as {example}. Or choose auto, folder or time.")
    log.info(f"The groups are: {some_of(sorted(set(filter(None, keys.values()))), 10)}.")
    ties = find_ties(samples, dataset.classes, sharing(samples, keys.__getitem__))
    # The groups that the user named come first, where near-copies would join them all.
    equal = list(sharing(samples, lambda sample: sample.identity))
    return Ties(copies=equal, sources=ties.sources, scenes=ties.copies + ties.scenes)


def _folder(name: str) -> str:
    """So that train/images/north and val/images/north are one."""
    return "/".join(own_folders(name.split("/")[:-1])) or "."


def _match(pattern: str) -> Callable[[str], str]:
    def key(name: str) -> str:
        found = re.search(pattern, name)
        return "/".join(filter(None, found.groups() or [found[0]])) if found else ""

    return key


def _held_out_already(dataset: Dataset, ties: Ties) -> dict[Sample, str]:
    """The dataset's own val and test images. A group that lies across splits goes where most of it is."""
    own = {sample: split for split, samples in dataset.splits.items() for sample in samples}
    places: dict[Sample, str] = {}
    for group in ties.groups(dataset.samples):
        counts = Counter(own[sample] for sample in group)
        if (most := max(reversed(SPLITS), key=counts.__getitem__)) != "train":
            places |= dict.fromkeys(group, most)
    if places:
        log.info(f"{count_of(len(places), 'image')} stay in val or test. --anew would choose them all again.")
    return places


def _join_relatives(samples: Sequence[Sample], ties: Ties, places: dict[Sample, str]) -> None:
    """An image with no place goes where its group is, if that is all in one split."""
    for by_scene in (True, False):
        for group in ties.groups(samples, by_scene=by_scene):
            splits = {places[sample] for sample in group if sample in places} - {_GAP}
            if splits in ({"val"}, {"test"}):
                places.update({sample: min(splits) for sample in group if sample not in places})


def _held_out(
    pool: Sequence[Sample], ties: Ties, rule: SplitRule, wanted: int, barred: set[Sample]
) -> HeldOut:
    if rule.by == "time":
        timed = [sample for sample in pool if sample.time is not None and sample not in barred]
        return _latest(timed, wanted)
    return hold_out(pool, ties, wanted, rule.seed, barred=barred, may_cut=rule.by == "auto")


def _latest(samples: Sequence[Sample], wanted: int) -> HeldOut:
    """About so many, from after the longest pause near there. With no pause between bursts, a gap is left."""
    ordered = in_time_order(samples)
    pauses = np.diff([sample.time or 0.0 for sample in ordered], prepend=math.inf)  # before each image
    distances = abs(len(ordered) - np.arange(len(ordered)) - wanted)
    for slack in (0.2, 0.5, 1):
        allowed = np.where(distances <= slack * wanted, pauses, 0)
        if allowed.max(initial=0) > BURST_SECONDS:
            is_long = allowed >= max(allowed.max() / 2, BURST_SECONDS)
            return HeldOut(set(ordered[np.where(is_long, distances, math.inf).argmin() :]), set())
    start = len(ordered) - wanted
    gap_start = start - gap_length(len(ordered))
    if gap_start <= 0:
        return HeldOut(set(), set())
    return HeldOut(set(ordered[start:]), set(ordered[gap_start:start]))


def _remark(dataset: Dataset, places: Mapping[Sample, str]) -> None:
    if gap := sum(place == _GAP for place in places.values()):
        log.info(f"A video or series is split by time, and {count_of(gap, 'image')} left out as a gap.")
    labels: dict[str, set[int]] = {place: set() for place in places.values()}
    for sample, place in places.items():
        labels[place].update(sample.objects.labels.tolist())
    for split in (split for split in SPLITS if split in labels):
        if absent := sorted(set().union(*labels.values()) - labels[split]):
            names = some_of([dataset.classes[label] for label in absent], 20)
            log.warning(f"The {split} split has no object of: {names}. Label them in more scenes.")


def _read_record(root: Path) -> dict[str, Any] | None:
    file = root / PLACES_FILE
    if not file.is_file():
        return None
    match record := _FORMAT.read(read_json(file), file):
        case {"by": "", "images": dict(places)} | {
            "by": str(),
            "val": int() | float(),
            "test": int() | float(),
            "seed": int(),
            "images": dict(places),
        } if all(place in (*SPLITS, _GAP) for place in places.values()):
            return record
    raise InputError(f"{file}: does not list the split of each image. Restore it, or split with --anew.")


def _continued(
    dataset: Dataset, record: Mapping[str, Any], asked: Mapping[str, Any]
) -> tuple[SplitRule, dict[str, str]]:
    """The rule to split by, and the places that stand.

    Other options are a wish for another split, unless the data has grown and is still grouped the same way.
    """
    rule = SplitRule(**asked)
    used = {key: record[key] for key in vars(rule)}
    flags = " ".join(f"--{key} {value}" for key, value in used.items())
    has_grown = any(sample.identity not in record["images"] for sample in dataset.samples)
    if has_grown and asked.get("by", used["by"]) == used["by"]:
        if SplitRule(**used | dict(asked)) != rule:
            log.info(f"Options that are not given are those of the earlier split: {flags}")
        return SplitRule(**used | dict(asked)), record["images"]
    if vars(rule) == used:
        return rule, record["images"]
    log.warning(f"This data was split before with other options. To keep its images in place, use: {flags}")
    return rule, {}


def _own_places(dataset: Dataset) -> dict[str, str]:
    return {sample.identity: split for split, samples in dataset.splits.items() for sample in samples}


def _save_places(root: Path, rule: SplitRule, places: Mapping[str, str]) -> None:
    write_json(root / PLACES_FILE, _FORMAT.stamp({**vars(rule), "images": places}), indent=None)
