"""Counting tracks: by class, across lines and in zones. An object is where the centre of its box is."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from matplotlib.path import Path as Polygon
from numpy.typing import NDArray

from teamdetr.detection.inference.detections import Detections
from teamdetr.errors import InputError

Points = NDArray[np.float64]  # (K, 2) pixels
Tally = tuple[str, int]  # what is counted, and the number of its line or zone

_MARGIN = 0.2  # of its box: how far past a line an object must be, so that one that waits there counts once
_TRAIL = 50  # frames
_FARTHEST = 100_000  # pixels


def to_line(given: Any) -> Points:
    points = _to_points(given)
    if points is None or len(points) != 2 or (points[0] == points[1]).all():
        raise InputError(f"A line is two different points in pixels, X1,Y1,X2,Y2; got {given!r}.")
    return points


def to_zone(given: Any) -> Points:
    points = _to_points(given)
    if points is None or np.linalg.matrix_rank(points - points[0]) < 2:
        raise InputError(
            f"A zone is three or more corners in pixels, X1,Y1,X2,Y2,X3,Y3..., not in a row; got {given!r}."
        )
    return points


def _to_points(given: Any) -> Points | None:
    """From numbers, pairs of numbers, or text of either."""
    try:
        numbers = re.findall(r"[^\s,;()\[\]]+", given) if isinstance(given, str) else given
        points = np.array(numbers, np.float64).reshape(-1, 2)
    except (TypeError, ValueError):
        return None
    return points if len(points) and (abs(points) <= _FARTHEST).all() else None


def inward(line: Points) -> Points:
    """The unit vector of "in": to the left of someone who goes from the first point to the second."""
    x, y = line[1] - line[0]
    return np.array([y, -x]) / np.hypot(x, y)


class _Passage:
    """One object's dealings with one line."""

    def __init__(self, line: Points, centre: Points) -> None:
        self._start, self._along, self._inward = line[0], line[1] - line[0], inward(line)
        self._centre, self._distance = centre, (centre - self._start) @ self._inward
        self.is_in = self._distance > 0
        self._went_between_ends = False  # when it last changed sides

    def move(self, centre: Points, size: Points) -> str | None:
        """Gives "in" or "out" if this move completes a crossing."""
        distance = (centre - self._start) @ self._inward
        if (distance > 0) != (self._distance > 0):
            on_line = centre + (self._centre - centre) * distance / (distance - self._distance)
            self._went_between_ends = 0 <= (on_line - self._start) @ self._along <= self._along @ self._along
        self._centre, self._distance = centre, distance
        if (distance > 0) == self.is_in or abs(distance) < _MARGIN * np.hypot(*(size * self._inward)):
            return None
        self.is_in = not self.is_in
        return ("in" if self.is_in else "out") if self._went_between_ends else None


@dataclass(eq=False)
class _Track:
    passages: list[_Passage]
    last_seen: float = 0.0
    largest: Points = field(default_factory=lambda: np.zeros(2))  # width and height
    zones: Sequence[int] = ()  # those that it was last seen in
    votes: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    tallies: Counter[Tally] = field(default_factory=lambda: Counter([("objects", 0)]))
    trail: deque[tuple[float, ...]] = field(default_factory=lambda: deque(maxlen=_TRAIL))  # time, x, y

    @property
    def label(self) -> str:
        return max(self.votes, key=self.votes.__getitem__)

    def distance(self, centre: Points, time: float) -> float:
        """From where it would be if it had gone on as before; below 1 if that is near enough.

        A box shrinks as it goes behind something and grows as it comes out, so along its way it gets slack.
        """
        first, last = np.array(self.trail[0]), np.array(self.trail[-1])
        way = (last - first)[1:] * (time - last[0]) / max(last[0] - first[0], 1e-6)
        slack = self.largest * (0.5 + abs(way) / max(np.hypot(*way), 1.0))
        return float((abs(centre - last[1:] - way) / slack).max())


