"""What is doubtful about a dataset as a whole: images that splits share, and classes that they lack."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from teamdetr.console import count_of, some_of
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.data.image_checks import look_alikes
from teamdetr.detection.data.paths import fold, relative_name


def check_splits(
    splits: Mapping[str, Sequence[Sample]], classes: Sequence[str], facts: Mapping[Path, Any], root: Path
) -> tuple[tuple[tuple[tuple[str, Path], ...], ...], list[str]]:
    """The groups of equal files that splits share, and the warnings."""
    shared = _shared_images(splits)
    return shared, _doubts(splits, classes, root, shared) + _saved_again(splits, facts, root)


def _shared_images(splits: Mapping[str, Sequence[Sample]]) -> tuple[tuple[tuple[str, Path], ...], ...]:
    copies = defaultdict(list)
    for split, samples in splits.items():
        for sample in samples:
            copies[sample.digest].append((split, sample.path))
    return tuple(tuple(group) for group in copies.values() if group[0][0] != group[-1][0])


def _saved_again(splits: Mapping[str, Sequence[Sample]], facts: Mapping[Path, Any], root: Path) -> list[str]:
    pairs = []
    for earlier, later in combinations(splits.values(), 2):
        digests = {sample.digest for sample in earlier}
        others = [sample for sample in later if sample.digest not in digests]
        for one, other in look_alikes([facts[s.path] for s in others], [facts[s.path] for s in earlier]):
            pairs.append(" and ".join(relative_name(s.path, root) for s in (others[one], earlier[other])))
    warning = (
        f"Splits share {count_of(len(pairs), 'nearly identical image')}, as when a picture is saved again, "
        f"which makes scores look better than they are: {some_of(pairs, 3)}."
    )
    return [warning] if pairs else []


def _doubts(
    splits: Mapping[str, Sequence[Sample]],
    classes: Sequence[str],
    root: Path,
    shared: Sequence[Sequence[tuple[str, Path]]],
) -> list[str]:
    """Warnings about the dataset as a whole."""
    doubts = []
    labels = {
        name: {k for sample in split for k in sample.objects.labels.tolist()}
        for name, split in splits.items()
    }
    doubts += [f"The {name} split has no objects." for name, present in labels.items() if not present]
    if "train" in labels and (unseen := set().union(*labels.values()) - labels["train"]):
        names = some_of([classes[index] for index in sorted(unseen)], 20)
        doubts.append(f"Classes with no object in the train split cannot be learnt: {names}.")
    spellings = Counter(map(fold, classes))
    if alike := [name for name in classes if spellings[fold(name)] > 1]:
        doubts.append(f"These differ only in letter case, and are separate classes: {some_of(alike, 20)}.")
    if shared:
        names = some_of([relative_name(group[-1][1], root) for group in shared])
        doubts.append(
            f"Splits share {count_of(len(shared), 'identical image')}, which makes scores look better than "
            f"they are: {names}."
        )
    return doubts
