"""Finding images that show the same picture: saved again, mirrored, brightened, slightly cropped or shifted.

It works on grey thumbnails, in two steps. A search proposes each image's nearest neighbour, by the coarse
pattern in a number of shifted, scaled and mirrored windows. Then the two are aligned, and count as
near-copies if their detail agrees. The time grows as N log N.

Places are measured from an image's centre, as shares of its width and height. A *warp* is (2, 2): the scale
(x, y) and the offset (x, y) that take a place in one image to the same thing in another.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from teamdetr.imaging.images import THUMBNAIL_SIDE as SIDE

_WINDOW = 0.7  # the middle part of an image, which a cropped or shifted copy still shows
_FREQUENCIES = 6  # a side, of the cosine transform that describes a window
_LEAF = 512  # images that a query is compared with in each tree
_TREES = 4
_AT_ONCE = 2048  # images or queries
_LEAST_SIMILARITY = 0.75  # cosine of two descriptions, for the images to be aligned at all
_LEAST_AGREEMENT = 0.95  # correlation of the detail of two aligned images
_LEAST_DETAIL = 0.5  # grey levels; a blank image is a copy of nothing
_LEAST_OVERLAP = 0.4  # of either image
_MARGIN = 2.6 / SIDE  # not compared, since a shifted copy has filling there
_ALIGNING_STEPS = 5
_TRIES = 3  # proposals for each set of copies, in one round

_PLACES = ((np.arange(SIDE) + 0.5) / SIDE - 0.5).astype(np.float32)  # of the pixels
_SHIFTS = {1: (-0.1, -0.05, 0, 0.05, 0.1), 0.85: (-0.06, 0, 0.06), 1.17: (-0.07, 0, 0.07)}  # at each scale
_VIEWS = np.array(
    [
        *(
            [(mirror * scale, scale), offset]
            for mirror in (1, -1)
            for scale, shifts in _SHIFTS.items()
            for offset in itertools.product(shifts, shifts)
        ),
        [(1, -1), (0, 0)],
        [(-1, -1), (0, 0)],
    ],
    np.float32,
)

_Floats = NDArray[np.float32]
_Rows = NDArray[np.intp]


class Pair(NamedTuple):
    """Two near-copies, by their positions."""

    first: int
    second: int
    warp: _Floats  # from the first to the second


def link_copies(thumbnails: Sequence[bytes]) -> list[Pair]:
    """The fewest pairs that tie each set of near-copies together. An empty thumbnail matches nothing.

    In each round every set looks for a copy outside itself, as in Borůvka's spanning tree.
    """
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    index = _Index(thumbnails)
    sets = DisjointSet(range(len(thumbnails)))
    asking = index.usable
    links = []
    for _ in range(len(thumbnails).bit_length() + 2):  # a set at least doubles in most rounds
        set_of = np.array([sets[row] for row in range(len(thumbnails))])
        found = index.copies(asking, set_of, _TRIES)
        links += [pair for pair in found if sets.merge(pair.first, pair.second)]
        grown = {sets[pair.first] for pair in found}
        asking = np.array([row for row in asking.tolist() if sets[row] in grown], np.intp)
        if not grown:
            break
    return links


def copies_between(thumbnails: Sequence[bytes], sides: Sequence[int]) -> list[Pair]:
    """For each image outside side 0, a near-copy on another side, if it has one. It is the pair's second."""
    index = _Index(thumbnails)
    side_of = np.array(sides)
    return index.copies(index.usable[side_of[index.usable] > 0], side_of, len(thumbnails))


