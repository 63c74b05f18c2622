"""Spoiling labels on purpose, and counting how many of the mistakes a ranking puts first."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from teamdetr.detection.core.instances import Instances, concatenate
from teamdetr.detection.core.nms import pairwise_iou, to_xywh

Mistake = tuple[int, Sequence[float]]  # an image's number, and the box that is wrong or has been removed


def spoil(
    images: Sequence[Instances], classes: int, seed: int, share: float = 0.1
) -> tuple[list[Instances], list[Mistake]]:
    """The mistakes are divided evenly among the four kinds, or among three if there is one class."""
    random = np.random.default_rng(seed)
    kinds = ["missing", "misplaced", "spurious"] + ["wrong_class"] * (classes > 1)
    places = [(image, row) for image, objects in enumerate(images) for row in range(len(objects))]
    rows = [[objects[row] for row in range(len(objects))] for objects in images]
    mistakes = []
    for number, place in enumerate(random.permutation(len(places))[: round(share * len(places))]):
        (image, row), kind = places[place], kinds[number % len(kinds)]
        wrong = right = rows[image][row]
        if kind == "missing":
            rows[image][row] = right[:0]
        elif kind == "wrong_class":
            wrong = rows[image][row] = replace(
                right, labels=(right.labels + random.integers(1, classes)) % classes
            )
        elif kind == "misplaced":
            wrong = rows[image][row] = _shifted(right, random)
        else:
            wrong = _on_nothing(right, images[image], random)
            rows[image].append(wrong)
        mistakes.append((image, wrong.boxes_xyxy[0].tolist()))
    return [concatenate([objects[:0], *parts]) for objects, parts in zip(images, rows, strict=True)], mistakes


def precision_at_k(ranked: Sequence[Mistake], mistakes: Sequence[Mistake]) -> float:
    """The share of the first k places that are on a mistake (IoU 0.5), k being the number of mistakes."""
    left = list(mistakes)
    for image, box in ranked[: len(mistakes)]:
        on_it = (mistake for mistake in left if mistake[0] == image and _iou([box], [mistake[1]]) >= 0.5)
        if hit := next(on_it, None):
            left.remove(hit)
    return 1 - len(left) / len(mistakes)


def _shifted(label: Instances, random: np.random.Generator) -> Instances:
    """Each side moves, until the IoU with the true box is from 0.2 to 0.5."""
    while True:
        moves = random.uniform(-0.6, 0.6, 2) + random.uniform(-0.15, 0.15, (2, 2))
        moved = replace(label, boxes_xyxy=label.boxes_xyxy + (moves * label.box_sizes).ravel()).clipped()
        if 0.2 <= _iou(moved.boxes_xyxy, label.boxes_xyxy) <= 0.5:
            return moved


def _on_nothing(label: Instances, objects: Instances, random: np.random.Generator) -> Instances:
    """A box like the label's, made smaller until a place is found where it overlaps no object much."""
    size = label.box_sizes[0]
    while True:
        corner = random.random(2) * ((label.width, label.height) - size)
        box = np.hstack([corner, corner + size])[None]
        if _iou(box, objects.boxes_xyxy) < 0.1:
            return replace(label, boxes_xyxy=box)
        size = 0.95 * size


def _iou(first: Sequence, second: Sequence) -> float:
    return float(pairwise_iou(to_xywh(np.array(first)), to_xywh(np.array(second))).max())
