"""Which flips suit a dataset, judged by whether its objects, flipped, still look like its other objects."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from teamdetr.detection.data.dataset import Sample
from teamdetr.imaging.images import load_image

_SIDE = 16  # of the thumbnail of an object
_MOST_IMAGES, _MOST_PER_IMAGE, _MOST_PER_CLASS = 250, 4, 150
_MOST_PIXELS = 300e6  # of all the images that are decoded
_LEAST_OBJECTS = 100  # with fewer, the shares below are chance
_CONFUSED = 0.1  # share of the objects whose class mirroring may spoil
_SYMMETRIC = 0.45  # where up is no different from down, half of all objects find a closer match when flipped


def suited_flips(samples: Sequence[Sample]) -> dict[str, float]:
    """``mirror`` and ``flip`` for ``AugmentConfig``, where the data speaks against their defaults."""
    crops, labels, images = _thumbnails(samples)
    if len(crops) < _LEAST_OBJECTS:
        return {}

    def nearest(queries: NDArray[np.float32]) -> tuple[NDArray[np.float32], float]:
        """How alike each one's best match in another image is, and how often that has its class."""
        likeness = np.where(images[:, None] == images, -1, _unit(queries) @ _unit(crops).T)
        return likeness.max(axis=1), float(np.mean(labels[likeness.argmax(axis=1)] == labels))

    upright, accuracy = nearest(crops)
    _, mirrored_accuracy = nearest(crops[:, :, ::-1])
    flipped, flipped_accuracy = nearest(crops[:, ::-1])
    if accuracy - mirrored_accuracy > _CONFUSED:
        return {"mirror": 0.0}
    is_symmetric = np.mean(flipped > upright) >= _SYMMETRIC and accuracy - flipped_accuracy <= _CONFUSED
    return {"flip": 0.5} if is_symmetric else {}


def _thumbnails(
    samples: Sequence[Sample],
) -> tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.int64]]:
    """Some objects (N, side, side, 3), with their labels and the numbers of their images."""
    crops, labels, images, pixels = [], [], [], 0
    counts: Counter[int] = Counter()
    for number in np.random.default_rng(0).permutation(len(samples))[:_MOST_IMAGES]:
        sample = samples[number]
        objects = sample.objects
        first = objects.labels[:_MOST_PER_IMAGE]
        rows = [row for row, label in enumerate(first) if counts[label] < _MOST_PER_CLASS]
        if not rows or (pixels := pixels + sample.width * sample.height) > _MOST_PIXELS:
            continue
        image = load_image(sample.source, at_least=(200, 200))
        for box in objects.box_shares[rows].clip(0, 1) * (image.size * 2):
            crops.append(np.asarray(image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, tuple(box))))
        counts.update(objects.labels[rows])
        labels += objects.labels[rows].tolist()
        images += [number] * len(rows)
    return np.array(crops, np.float32), np.array(labels), np.array(images)


def _unit(crops: NDArray[np.float32]) -> NDArray[np.float32]:
    rows = (crops - crops.mean(axis=(1, 2), keepdims=True)).reshape(len(crops), -1)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6)
