"""Keypoints as a column."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from teamdetr.console import some_of
from teamdetr.detection.core.columns.base import Json
from teamdetr.detection.core.columns.shapes import Figure, ShapeColumn
from teamdetr.detection.core.skeleton import Skeleton, named, numbered, union

UNLABELLED, HIDDEN, SEEN = 0, 1, 2  # a label's third value. A hidden point has a place too.
IN_VIEW = 0.5  # the score from which a predicted point is shown
_HIGHEST_SCORE = 0.9999  # 1 would read as hidden
_SLACK_PIXELS = 1.0
_BOX_SLACK = 0.5  # of the box's longer side


class Keypoints(np.ndarray):
    """An array (N, K, 3) of x, y and a label's visibility or a model's score, that knows its ``skeleton``."""

    skeleton: Skeleton

    def __new__(cls, points: ArrayLike, skeleton: Skeleton) -> "Keypoints":
        values = np.asarray(points, np.float32).view(cls)
        values.skeleton = skeleton
        return values

    def __array_finalize__(self, source: Any) -> None:
        self.skeleton = getattr(source, "skeleton", None)  # type: ignore[assignment]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """What is computed from keypoints is a plain array, or a number."""
        return np.asarray(array)[()]

    def __reduce__(self) -> tuple[Any, ...]:
        return Keypoints, (np.asarray(self), self.skeleton)

    @property
    def names(self) -> tuple[str, ...]:
        return self.skeleton.names


class Pose(NamedTuple):
    """One object's points as a file has them: flat or in rows, with or without their visibility."""

    points: Any
    skeleton: Skeleton


@dataclass(frozen=True, kw_only=True)
class KeypointColumn(ShapeColumn):
    """Its values are ``Keypoints``, and its layout is a ``Skeleton`` as JSON."""

    name: str = "keypoints"
    key: str = "keypoints"
    head: str | None = "teamdetr.detection.models.keypoints:KeypointHead"
    word: str = "keypoint"
    noun: str = "keypoint"
    plural: str = "keypoints"

    def collect(self, each: Sequence[Any], size: Sequence[int]) -> Keypoints:
        """As labels: a model's scores become visibilities, and an unlabelled point has no place."""
        return _as_labels(self.from_json(each, size))

    def from_json(self, each: Sequence[Any], size: Sequence[int]) -> Keypoints:
        no_object = Keypoints(np.zeros((0, 0, 3)), numbered(0))
        nothing = Keypoints(np.zeros((1, 0, 3)), numbered(0))
        return self.join([no_object, *(nothing if value is None else _parsed(value) for value in each)])

    def join(self, parts: Sequence[Keypoints]) -> Keypoints:
        skeletons = list(dict.fromkeys(part.skeleton for part in parts if len(part.skeleton))) or [
            numbered(0)
        ]
        skeleton = skeletons[0] if len(skeletons) == 1 else union(skeletons)
        return Keypoints(np.concatenate([_with_skeleton(part, skeleton) for part in parts]), skeleton)

    def layout(self, parts: Iterable[Any], known: Json | None = None) -> Json | None:
        skeletons = [] if known is None else [Skeleton.from_json(known)]
        skeletons += filter(None, map(_skeleton_of, parts))
        return union(skeletons).to_json() if skeletons else None

    def laid_out(self, values: Keypoints, layout: Json | None) -> Keypoints:
        return values if layout is None else _with_skeleton(values, Skeleton.from_json(layout))

    def head_settings(self, layout: Json | None) -> Json:
        return {"num_keypoints": len(layout["names"])} if layout else {}

    def is_given(self, values: Keypoints) -> NDArray[np.bool_]:
        return values[..., 2] >= IN_VIEW

    def mapped(self, values: Keypoints, size: Sequence[int], matrix: NDArray[np.float64]) -> Keypoints:
        """A mirror swaps left and right."""
        moved = super().mapped(values, size, matrix)
        moved[(values == 0).all(axis=-1)] = 0
        is_mirror = matrix[0, 0] * matrix[1, 1] < matrix[0, 1] * matrix[1, 0]
        return moved[:, values.skeleton.flip_order] if is_mirror else moved

    def can_mirror(self, values: Keypoints) -> bool:
        return bool(values.skeleton.pairs)

    def clipped(self, values: Keypoints, window: ArrayLike) -> Keypoints:
        """A point outside is out of view."""
        result = values.copy()
        result[~_is_within(values, window, _SLACK_PIXELS), 2] = UNLABELLED
        return result

    def merged(
        self, values: Keypoints, pieces: Sequence[NDArray[np.int64]], boxes_xyxy: NDArray[Any]
    ) -> Keypoints:
        """Each point comes from the piece that is surest of it."""
        surest = np.array([rows[values[rows, :, 2].argmax(axis=0)] for rows in pieces], np.int64)
        count = values.shape[1]
        return Keypoints(values[surest.reshape(len(pieces), count), np.arange(count)], values.skeleton)

    def to_json(self, values: Keypoints) -> dict[str, list[Any]]:
        return {self.key: values.tolist()}

    def to_results(self, values: Keypoints) -> dict[str, list[Any]]:
        return {self.key: values.reshape(len(values), 3 * values.shape[1]).tolist()}

    def to_labels(self, values: Keypoints) -> Sequence[Pose]:
        rows = _as_labels(values).astype(np.float64).round(3).tolist()
        return [Pose([[x, y, int(flag)] for x, y, flag in points], values.skeleton) for points in rows]

    def to_journal(self, values: Keypoints) -> dict[str, list[Any]]:
        """With their names, so that they keep their meaning whatever becomes of the label files."""
        poses = self.to_labels(values)
        return {
            self.key: [pose.points for pose in poses],
            "keypoints_names": [list(values.names)] * len(poses),
        }

    def in_record(self, value: Any, record: Mapping[str, Any]) -> Any:
        names = record.get("keypoints_names")
        if isinstance(names, list):
            with suppress(ValueError):  # names that repeat; the points are then numbered
                return Pose(value, named(list(map(str, names))))
        return value

    def to_record(self, value: Pose) -> Json:
        labelled = sum(flag > UNLABELLED for _, _, flag in value.points)
        return {self.key: [number for point in value.points for number in point], "num_keypoints": labelled}

    def to_table(self, values: Keypoints) -> Mapping[str, Any]:
        keys = self.table_keys(values.skeleton.to_json())
        return dict(zip(keys, np.asarray(values).reshape(len(values), len(keys)).T, strict=True))

    def table_keys(self, layout: Json | None) -> Sequence[str]:
        return [f"{name}_{part}" for name in (layout or {}).get("names", ()) for part in ("x", "y", "score")]

    def figures(self, values: Keypoints) -> list[Figure]:
        edges = np.array(values.skeleton.edges, np.int64).reshape(-1, 2)
        figures = []
        for points, is_given in zip(np.asarray(values), self.is_given(values), strict=True):
            is_hidden = points[:, 2] == HIDDEN
            lines = points[edges[is_given[edges].all(axis=1)], :2]
            figures.append(Figure(lines, points[is_given & ~is_hidden, :2], points[is_hidden, :2]))
        return figures

    def faults(self, values: Keypoints, boxes_xyxy: NDArray[Any], size: Sequence[int]) -> Iterator[str]:
        is_given = self.is_given(values)
        is_outside = is_given & ~_is_within(values, (0, 0, *size), _SLACK_PIXELS)
        yield from ["found {} outside the image"] * is_outside.sum()
        for points, is_left, box in zip(values, is_given & ~is_outside, boxes_xyxy, strict=True):
            is_near = _is_within(points, box, _BOX_SLACK * (box[2:] - box[:2]).max())
            yield from ["found {} far from the object's box"] * (is_left & ~is_near).sum()

    def dataset_faults(self, every: Sequence[Keypoints]) -> Iterator[str]:
        values = self.join(every)
        counts = self.is_given(values).sum(axis=0)
        if unused := [name for name, count in zip(values.names, counts, strict=True) if not count]:
            yield f"No object has these keypoints, so they cannot be learned: {some_of(unused)}."

    def blended(self, first: NDArray[Any], second: NDArray[Any], share: float) -> NDArray[Any]:
        """A point that only one of them has is as the nearer has it."""
        points = (first if share <= 0.5 else second).copy()
        in_both = (first[:, 2] > UNLABELLED) & (second[:, 2] > UNLABELLED)
        points[in_both, :2] = (first + share * (second - first))[in_both, :2]
        points[points[:, 2] == UNLABELLED] = 0
        return points

    def to_targets(self, values: Keypoints, size: Sequence[int]) -> dict[str, NDArray[Any]]:
        """(N, K, 3): x and y as shares of the image, and the visibility."""
        return {self.name: np.asarray(values) / np.array([*size, 1], np.float32)}

    def from_output(self, rows: NDArray[Any], boxes_xyxy: NDArray[Any], size: Sequence[int]) -> Keypoints:
        points = np.nan_to_num(rows).clip(0, (1, 1, _HIGHEST_SCORE)) * (*size, 1)
        return Keypoints(points, numbered(rows.shape[1]))