class Counts:
    """Each track counts under the class that has had its highest scores in sum."""

    def __init__(self, lines: Sequence[Points], zones: Sequence[Points]) -> None:
        self.lines, self.zones = lines, zones
        self._polygons = [Polygon(zone) for zone in zones]
        self._tracks: dict[int, _Track] = {}
        self._visible: list[_Track] = []
        self._ended: defaultdict[Tally, Counter[str]] = defaultdict(Counter)
        self._most_at_once = [0] * len(zones)

    def update(self, tracked: Detections, time: float, interval: float) -> Detections:
        """Count a frame that lasts ``interval`` seconds. Each detection comes back with its track's class."""
        assert tracked.ids is not None
        centres, visible = tracked.boxes_xyxy.astype(float).reshape(-1, 2, 2).mean(axis=1), []
        is_inside = [polygon.contains_points(centres) for polygon in self._polygons]
        for row, (id, centre, size) in enumerate(
            zip(tracked.ids.tolist(), centres, tracked.box_sizes, strict=True)
        ):
            if id not in self._tracks:
                self._tracks[id] = _Track(self._passages_from(centre, time, tracked.labels[row], tracked.ids))
            visible.append(track := self._tracks[id])
            track.votes[str(tracked.labels[row])] += float(tracked.scores[row])
            track.trail.append((time, *centre.tolist()))
            for number, passage in enumerate(track.passages):
                if direction := passage.move(centre, size):
                    track.tallies[direction, number] += 1
            zones = [number for number, inside in enumerate(is_inside) if inside[row]]
            for number in zones:
                track.tallies["visitors", number] = 1
                stay: Any = time - track.last_seen if number in track.zones else interval
                track.tallies["seconds", number] += stay
            track.last_seen, track.zones, track.largest = time, zones, np.maximum(track.largest, size)
        self._visible = visible
        self._most_at_once = [
            max(most, int(now.sum())) for most, now in zip(self._most_at_once, is_inside, strict=True)
        ]
        return replace(tracked, labels=np.array([track.label for track in visible], str))

    def _passages_from(self, centre: Points, time: float, label: str, seen: NDArray[Any]) -> list[_Passage]:
        """For a new track. An object that crosses a line unseen often comes back under a new id.

        So a track that begins beyond a line, on the way of a lost one, takes over that one's passage.
        """
        passages = [_Passage(line, centre) for line in self.lines]
        lost = [track for id, track in self._tracks.items() if id not in seen and track.label == label]
        nearest = min(lost, key=lambda track: track.distance(centre, time), default=None)
        if nearest and nearest.distance(centre, time) < 1:
            for number, (own, earlier) in enumerate(zip(passages, nearest.passages, strict=True)):
                if own.is_in != earlier.is_in:
                    passages[number], nearest.passages[number] = earlier, own
        return passages

    def forget(self, before: float) -> None:
        """Keep only the sums of the tracks that were last seen before this time."""
        for id in [id for id, track in self._tracks.items() if track.last_seen < before]:
            _add(self._tracks.pop(id), self._ended)

    def trails(self) -> list[list[tuple[float, ...]]]:
        """The recent path of each object of the last frame."""
        return [[point[1:] for point in track.trail] for track in self._visible]

    def stays(self) -> list[dict[str, float]]:
        """For each zone, the ids that are in it in the last frame, with their seconds in it so far."""
        return [
            {
                str(id): round(track.tallies["seconds", number], 3)
                for id, track in self._tracks.items()
                if number in track.zones and track in self._visible
            }
            for number in range(len(self.zones))
        ]

    def summary(self) -> dict[str, Any]:
        totals = defaultdict(Counter, {tally: names.copy() for tally, names in self._ended.items()})
        for track in self._tracks.values():
            _add(track, totals)

        def by_class(kind: str, number: int = 0) -> dict[str, Any]:
            return {name: round(amount, 3) for name, amount in totals[kind, number].most_common()}

        lines = [{"in": by_class("in", n), "out": by_class("out", n)} for n in range(len(self.lines))]
        zones = [
            {
                "objects": by_class("visitors", n),
                "seconds": by_class("seconds", n),
                "present": dict(Counter(track.label for track in self._visible if n in track.zones)),
                "most_at_once": most,
            }
            for n, most in enumerate(self._most_at_once)
        ]
        return {"objects": by_class("objects"), "lines": lines, "zones": zones}


def _add(track: _Track, totals: defaultdict[Tally, Counter[str]]) -> None:
    for tally, amount in track.tallies.items():
        totals[tally][track.label] += amount
