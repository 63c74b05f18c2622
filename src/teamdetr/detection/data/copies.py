"""Copies among labelled images, and where their labels disagree.

Thumbnails cannot tell a copy from the same background with other small objects on it. So where the labels
of two near-copies differ, the pixels under those labels decide.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from teamdetr.detection.core.nms import pairwise_iou, to_xywh
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.data.near_copies import Pair, link_copies
from teamdetr.imaging.images import load_image
from teamdetr.progress import track

_SAME_OBJECT = 0.5  # IoU
_SLACK = 0.005  # share of the image by which an alignment may be off
_VISIBLE = 0.8  # share of a box that the other image must show
_PATCH = (16, 16)
_SAME_PIXELS = 0.86  # correlation of two patches
_FLAT = 5  # grey levels; the standard deviation of a patch that shows nothing
_UNMOVED = np.array([(1, 1), (0, 0)], np.float32)


class Unmatched(NamedTuple):
    """An object that is labelled in one image and not, or not alike, in its near-copy."""

    sample: Sample
    row: int
    other: Sample
    warp: NDArray[np.float32]  # from ``sample`` to ``other``


class Copy(NamedTuple):
    first: Sample
    second: Sample
    disagreements: list[Unmatched]


def find_copies(samples: Sequence[Sample], classes: Sequence[str]) -> list[Copy]:
    """Pairs of identical or nearly identical images, enough to tie each set of them together."""
    return list(confirmed(samples, classes, track(candidate_pairs(samples), "Comparing")))


def candidate_pairs(samples: Sequence[Sample]) -> list[Pair]:
    """As ``link_copies``. Equal files are tied together even if they are blank."""
    first_with: dict[str, int] = {}
    firsts = [first_with.setdefault(sample.identity, row) for row, sample in enumerate(samples)]
    equal = [Pair(first, row, _UNMOVED) for row, first in enumerate(firsts) if first != row]
    thumbnails = [sample.thumbnail if firsts[row] == row else b"" for row, sample in enumerate(samples)]
    return equal + link_copies(thumbnails)


def confirmed(samples: Sequence[Sample], classes: Sequence[str], pairs: Iterable[Pair]) -> Iterator[Copy]:
    """Without the pairs that share only their background."""
    for pair in pairs:
        first, second = samples[pair.first], samples[pair.second]
        unmatched = unmatched_objects(first, second, pair.warp, classes)
        if not unmatched or first.identity == second.identity:
            yield Copy(first, second, unmatched)
            continue
        grey = {
            sample: load_image(sample.source, at_least=(512, 512)).convert("L") for sample in (first, second)
        }
        real = [one for one in unmatched if _is_in_both(one, grey[one.sample], grey[one.other])]
        if 2 * len(real) > len(unmatched):
            yield Copy(first, second, real)


def sets_of(samples: Sequence[Sample], pairs: Iterable[tuple[Sample, Sample]]) -> list[list[Sample]]:
    """The samples, in their order, gathered into the sets that the pairs tie together."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    tied = DisjointSet(samples)
    for first, second in pairs:
        tied.merge(first, second)
    sets = defaultdict(list)
    for sample in samples:
        sets[tied[sample]].append(sample)
    return list(sets.values())


def unmatched_objects(
    first: Sample, second: Sample, warp: NDArray[np.float32], classes: Sequence[str]
) -> list[Unmatched]:
    """Those of both images. ``warp`` leads from the first to the second."""
    scale, offset = warp
    back = np.array([1 / scale, -offset / scale])
    return [*_lacking(first, second, warp, classes), *_lacking(second, first, back, classes)]


def _lacking(
    sample: Sample, other: Sample, warp: NDArray[np.float32], classes: Sequence[str]
) -> Iterator[Unmatched]:
    grown = np.array([-_SLACK, -_SLACK, _SLACK, _SLACK])
    moved = to_xywh(_warped(sample.objects.box_shares, warp) + grown)
    shown = to_xywh(_warped(sample.objects.box_shares, warp).clip(0, 1) + grown)
    is_visible = shown[:, 2:].prod(axis=1) >= _VISIBLE * moved[:, 2:].prod(axis=1)
    overlaps = pairwise_iou(shown, to_xywh(other.objects.box_shares + grown))
    is_same_class = sample.objects.labels[:, None] == other.objects.labels
    has_partner = ((overlaps >= _SAME_OBJECT) & is_same_class).any(axis=1)
    for row in np.flatnonzero(is_visible & ~has_partner).tolist():
        if classes[sample.objects.labels[row]] not in other.unlabelled_classes:
            yield Unmatched(sample, row, other, warp)


def _warped(boxes_xyxy: NDArray[np.floating], warp: NDArray[np.float32]) -> NDArray[np.floating]:
    """Both as shares of their image."""
    corners = (boxes_xyxy.reshape(-1, 2, 2) - 0.5) * warp[0] + warp[1] + 0.5
    return np.sort(corners, axis=1).reshape(-1, 4)


def _is_in_both(unmatched: Unmatched, own: Image.Image, other: Image.Image) -> bool:
    """Whether the two images look the same under the box."""
    box = unmatched.sample.objects.box_shares[unmatched.row]
    margin = np.maximum(0.1 * (box[2:] - box[:2]), 2 * _SLACK)
    window = np.concatenate([box[:2] - margin, box[2:] + margin])
    step_x, step_y = np.sign(unmatched.warp[0]).astype(int)
    here = _patch(own, window)
    there = _patch(other, _warped(window, unmatched.warp)[0])[::step_y, ::step_x]
    if max(here.std(), there.std()) < _FLAT:
        return True
    return bool((here * there).mean() > _SAME_PIXELS * here.std() * there.std())


def _patch(image: Image.Image, window: NDArray[np.floating]) -> NDArray[np.float32]:
    """Less its mean."""
    left, top, right, bottom = (window.clip(0, 1) * np.tile(image.size, 2)).tolist()
    part = image.resize(_PATCH, Image.Resampling.BILINEAR, (left, top, right, bottom))
    patch = np.asarray(part, np.float32)
    return patch - patch.mean()
