"""What went wrong at the model's threshold. The kinds follow TIDE (Bolya et al., 2020).

They are counted as the confusion matrix counts: the missed are its last column, the wrong classes lie off
its diagonal, and the other kinds make up its last row.

N: detections from the threshold up, M: annotations, C: classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from teamdetr.detection.data.dataset import Truth
from teamdetr.detection.evaluation.metrics import match_detections
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.report.numbers.records import Booleans, Integers

KINDS = ("missed", "wrong class", "badly placed", "duplicate", "background")
MISSED, WRONG_CLASS, BADLY_PLACED, DUPLICATE, BACKGROUND, CORRECT, IGNORED = range(7)
ON_IOU = 0.5  # from here up a box is on an object
NEAR_IOU = 0.1  # and from here up it is near one
CLOSE_VIEW = 2.4  # a label issue is shown in a square of so many times its longer side


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageErrors:
    """One image's detections, the most confident first, and what became of each."""

    found: Detections
    labels: Integers  # (N,) indices into the dataset's classes
    kinds: Integers  # (N,)
    targets: Integers  # (N,) the annotation that each found or was aimed at, or -1
    is_unfound: Booleans  # (M,) objects with no correct detection
    is_missed: Booleans  # (M,) those of them that were not taken for another class either

    @property
    def has_object(self) -> Booleans:
        """(N,) the one detection that stands for each object that was not missed."""
        return np.isin(self.kinds, (CORRECT, WRONG_CLASS))

    def counts(self) -> Integers:
        """Of each of ``KINDS``."""
        counts = np.bincount(self.kinds, minlength=len(KINDS))[: len(KINDS)]
        counts[MISSED] = self.is_missed.sum()
        return counts

    def badness(self) -> float:
        """A missed object counts 1 and a false detection its score, so confident errors come first."""
        return float(self.is_missed.sum() + self.found.scores[self.kinds < CORRECT].sum())


def classify_errors(
    truth: Truth, detections: Detections, classes: Sequence[str], threshold: float
) -> ImageErrors:
    """``detections`` are ordered by falling score, and all of ``classes``."""
    found = detections[detections.scores.astype(np.float64) >= threshold]
    labels = np.array([classes.index(name) for name in found.labels.tolist()], np.int64)
    matches = match_detections(truth, found, classes, ON_IOU)
    kinds = np.where(matches.is_hit, CORRECT, np.where(matches.is_ignored, IGNORED, BACKGROUND))
    targets = np.where(matches.is_hit, matches.truth_index, -1)
    ious, is_same = matches.ious * ~truth.is_crowd, labels[:, None] == truth.labels
    is_missed = matches.is_missed.copy()
    for row in np.flatnonzero((kinds == BACKGROUND) & (ious >= ON_IOU).any(axis=1)):
        targets[row] = target = ious[row].argmax()
        kinds[row] = WRONG_CLASS if is_missed[target] else DUPLICATE
        is_missed[target] = False
    near = ious * is_same
    for row in np.flatnonzero((kinds == BACKGROUND) & (near >= NEAR_IOU).any(axis=1)):
        kinds[row], targets[row] = BADLY_PLACED, near[row].argmax()
    return ImageErrors(
        found=found,
        labels=labels,
        kinds=kinds,
        targets=targets,
        is_unfound=matches.is_missed,
        is_missed=is_missed,
    )


def confusion(truths: Sequence[Truth], per_image: Sequence[ImageErrors], class_count: int) -> Integers:
    """(C + 1, C + 1): rows are true classes and columns predicted ones; the last of each is "nothing".

    Every object and every detection is counted once, so rows sum to objects and columns to detections.
    """
    matrix = np.zeros((class_count + 1, class_count + 1), np.int64)
    for truth, errors in zip(truths, per_image, strict=True):
        rows = np.full(len(errors.kinds), -1)
        rows[errors.has_object] = truth.labels[errors.targets[errors.has_object]]
        np.add.at(matrix, (rows, errors.labels), errors.kinds != IGNORED)
        np.add.at(matrix[:, -1], truth.labels[errors.is_missed], 1)
    return matrix


def fold_confusion(matrix: Integers, most: int) -> tuple[list[int], Integers]:
    """The classes to show and their matrix. Classes that never occur are dropped.

    Beyond ``most`` classes, those confused least share one more row and column, before "nothing".
    """
    between = matrix[:-1, :-1] - np.diag(matrix.diagonal()[:-1])
    totals = (matrix.sum(axis=0) + matrix.sum(axis=1))[:-1]
    order = np.lexsort((-totals, -(between.sum(axis=0) + between.sum(axis=1))))
    present = order[totals[order] > 0].tolist()
    shown, rest = (present, []) if len(present) <= most + 1 else (present[:most], present[most:])
    groups = [[index] for index in sorted(shown)] + ([rest] if rest else []) + [[len(totals)]]
    member = np.array([np.isin(np.arange(len(matrix)), group) for group in groups], np.int64)
    return sorted(shown), member @ matrix @ member.T


def worst_images(per_image: Sequence[ImageErrors], count: int) -> list[int]:
    badness = np.array([errors.badness() for errors in per_image])
    return [index for index in np.argsort(-badness, kind="stable")[:count].tolist() if badness[index] > 0]


def label_issues(per_image: Sequence[ImageErrors], count: int) -> list[tuple[int, int]]:
    """(image, detection) of the most confident detections where the labels have nothing, or another class.

    Of those that would appear in each other's close view, only the most confident is listed.
    """
    candidates = [
        (-float(errors.found.scores[row]), image, row)
        for image, errors in enumerate(per_image)
        for row in np.flatnonzero(np.isin(errors.kinds, (BACKGROUND, WRONG_CLASS))).tolist()
    ]
    chosen: list[tuple[int, int]] = []
    for _, image, row in sorted(candidates):
        found = per_image[image].found
        centres = found.boxes_xyxy[:, :2] + found.box_sizes / 2
        reach = CLOSE_VIEW / 2 * found.box_sizes.max(1)
        is_near = np.abs(centres - centres[row]).max(axis=1) <= np.maximum(reach, reach[row])
        if not any(is_near[other] for own, other in chosen if own == image):
            chosen.append((image, row))
        if len(chosen) == count:
            break
    return chosen


def duplicates_by_team(per_image: Sequence[ImageErrors], teams: Integers) -> tuple[int, int]:
    """How many duplicates come from the team that found the object, and how many from another."""
    within = across = 0
    for errors in (errors for errors in per_image if DUPLICATE in errors.kinds):
        team = teams[errors.found.ids]
        is_first = errors.has_object
        finder = dict(zip(errors.targets[is_first].tolist(), team[is_first].tolist(), strict=True))
        for row in np.flatnonzero(errors.kinds == DUPLICATE):
            is_within = finder[int(errors.targets[row])] == int(team[row])
            within, across = within + is_within, across + (not is_within)
    return within, across
