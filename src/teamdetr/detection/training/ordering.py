"""Batches of images of like shape, which need less padding."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

# Of width over height. They part tall, nearly square and wide images, and lie between the common formats.
_ASPECT_CUTS = (1 / 1.9, 1 / 1.15, 1.15, 1.9)


def group_by_aspect(
    order: NDArray[np.int64], aspects: NDArray[np.float64], batch_size: int, epoch: int
) -> NDArray[np.int64]:
    """An epoch's shuffled image numbers, rearranged so that a batch holds one kind of shape.

    ``aspects`` is each image's width over its height. Epochs follow each other with no gap, so this one's
    first images may complete a batch of the last. Those, and the images left over at the end, are mixed.
    """
    kinds = np.digitize(aspects, _ASPECT_CUTS).tolist()
    completing = -epoch * len(order) % batch_size
    grouped = order[:completing].tolist()
    waiting: dict[int, list[int]] = defaultdict(list)
    for image in order[completing:].tolist():
        waiting[kinds[image]].append(image)
        if len(waiting[kinds[image]]) == batch_size:
            grouped += waiting.pop(kinds[image])
    return np.array(grouped + [image for kind in sorted(waiting) for image in waiting[kind]], np.int64)