def copy_sets(thumbnails: Sequence[bytes]) -> _Rows:
    """A number for each image, which near-copies share."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    sets = DisjointSet(range(len(thumbnails)))
    for pair in link_copies(thumbnails):
        sets.merge(pair.first, pair.second)
    return np.array([sets[row] for row in range(len(thumbnails))], np.intp)


def patterns(thumbnails: Sequence[bytes]) -> _Floats:
    """Each thumbnail less its mean, as a vector of length 1; or of zeros, if it is blank."""
    levels = _levels(thumbnails).reshape(-1, SIDE**2).astype(np.float32)
    return _unit(levels - levels.mean(axis=1, keepdims=True))


def correlations(first: Sequence[bytes], second: Sequence[bytes]) -> _Floats:
    """How alike each two thumbnails are as they stand, from -1 to 1."""
    parts = (slice(start, start + _AT_ONCE) for start in range(0, len(first), _AT_ONCE))
    return np.concatenate([(patterns(first[part]) * patterns(second[part])).sum(axis=1) for part in parts])


class _Index:
    """A forest of random projection trees over the descriptions of the images' middles."""

    def __init__(self, thumbnails: Sequence[bytes]) -> None:
        self.levels = _levels(thumbnails)
        self.usable = np.flatnonzero(np.ptp(self.levels, axis=(1, 2)) > 0)
        self.middles = np.zeros((len(thumbnails), _FREQUENCIES**2 - 1), np.float32)
        for rows in _batches(self.usable):
            self.middles[rows] = _describe(self.levels[rows], np.array([[(1, 1), (0, 0)]], np.float32))[:, 0]
        is_small = len(self.usable) <= _LEAF * _TREES
        depth = 0 if is_small else math.ceil(math.log2(len(self.usable) / _LEAF))
        self.trees = [
            _Tree(self.middles, self.usable, depth, seed) for seed in range(1 if is_small else _TREES)
        ]

    def copies(self, asking: _Rows, set_of: _Rows, tries: int) -> list[Pair]:
        """Near-copies of these images in other sets. Only a set's best ``tries`` proposals are aligned."""
        proposals = [proposal for rows in _batches(asking) for proposal in self._nearest(rows, set_of)]
        proposals.sort(key=lambda proposal: -proposal[0])
        tried = np.zeros(len(set_of), np.intp)
        pairs = []
        for _, pair in proposals:
            tried[set_of[pair.second]] += 1
            if tried[set_of[pair.second]] <= tries:
                pairs.append(pair)
        found = []
        for start in range(0, len(pairs), 256):
            first, second, guesses = map(np.array, zip(*pairs[start : start + 256], strict=True))
            warps, agreements = _align(self.levels[first], self.levels[second], guesses)
            for row in np.flatnonzero(agreements >= _LEAST_AGREEMENT):
                found.append(Pair(int(first[row]), int(second[row]), warps[row]))
        return found

    def _nearest(self, rows: _Rows, set_of: _Rows) -> Iterator[tuple[float, Pair]]:
        """For each image, the one in another set whose middle is most like one of its windows."""
        queries = _describe(self.levels[rows], _VIEWS).reshape(len(rows) * len(_VIEWS), -1)
        own_set = np.repeat(set_of[rows], len(_VIEWS))
        best = np.full(len(queries), -1, np.float32)
        nearest = np.zeros(len(queries), np.intp)
        for tree in self.trees:
            for asked, known in tree.meetings(queries):
                similarities = queries[asked] @ self.middles[known].T
                is_open = similarities.max(axis=1) > np.maximum(best[asked], _LEAST_SIMILARITY)
                asked, similarities = asked[is_open], similarities[is_open]
                similarities[own_set[asked, None] == set_of[known]] = -1
                top = similarities.max(axis=1)
                is_better = top > best[asked]
                best[asked[is_better]] = top[is_better]
                nearest[asked[is_better]] = known[similarities.argmax(axis=1)[is_better]]
        for position, view in enumerate(best.reshape(len(rows), -1).argmax(axis=1)):
            query = position * len(_VIEWS) + view
            if best[query] >= _LEAST_SIMILARITY:
                yield float(best[query]), Pair(int(nearest[query]), int(rows[position]), _VIEWS[view])


class _Tree:
    """Each level halves the images at their median along a random direction."""

    def __init__(self, descriptions: _Floats, rows: _Rows, depth: int, seed: int) -> None:
        random = np.random.default_rng(seed)
        self.directions = random.normal(size=(depth, descriptions.shape[1])).astype(np.float32)
        self.medians = []
        self.leaves = [rows]
        for direction in self.directions:
            along = descriptions @ direction
            ordered = [leaf[along[leaf].argsort()] for leaf in self.leaves]
            self.medians.append(np.array([np.median(along[leaf]) for leaf in ordered]))
            self.leaves = [half for leaf in ordered for half in np.array_split(leaf, 2)]

    def meetings(self, queries: _Floats) -> Iterator[tuple[_Rows, _Rows]]:
        """Rows of the queries, and the images of the leaf that they fall in."""
        nodes = np.zeros(len(queries), np.intp)
        for direction, medians in zip(self.directions, self.medians, strict=True):
            nodes = 2 * nodes + (queries @ direction > medians[nodes])
        for node, leaf in enumerate(self.leaves):
            for asked in _batches(np.flatnonzero(nodes == node)):
                yield asked, leaf


def _batches(rows: _Rows) -> Iterator[_Rows]:
    return (rows[start : start + _AT_ONCE] for start in range(0, len(rows), _AT_ONCE))


def _levels(thumbnails: Sequence[bytes]) -> NDArray[np.uint8]:
    blank = bytes(SIDE**2)
    joined = b"".join(thumbnail or blank for thumbnail in thumbnails)
    return np.frombuffer(joined, np.uint8).reshape(-1, SIDE, SIDE)


def _unit(vectors: _Floats) -> _Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-3)


def _sampler(places: _Floats, blur: float) -> _Floats:
    """(..., P, SIDE) the weights that read a row of pixels at places (..., P), with a blur in pixels."""
    distances = (places.clip(-0.5, 0.5)[..., None] - _PLACES) * np.float32(SIDE / blur)
    weights = np.exp(-0.5 * np.minimum(distances**2, 50))
    return weights / weights.sum(axis=-1, keepdims=True)