def _parsed(value: Any) -> Keypoints:
    """One object. Without a visibility, a point at (0, 0) or before it is unlabelled."""
    written, skeleton = value if isinstance(value, Pose) else (value, None)
    try:
        numbers = np.array(written, np.float32)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError("they are not numbers") from error
    if skeleton is None:
        skeleton = numbered(len(numbers) if numbers.ndim == 2 else numbers.size // 3)
    count = len(skeleton)
    if not count or numbers.size not in (2 * count, 3 * count):
        raise ValueError(f"{numbers.size} numbers are not x, y and visibility for {count or 'some'} points")
    points = np.nan_to_num(numbers.reshape(count, -1), posinf=0, neginf=0).clip(-1e9, 1e9)
    if points.shape[1] == 2:
        points = np.column_stack([points, SEEN * (points > 0).any(axis=1)])
    points[~np.isfinite(numbers.reshape(count, -1)).all(axis=1)] = 0
    if points[:, 2].max() > SEEN:
        raise ValueError(f"a visibility is 0, 1 or 2, not {points[:, 2].max():g}")
    return Keypoints(points[None], skeleton)


def _skeleton_of(value: Any) -> Skeleton | None:
    if isinstance(value, Pose | Keypoints):
        return value.skeleton
    try:
        return _parsed(value).skeleton
    except ValueError:  # cleaning reports it
        return None


def _with_skeleton(values: Keypoints, skeleton: Skeleton) -> Keypoints:
    if values.skeleton.names == skeleton.names:
        return Keypoints(values, skeleton)
    points = np.zeros((len(values), len(skeleton), 3), np.float32)
    for own, place in enumerate(values.skeleton.places_in(skeleton)):
        if place is not None:
            points[:, place] = values[:, own]
    return Keypoints(points, skeleton)


def _as_labels(values: Keypoints) -> Keypoints:
    points = values.copy()
    flags = values[..., 2]
    points[..., 2] = np.where(flags == HIDDEN, HIDDEN, SEEN)
    points[flags < IN_VIEW] = 0
    return points


def _is_within(points: NDArray[Any], window: ArrayLike, slack: float) -> NDArray[np.bool_]:
    low, high = np.reshape(window, (2, 2))
    return ((points[..., :2] >= low - slack) & (points[..., :2] <= high + slack)).all(axis=-1)
