"""The images that a run validates on, and the record of them that later commands honour."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from teamdetr.console import count_of, log, some_of
from teamdetr.detection.data.dataset import Dataset, Division, Sample
from teamdetr.detection.data.groups import find_ties
from teamdetr.detection.data.holding_out import HeldOut, hold_out
from teamdetr.detection.data.paths import SPLIT_WORDS, SPLITS, relative_name
from teamdetr.errors import InputError, suggest
from teamdetr.files import read_json, write_json
from teamdetr.stored import Fields, Format

SPLIT_FILE = "split.json"
_SHARE = 0.2
_MOST_IMAGES = 1000  # more would only make each validation slower


def _add_what_is_unused(fields: Fields) -> Fields:
    return {**fields, "gap": [], "skipped": [], "amends_given": False}


_FORMAT = Format("a run's validation images", {}, [_add_what_is_unused])


def with_validation(
    dataset: Dataset, seed: int, seen: Collection[str] = (), parent_run: Path | None = None
) -> Dataset:
    """The dataset with "train" and "val" splits, which share no image. "test" is never touched.

    If there is no "val" split, images are set aside for one. When training starts from another model, the
    images that it has ``seen`` (their short digests) are not validated on, what its run set aside stays
    aside, and some of the new images join those.
    """
    pool = _pool(dataset)
    if not pool:
        raise InputError(
            f"{dataset.path}: has only a test split, and that is never trained on. Pass the folder that "
            "holds the training split too, or take 'test' out of the names if this is training data."
        )
    if not _has_objects(pool):
        raise InputError(f"{dataset.path}: the training images have no objects. Check their labels.")
    if dataset.division:
        return dataset
    division = _division(dataset, seed, seen, _recorded(dataset, parent_run) if parent_run else None)
    divided = _divided(dataset, division)
    if not _has_objects(divided.splits.get("val", ())):
        if seen:
            log.warning(
                "The model has trained on all that could be validated on, so the scores will flatter it."
            )
            return with_validation(dataset, seed)
        log.warning(
            "There are too few images to set any aside that the model does not train on, so training images "
            "are used for validation too. Its scores will not show how the model does on new images."
        )
        return replace(dataset, splits={**dataset.splits, "train": pool, "val": _given(dataset) or pool})
    for warning in unvalidated_classes(divided):
        log.warning(warning)
    if not (division.validation or division.skipped):
        return dataset
    _announce(dataset, divided, seed)
    return divided


def unvalidated_classes(dataset: Dataset) -> list[str]:
    """A warning of classes that are trained on but not validated, if need be as seed 0 divides the data."""
    has_own = dataset.division.amends_given if dataset.division else bool(_given(dataset))
    if not _given(dataset):
        dataset = _divided(dataset, _division(dataset, 0, (), None))
    trained, validated = (_labels(dataset.splits.get(split, ())) for split in ("train", "val"))
    if not validated or trained <= validated:
        return []
    names = some_of([dataset.classes[label] for label in sorted(trained - validated)], 20)
    advice = "Move some of their images to the val split" if has_own else "Label them in more scenes"
    return [
        f"Classes with no validation object have no say in the kept model or its threshold: {names}. "
        f"{advice}."
    ]


def save_split(dataset: Dataset, run_folder: Path) -> None:
    """Record the validation images, unless they are just those that the dataset gives."""
    if division := dataset.division:
        chosen = [sample for sample in dataset.splits["val"] if sample.identity in division.validation]
        fields = {
            "validation": {relative_name(sample.path, dataset.root): sample.identity for sample in chosen},
            "gap": sorted(division.gap),
            "skipped": sorted(division.skipped),
            "amends_given": division.amends_given,
        }
        write_json(run_folder / SPLIT_FILE, _FORMAT.stamp(fields))


def honour_split(dataset: Dataset, run_folder: Path) -> Dataset:
    """The dataset divided as that run divided it; unchanged if the run chose no split or used other data.

    Images are recognised by their contents alone, so they may have been moved, renamed or added to.
    """
    division = _recorded(dataset, run_folder)
    if not division:
        return dataset
    if lost := division.validation - _identities(dataset.samples):
        log.warning(f"{dataset.path} now lacks {count_of(len(lost), 'validation image')} of {run_folder}.")
    return _divided(dataset, division)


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


def _division(dataset: Dataset, seed: int, digests: Collection[str], earlier: Division | None) -> Division:
    pool, given = _pool(dataset), _given(dataset)
    earlier_choice = earlier.validation if earlier else frozenset()
    seen = {sample for sample in (*pool, *given) if sample.short_digest in digests}
    kept = {sample for sample in pool if sample.identity in earlier_choice and sample not in seen}
    gap = {sample for sample in pool if earlier and sample.identity in earlier.gap}
    skipped = _identities(given) & (_identities(seen) | _identities(pool) - _identities(kept))
    usable = [sample for sample in given if sample.identity not in skipped]
    new = set(pool) - seen - kept - gap
    has_new_class = bool(seen and _labels(new) - _labels(usable) - _labels(kept))
    if has_new_class or not _has_objects(usable):
        chosen = _choose(dataset, seed, new, kept, seen, is_all_new_known=bool(earlier or usable))
        kept |= chosen.samples
        gap |= chosen.gap
    validation = _identities(kept)
    return Division(validation, _identities(gap) - validation, skipped, amends_given=bool(given))


def _choose(
    dataset: Dataset,
    seed: int,
    new: set[Sample],
    kept: set[Sample],
    seen: set[Sample],
    is_all_new_known: bool,
) -> HeldOut:
    """Which of the ``new`` images join those ``kept`` for validation."""
    pool = _pool(dataset)
    ties = find_ties(pool, dataset.classes)
    joining: set[Sample] = set()
    for by_scene in (True, False) if kept else ():
        for group in ties.groups(pool, by_scene=by_scene):
            if not kept.isdisjoint(group) and seen.isdisjoint(group):
                joining |= new.intersection(group)
    rest = [sample for sample in pool if sample not in kept and sample not in joining]
    if _labels(joining) - _labels(rest):  # a class must not be lost to training
        joining, rest = set(), [sample for sample in pool if sample not in kept]
    # Without the parent's record, its validation images are among those that seem new.
    wanted = _SHARE * len(new) if is_all_new_known else min(_SHARE * len(pool), len(new) / 2)
    wanted = min(max(round(wanted), 1), _MOST_IMAGES) - len(joining)
    chosen = hold_out(rest, ties, max(wanted, 0), seed, barred=set(rest) - new)
    return HeldOut(chosen.samples | joining, chosen.gap)


def _announce(dataset: Dataset, divided: Dataset, seed: int) -> None:
    assert divided.division
    pool = _pool(dataset)
    if skipped := sum(sample.identity in divided.division.skipped for sample in _given(dataset)):
        log.warning(
            f"Validation leaves out {count_of(skipped, 'image')} that the model also trains or trained on."
        )
    if chosen := sum(sample.identity in divided.division.validation for sample in pool):
        log.info(f"{chosen:,} of the {len(pool):,} images are set aside for validation (seed {seed}).")
    if gap := len(pool) - chosen - len(divided.splits["train"]):
        log.info(f"A video or series is split by time, with {count_of(gap, 'unused image')} as a gap.")


def _recorded(dataset: Dataset, run_folder: Path) -> Division | None:
    """None if the run has no record, or one of other data."""
    file = run_folder / SPLIT_FILE
    if not file.is_file():
        return None
    match _FORMAT.read(read_json(file), file):
        case {"validation": dict(chosen), "gap": list(gap), "skipped": list(skipped), "amends_given": amends}:
            validation, gap_images, skipped_images = (
                frozenset(map(str, some)) for some in (chosen.values(), gap, skipped)
            )
            division = Division(validation, gap_images, skipped_images, amends_given=amends is True)
        case _:
            raise InputError(f"{file}: does not list the run's validation images. Restore it, or delete it.")
    if bool(_given(dataset)) != division.amends_given:
        return None
    divided = _divided(dataset, division)
    is_this_data = (division.validation | division.skipped) & _identities(dataset.samples)
    return division if is_this_data and {"train", "val"} <= divided.splits.keys() else None


def _divided(dataset: Dataset, division: Division) -> Dataset:
    unused = division.validation | division.gap
    given = [sample for sample in _given(dataset) if sample.identity not in division.skipped]
    chosen = [sample for sample in _pool(dataset) if sample.identity in division.validation]
    if given and chosen:  # ids are unique only within a split
        last = max((sample.image_id for sample in given if isinstance(sample.image_id, int)), default=0)
        chosen = [replace(sample, image_id=number) for number, sample in enumerate(chosen, last + 1)]
    splits = {
        "train": [sample for sample in _pool(dataset) if sample.identity not in unused],
        "val": given + chosen,
        "test": dataset.splits.get("test", ()),
    }
    return replace(dataset, splits={name: some for name, some in splits.items() if some}, division=division)


def _identities(samples: Iterable[Sample]) -> frozenset[str]:
    return frozenset(sample.identity for sample in samples)


def _labels(samples: Iterable[Sample]) -> set[int]:
    return {label for sample in samples for label in sample.objects.labels.tolist()}


def _has_objects(samples: Sequence[Sample]) -> bool:
    return any(len(sample.objects) for sample in samples)


def _given(dataset: Dataset) -> Sequence[Sample]:
    """The dataset's own validation images, if they have objects and there are training images too."""
    own = dataset.splits.get("val", ())
    return own if "train" in dataset.splits and _has_objects(own) else ()


def _pool(dataset: Dataset) -> Sequence[Sample]:
    return dataset.splits.get("train") or dataset.splits.get("val", ())