def _describe(levels: NDArray[np.uint8], views: _Floats) -> _Floats:
    """(N, views, D) the low frequencies of each window. Brightness and contrast do not change them."""
    orders = np.arange(_FREQUENCIES, dtype=np.float32)
    cosines = np.cos(np.float32(np.pi) * orders[:, None] * (_PLACES + 0.5))
    places = views[:, 0, :, None] * _WINDOW * _PLACES + views[:, 1, :, None]  # (views, 2, SIDE)
    across, down = (cosines @ _sampler(places, 0.7)).swapaxes(0, 1)  # each (views, frequencies, SIDE)
    # Photographs are mostly low frequencies, which alone tell too few of them apart.
    emphasis = np.sqrt(np.hypot(orders[:, None], orders))
    filters = np.einsum("vay,vbx,ab->vabyx", down, across, emphasis).reshape(len(views), -1, SIDE**2)[:, 1:]
    described = levels.reshape(len(levels), -1).astype(np.float32) @ filters.reshape(-1, SIDE**2).T
    return _unit(described.reshape(len(levels), len(views), -1))


def _align(first: NDArray[np.uint8], second: NDArray[np.uint8], warps: _Floats) -> tuple[_Floats, _Floats]:
    """Refine each pair's warp by Lucas and Kanade's method. Also gives how well their detail then agrees."""
    blur, background = _sampler(_PLACES, 0.8), _sampler(_PLACES, 2.5)
    target = blur @ first.astype(np.float32) @ blur.T
    source = second.astype(np.float32)
    warps = warps.copy()
    for step in range(_ALIGNING_STEPS + 1):
        places = warps[:, 0, :, None] * _PLACES + warps[:, 1, :, None]  # (N, 2, SIDE)
        across, down = _sampler(places, 0.8).swapaxes(0, 1)
        moved = down @ source @ across.swapaxes(1, 2)
        is_inside = np.maximum(abs(places), abs(_PLACES)) < 0.5 - _MARGIN
        shared = (is_inside[:, 1, :, None] & is_inside[:, 0, None, :]).astype(np.float32)
        if step < _ALIGNING_STEPS:
            warps = _improved(warps, moved, target, shared)

    def detail(image: _Floats) -> _Floats:
        around = (background @ (image * shared) @ background.T) / (background @ shared @ background.T + 1e-6)
        return ((image - around) * shared).reshape(len(image), -1)

    # Brightening burns highlights out, so it is the darker image that takes the other's tones.
    is_darker = ((moved - target) * shared).sum(axis=(1, 2), keepdims=True) < 0
    darker, brighter = np.where(is_darker, moved, target), np.where(is_darker, target, moved)
    powers = [np.asarray(darker / 128 - 1, np.float32) ** power for power in range(4)]
    toned = np.einsum("nk,knyx->nyx", _least_squares(powers, brighter, shared), np.array(powers))
    one, other = detail(toned), detail(brighter)
    overlap = shared.mean(axis=(1, 2)) * np.minimum(1, abs(warps[:, 0].prod(axis=1)))
    has_detail = np.minimum(one.std(axis=1), other.std(axis=1)) >= _LEAST_DETAIL
    return warps, (_unit(one) * _unit(other)).sum(axis=1) * (has_detail & (overlap >= _LEAST_OVERLAP))


def _improved(warps: _Floats, moved: _Floats, target: _Floats, shared: _Floats) -> _Floats:
    """One Gauss-Newton step, which fits the brightness and the contrast too."""
    slope_y, slope_x = np.gradient(moved, np.float32(1 / SIDE), axis=(1, 2))
    of_warp = [slope_x * _PLACES, slope_y * _PLACES[:, None], slope_x, slope_y]
    terms: list[Any] = [*of_warp, moved, np.ones_like(moved)]
    solution = _least_squares(terms, target, shared)
    gain = np.maximum(solution[:, 4], 0.1)
    change = (solution[:, :4] / gain[:, None]).clip(-0.06, 0.06).reshape(-1, 2, 2)
    return (warps + change * warps[:, :1]).astype(np.float32)


def _least_squares(terms: Sequence[_Floats], target: _Floats, shared: _Floats) -> _Floats:
    """(N, terms) the weights with which the terms, each (N, SIDE, SIDE), give the target where shared."""
    design = np.stack(terms, axis=1) * shared[:, None]
    design = design.reshape(len(target), len(terms), -1).astype(np.float64)
    normal = design @ design.swapaxes(1, 2) + 1e-6 * np.eye(len(terms))
    return np.linalg.solve(normal, design @ target.reshape(len(target), -1, 1))[..., 0].astype(np.float32)
