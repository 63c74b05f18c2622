"""What is doubtful about a dataset as a whole: images that splits share, and classes that they lack."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from teamdetr.console import count_of, some_of
from teamdetr.detection.data.copies import confirmed
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.data.near_copies import copies_between
from teamdetr.detection.data.paths import fold, relative_name

_MOST_CONFIRMED = 50  # pairs; each may cost decoding both images, and every command that reads data waits


def check_splits(
    splits: Mapping[str, Sequence[Sample]], classes: Sequence[str], root: Path
) -> tuple[tuple[tuple[tuple[str, Path], ...], ...], list[str]]:
    """The groups of equal files that splits share, and the warnings."""
    shared = _shared_images(splits)
    return shared, _warnings(splits, classes, root, shared) + _near_copies(splits, classes, root)


def _near_copies(splits: Mapping[str, Sequence[Sample]], classes: Sequence[str], root: Path) -> list[str]:
    if len(splits) < 2:
        return []
    samples = [sample for split in splits.values() for sample in split]
    sides = [side for side, split in enumerate(splits.values()) for _ in split]
    found = copies_between([sample.thumbnail for sample in samples], sides)
    unequal = (pair for pair in found if samples[pair.first].digest != samples[pair.second].digest)
    pairs = list({frozenset(pair[:2]): pair for pair in unequal}.values())
    names = [
        f"{relative_name(copy.second.path, root)} and {relative_name(copy.first.path, root)}"
        for copy in confirmed(samples, classes, pairs[:_MOST_CONFIRMED])
    ]
    at_least = "at least " if len(pairs) > _MOST_CONFIRMED else ""
    count = at_least + count_of(len(names), "nearly identical image")
    warning = (
        f"Splits share {count}, which makes scores look better than they are: {some_of(names, 3)}. "
        "`teamdetr data split` keeps such images together."
    )
    return [warning] if names else []


def _shared_images(splits: Mapping[str, Sequence[Sample]]) -> tuple[tuple[tuple[str, Path], ...], ...]:
    copies = defaultdict(list)
    for split, samples in splits.items():
        for sample in samples:
            copies[sample.digest].append((split, sample.path))
    return tuple(tuple(group) for group in copies.values() if group[0][0] != group[-1][0])


def _warnings(
    splits: Mapping[str, Sequence[Sample]],
    classes: Sequence[str],
    root: Path,
    shared: Sequence[Sequence[tuple[str, Path]]],
) -> list[str]:
    """Warnings about the dataset as a whole."""
    labels = {
        name: {k for sample in split for k in sample.objects.labels.tolist()}
        for name, split in splits.items()
    }
    warnings = [f"The {name} split has no objects." for name, present in labels.items() if not present]
    if "train" in labels and (unseen := set().union(*labels.values()) - labels["train"]):
        names = some_of([classes[index] for index in sorted(unseen)], 20)
        warnings.append(f"Classes with no object in the train split cannot be learnt: {names}.")
    spellings = Counter(map(fold, classes))
    if alike := [name for name in classes if spellings[fold(name)] > 1]:
        warnings.append(f"These differ only in letter case, and are separate classes: {some_of(alike, 20)}.")
    if shared:
        names = some_of([relative_name(group[-1][1], root) for group in shared])
        warnings.append(
            f"Splits share {count_of(len(shared), 'identical image')}, which makes scores look better than "
            f"they are: {names}."
        )
    return warnings
