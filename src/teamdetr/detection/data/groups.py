"""Which images belong together, so that a score on one says little about a model that trained on another."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np

from teamdetr.detection.data.copies import candidate_pairs, sets_of, unmatched_objects
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.data.near_copies import correlations

BURST_SECONDS = 30
_GAP = 0.05  # of a video that is cut
_GAP_IMAGES = (4, 150)  # the fewest, unless the video is very short, and the most

_ROBOFLOW_SUFFIX = re.compile(r"(_(jpe?g|png|bmp|webp))?\.rf\.\w+$", re.IGNORECASE)  # of each augmented copy
_NUMBERED = re.compile(r"(.*?)(\d+)\D*")
_NAMES_A_VIDEO = re.compile(
    r"[._-](mp4|mov|avi|mkv|webm|mpe?g|m4v|mts|wmv)[._-]|frame[._ -]?$", re.IGNORECASE
)
_NEXT_FRAME = 0.6  # nine in ten of a video's neighbouring thumbnails have a higher correlation
_SAME_BURST = 0.85  # that of two neighbours which are tied although the rest are no video

Tie = tuple[Sample, Sample]


class Ties(NamedTuple):
    """Pairs of images that belong together, from the firmest reason to the weakest."""

    copies: list[Tie]  # near-copies with the same labels
    sources: list[Tie]  # of one video or burst
    scenes: list[Tie]  # of one background, as from a fixed camera

    def groups(self, samples: Sequence[Sample], *, by_scene: bool = True) -> list[list[Sample]]:
        """Of some of the images. A tie to another image still joins those that it leads to."""
        ties = [*self.copies, *self.sources, *(self.scenes if by_scene else ())]
        wanted = set(samples)
        every = list(dict.fromkeys([*samples, *(sample for tie in ties for sample in tie)]))
        groups = ([sample for sample in group if sample in wanted] for group in sets_of(every, ties))
        return [group for group in groups if group]


def find_ties(
    samples: Sequence[Sample], classes: Sequence[str], sources: Iterable[Tie] | None = None
) -> Ties:
    """``sources`` takes the place of the videos and bursts that names and times would show."""
    if sources is None:
        sources = [*_bursts(samples), *_sequences(samples)]
    sources = [*sources, *sharing(samples, lambda sample: sample.group), *sharing(samples, _original)]
    ties = Ties([], sources, [])
    for pair in candidate_pairs(samples):
        first, second = samples[pair.first], samples[pair.second]
        is_equal = first.identity == second.identity
        is_copy = is_equal or not unmatched_objects(first, second, pair.warp, classes)
        (ties.copies if is_copy else ties.scenes).append((first, second))
    return ties


def sharing(samples: Sequence[Sample], key: Callable[[Sample], Hashable]) -> Iterator[Tie]:
    """Ties between the images that have the same key, unless that is empty."""
    for alike in _by_key(samples, key):
        yield from pairwise(alike)


def in_time_order(samples: Iterable[Sample]) -> list[Sample]:
    """By EXIF time, and then by name, with frame 9 before frame 10."""

    def order(sample: Sample) -> tuple[float, list[Any]]:
        parts = re.split(r"(\d+)", sample.path.as_posix())
        name = [int(part) if place % 2 else part for place, part in enumerate(parts)]
        return -math.inf if sample.time is None else sample.time, name

    return sorted(samples, key=order)


def gap_length(frames: int) -> int:
    """How many images to leave unused where a video of so many is cut."""
    fewest, most = _GAP_IMAGES
    return min(max(math.ceil(_GAP * frames), min(fewest, frames // 6)), most)


def _by_key(samples: Sequence[Sample], key: Callable[[Sample], Hashable]) -> list[list[Sample]]:
    alike = defaultdict(list)
    for sample in samples:
        alike[key(sample)].append(sample)
    return [members for shared, members in alike.items() if shared and len(members) > 1]


def _original(sample: Sample) -> str:
    """The name of the image that Roboflow made this one from, if it did."""
    name, found = _ROBOFLOW_SUFFIX.subn("", sample.path.stem)
    return name if found else ""


def _bursts(samples: Sequence[Sample]) -> Iterator[Tie]:
    timed = [sample for sample in samples if sample.time is not None]
    for folder in _by_key(timed, lambda sample: sample.path.parent):
        ordered = in_time_order(folder)
        pauses = np.diff([sample.time or 0.0 for sample in ordered])
        yield from compress(pairwise(ordered), pauses <= BURST_SECONDS)


def _series(sample: Sample) -> tuple[str, str] | None:
    """The folder, and the name up to its last number."""
    numbered = _NUMBERED.fullmatch(_original(sample) or sample.path.stem)
    return (str(sample.path.parent), numbered[1]) if numbered else None


def _sequences(samples: Sequence[Sample]) -> Iterator[Tie]:
    """Numbered files are a video's frames if their names say so, or if neighbours are unusually alike."""
    unknown = [sample for sample in samples if not sample.group and sample.time is None]
    for series in map(in_time_order, _by_key(unknown, _series)):
        frames = [sample.thumbnail for sample in series]
        shuffled = [frames[row] for row in np.random.default_rng(0).permutation(len(frames))]
        steps = 1 - correlations(frames[:-1], frames[1:])
        usual = np.median(1 - correlations(shuffled[:-1], shuffled[1:]))  # between any two of them
        _, prefix = _series(series[0]) or ("", "")
        is_smooth = np.quantile(steps, 0.9) < 1 - _NEXT_FRAME and np.median(steps) < usual / 2
        is_video = is_smooth or _NAMES_A_VIDEO.search(prefix)
        for tie, step in zip(pairwise(series), steps, strict=True):
            if is_video or step < min(1 - _SAME_BURST, usual / 4):
                yield tie
