"""A validation split for data that has none, and the record of it that later commands honour."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from teamdetr.console import count_of, log, some_of
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.paths import SPLIT_WORDS, SPLITS, relative_name
from teamdetr.errors import InputError, suggest
from teamdetr.files import read_json, write_json

SPLIT_FILE = "split.json"
_FORMAT_VERSION = 1
_SHARE = 0.2
_MOST_IMAGES = 1000  # more would only make each validation slower


def with_validation(dataset: Dataset, seed: int) -> Dataset:
    """The dataset with "train" and "val" splits. If it lacks one, the other is divided; "test" never is."""
    pool = _pool(dataset)
    if not pool:
        raise InputError(
            f"{dataset.path}: has only a test split, and that is never trained on. Pass the folder that "
            "holds the training split too, or take 'test' out of the names if this is training data."
        )
    if not _has_objects(pool):
        raise InputError(f"{dataset.path}: the training images have no objects. Check their labels.")
    held_out = set() if _has_own_validation(dataset) else _choose(pool, seed)
    for warning in unvalidated_classes(dataset, held_out):
        log.warning(warning)
    if _has_own_validation(dataset):
        return dataset
    if not held_out:
        log.warning(
            "There are too few images to set any aside, so the training images are used for validation too. "
            "Its scores will not show how the model does on new images."
        )
        return replace(dataset, splits={**dataset.splits, "train": pool, "val": pool})
    log.info(
        f"There is no separate validation split with objects, so {len(held_out):,} of the {len(pool):,} "
        f"images are set aside for one (seed {seed})."
    )
    return _divide(dataset, held_out)


def unvalidated_classes(dataset: Dataset, held_out: Collection[Sample] | None = None) -> list[str]:
    """A warning of classes that are trained on but not validated, by default as seed 0 divides the data."""
    pool = _pool(dataset)
    if has_own := _has_own_validation(dataset):
        held_out = dataset.splits["val"]
    elif held_out is None:
        held_out = _choose(pool, 0)
    trained, validated = ({k for s in part for k in s.objects.labels.tolist()} for part in (pool, held_out))
    if not validated or trained <= validated:
        return []
    names = some_of([dataset.classes[label] for label in sorted(trained - validated)], 20)
    advice = "Move some of their images to the val split" if has_own else "Label them in more images"
    return [
        f"Classes with no validation object have no say in the kept model or its threshold: {names}. "
        f"{advice}."
    ]


def save_split(dataset: Dataset, run_folder: Path) -> None:
    """Record the validation images, if they were chosen and not given."""
    if dataset.is_validation_chosen:
        digests = {
            relative_name(sample.path, dataset.root): sample.digest for sample in dataset.splits["val"]
        }
        write_json(run_folder / SPLIT_FILE, {"format_version": _FORMAT_VERSION, "validation": digests})


def honour_split(dataset: Dataset, run_folder: Path) -> Dataset:
    """The dataset divided as that run divided it; unchanged if the run chose no split or used other data.

    The data is recognised by the contents of its images, so it may have been moved, renamed or added to.
    """
    file = run_folder / SPLIT_FILE
    if _has_own_validation(dataset) or not file.is_file():
        return dataset
    recorded = _read_record(file)
    digests = set(recorded.values())
    pool = _pool(dataset)
    if not any(sample.digest in digests for sample in pool):
        return dataset
    held_out = {s for s in pool if s.digest in digests or relative_name(s.path, dataset.root) in recorded}
    if len(held_out) == len(pool):
        return dataset
    if (lost := len(recorded) - len(held_out)) > 0:
        log.warning(f"{file}: {dataset.path} now lacks {count_of(lost, 'validation image')} of this run.")
    return _divide(dataset, held_out)


def select_split(dataset: Dataset, name: str | None = None) -> tuple[str, Sequence[Sample]]:
    """The split to score, and its name: by default "val", or else "test". A lone split is always the one."""
    wanted = None if name is None else SPLIT_WORDS.get(name.lower())
    if name is not None and wanted is None:
        raise InputError(f"There is no split called '{name}'. {suggest(name, SPLITS)}")
    if wanted is None or len(dataset.splits) == 1:
        found = next(split for split in ("val", "test", "train") if split in dataset.splits)
        if wanted not in (None, found):
            log.warning(f"{dataset.path} has no separate {wanted} split, so all of its images are used.")
        wanted = found
    if wanted not in dataset.splits:
        raise InputError(f"{dataset.path}: has no {wanted} split. Choose from: {', '.join(dataset.splits)}.")
    return wanted, dataset.splits[wanted]


def _read_record(file: Path) -> dict[str, str]:
    match read_json(file):
        case {"format_version": int(version)} if version > _FORMAT_VERSION:
            raise InputError(f"{file}: was written by a newer version of teamdetr. Upgrade to read it.")
        case {"validation": dict(digests)} if all(isinstance(digest, str) for digest in digests.values()):
            return digests
    raise InputError(f"{file}: does not list the run's validation images. Restore it, or delete it.")


def _has_objects(samples: Sequence[Sample]) -> bool:
    return any(len(sample.objects) for sample in samples)


def _has_own_validation(dataset: Dataset) -> bool:
    return "train" in dataset.splits and _has_objects(dataset.splits.get("val", ()))


def _pool(dataset: Dataset) -> Sequence[Sample]:
    return dataset.splits.get("train") or dataset.splits.get("val", ())


def _divide(dataset: Dataset, held_out: set[Sample]) -> Dataset:
    pool = _pool(dataset)
    splits = {
        **dataset.splits,
        "train": [sample for sample in pool if sample not in held_out],
        "val": [sample for sample in pool if sample in held_out],
    }
    ordered = {name: splits[name] for name in SPLITS if name in splits}
    return replace(dataset, splits=ordered, is_validation_chosen=True)


def _choose(pool: Sequence[Sample], seed: int) -> set[Sample]:
    """Every class keeps at least half of its images for training, and is validated on if it can spare one."""
    copies = defaultdict(list)  # of one image, which must not end up on both sides
    for sample in pool:
        copies[sample.digest or sample.path].append(sample)
    groups = list(copies.values())
    groups = [groups[index] for index in np.random.default_rng(seed % 2**64).permutation(len(groups))]
    classes = [{label for sample in group for label in sample.objects.labels.tolist()} for group in groups]
    holders = defaultdict(list)
    for index, present in enumerate(classes):
        for label in present:
            holders[label].append(index)

    wanted = min(max(round(_SHARE * len(groups)), 1), _MOST_IMAGES)
    chosen: set[int] = set()
    taken: Counter[int] = Counter()

    def take(index: int) -> bool:
        can_spare = all(taken[label] < len(holders[label]) // 2 for label in classes[index])
        if len(chosen) == wanted or index in chosen or not can_spare:
            return False
        chosen.add(index)
        taken.update(classes[index])
        return True

    for label in sorted(holders, key=lambda label: (-len(holders[label]), label)):
        for index in holders[label]:
            if taken[label] or take(index):
                break
    for index in range(len(groups)):
        take(index)
    return {sample for index in chosen for sample in groups[index]} if taken else set()
