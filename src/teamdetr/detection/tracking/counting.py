"""Counting tracks: by class, across lines and in zones. An object is where the centre of its box is."""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.tracking.association import neighbours
from teamdetr.detection.tracking.motion import Array
from teamdetr.detection.tracking.shapes import Points, contains, inward

Tally = tuple[str, int]  # what is counted, and the number of its line or zone

_MARGIN = 0.2  # of its box: how far past a line an object must be, so that one that waits there counts once
_TRAIL = 50  # frames


class _Passage:
    """One object's dealings with one line.

    Its place is ``along`` the line, from 0 to 1 between the ends, at a ``distance`` that is positive on the
    side of "in". From ``margin`` on, it is clear of the line.
    """

    def __init__(self, along: float, distance: float, margin: float) -> None:
        self.is_in = distance > 0
        self._along = along
        self.distance = distance
        self._was_clear = abs(distance) >= margin
        self._went_between_ends = False  # when it last changed sides

    def move(self, along: float, distance: float, margin: float) -> str | None:
        """Gives "in" or "out" if this move completes a crossing."""
        if (distance > 0) != (self.distance > 0):
            share = distance / (distance - self.distance)
            self._went_between_ends = 0 <= along + share * (self._along - along) <= 1
        self._along = along
        self.distance = distance
        if abs(distance) < margin:
            return None
        self._was_clear = True
        return self.settle()

    def settle(self) -> str | None:
        """Take it to be on the side where it was last seen, however near the line."""
        if (self.distance > 0) == self.is_in or not self._was_clear:
            return None
        self.is_in = not self.is_in
        return ("in" if self.is_in else "out") if self._went_between_ends else None


@dataclass(eq=False)
class _Track:
    passages: list[_Passage]
    last_seen: float = 0.0
    largest: tuple[float, float] = (1.0, 1.0)  # width and height
    zones: Sequence[int] = ()  # those that it was last seen in
    has_successor: bool = False
    votes: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    tallies: Counter[Tally] = field(default_factory=lambda: Counter([("objects", 0)]))
    trail: deque[tuple[float, ...]] = field(default_factory=lambda: deque(maxlen=_TRAIL))  # time, x, y

    @property
    def label(self) -> str:
        return max(self.votes, key=self.votes.__getitem__)

    def settle(self) -> None:
        for number, passage in enumerate(self.passages):
            if direction := passage.settle():
                self.tallies[direction, number] += 1


class Counts:
    """Each track counts under the class that has had its highest scores in sum."""

    def __init__(self, lines: Sequence[Points], zones: Sequence[Points]) -> None:
        self.lines = lines
        self.zones = zones
        self._tracks: dict[int, _Track] = {}
        self._visible: dict[int, _Track] = {}
        self._ended: defaultdict[Tally, Counter[str]] = defaultdict(Counter)
        self._most_at_once = [0] * len(zones)

    def update(
        self,
        tracked: Detections,
        time: float,
        interval: float,
        origins: Mapping[int, tuple[float, Array]] | None = None,
    ) -> Detections:
        """Count a frame that lasts ``interval`` seconds. Each detection comes back with its track's class.

        ``origins`` tells when and in which box a new id's object was seen before it had that id.
        """
        ids = tracked.columns["ids"].tolist()
        labels = tracked.labels.tolist()
        boxes = tracked.boxes_xyxy.astype(np.float64)
        new = [row for row, id in enumerate(ids) if id not in self._tracks]
        if new:
            firsts = [(origins or {}).get(ids[row], (time, boxes[row])) for row in new]
            self._begin([ids[row] for row in new], firsts, interval)
        self._visible = {id: self._tracks[id] for id in ids}
        visible = list(self._visible.values())
        for track, label, score in zip(visible, labels, tracked.scores.tolist(), strict=True):
            track.votes[label] += score
        if new and self.lines:
            self._take_over([visible[row] for row in new], time)
        self._move(visible, boxes, [time] * len(ids), interval)

        present = Counter(number for track in visible for number in track.zones)
        self._most_at_once = [max(most, present[number]) for number, most in enumerate(self._most_at_once)]
        return replace(tracked, labels=np.array([track.label for track in visible], str))

    def _begin(self, ids: list[int], firsts: list[tuple[float, Array]], interval: float) -> None:
        boxes = np.array([box for _, box in firsts])
        tracks = [_Track([_Passage(*place) for place in places]) for places in self._places(boxes)]
        self._tracks.update(zip(ids, tracks, strict=True))
        self._move(tracks, boxes, [time for time, _ in firsts], interval)

    def _move(self, tracks: list[_Track], boxes: Array, times: list[float], interval: float) -> None:
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        is_inside = [contains(zone, centres).tolist() for zone in self.zones]
        rows = zip(tracks, times, centres.tolist(), boxes.tolist(), self._places(boxes), strict=True)
        for row, (track, time, centre, (x1, y1, x2, y2), places) in enumerate(rows):
            for number, (passage, place) in enumerate(zip(track.passages, places, strict=True)):
                if direction := passage.move(*place):
                    track.tallies[direction, number] += 1
            zones = [number for number, inside in enumerate(is_inside) if inside[row]]
            for number in zones:
                track.tallies["visitors", number] = 1
                stay: Any = time - track.last_seen if number in track.zones else interval
                track.tallies["seconds", number] += stay
            track.trail.append((time, *centre))
            track.last_seen = time
            track.zones = zones
            track.has_successor = False
            track.largest = max(track.largest[0], x2 - x1), max(track.largest[1], y2 - y1)

    def _places(self, boxes: Array) -> list[list[list[float]]]:
        """For each box and each line, the three numbers that a ``_Passage`` takes."""
        places = np.zeros((len(boxes), len(self.lines), 3))
        for number, line in enumerate(self.lines):
            offsets = (boxes[:, :2] + boxes[:, 2:]) / 2 - line[0]
            along = line[1] - line[0]
            across = inward(line)
            places[:, number, 0] = offsets @ along / (along @ along)
            places[:, number, 1] = offsets @ across
            places[:, number, 2] = _MARGIN * np.hypot(*((boxes[:, 2:] - boxes[:, :2]) * across).T)
        return places.tolist()

    def _take_over(self, new: list[_Track], time: float) -> None:
        """An object that crosses a line unseen often comes back under a new id.

        So a track that begins on the way of a lost one goes on with that one's passages. A box shrinks as it
        goes behind something and grows as it comes out, so along its way it gets slack.
        """
        lost = [t for id, t in self._tracks.items() if id not in self._visible and not t.has_successor]
        if not lost:
            return
        firsts = np.array([track.trail[0] for track in lost])
        lasts = np.array([track.trail[-1] for track in lost])
        velocities = (lasts - firsts)[:, 1:] / (lasts - firsts)[:, :1].clip(1e-6)
        ways = velocities * (time - lasts[:, :1])
        headings = abs(ways) / np.hypot(*ways.T)[:, None].clip(1)
        slack = np.array([track.largest for track in lost]) * (0.5 + headings)
        starts = np.array([track.trail[0] for track in new])
        rows, columns = neighbours(starts[:, 1:], lasts[:, 1:] + ways)
        hidden = starts[rows, :1] - lasts[columns, :1]  # seconds
        errors = starts[rows, 1:] - lasts[columns, 1:] - velocities[columns] * hidden
        distances = np.where(hidden[:, 0] > 0, (abs(errors) / slack[columns]).max(axis=1), np.inf)
        served = set()
        for pair in np.argsort(distances)[: (distances < 1).sum()]:
            track = new[rows[pair]]
            earlier = lost[columns[pair]]
            if track not in served and not earlier.has_successor and track.label == earlier.label:
                served.add(track)
                earlier.has_successor = True
                for number, line in enumerate(self.lines):
                    own = track.passages[number]
                    theirs = earlier.passages[number]
                    is_heading_in = velocities[columns[pair]] @ inward(line) > 0
                    if own.is_in in (theirs.distance > 0, is_heading_in):  # nobody goes back while hidden
                        track.passages[number] = theirs
                        earlier.passages[number] = own

    def forget(self, before: float) -> None:
        """Keep only the sums of the tracks that were last seen before this time."""
        for id in [id for id, track in self._tracks.items() if track.last_seen < before]:
            track = self._tracks.pop(id)
            track.settle()
            _add(track, self._ended)

    def finish(self) -> None:
        """The video has ended, so those that are just past a line will get no farther."""
        for track in self._tracks.values():
            track.settle()

    def trails(self) -> list[list[tuple[float, ...]]]:
        """The recent path of each object of the last frame."""
        return [[point[1:] for point in track.trail] for track in self._visible.values()]

    def stays(self) -> list[dict[str, float]]:
        """For each zone, the ids that are in it in the last frame, with their seconds in it so far."""
        return [
            {
                str(id): round(track.tallies["seconds", number], 3)
                for id, track in self._visible.items()
                if number in track.zones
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
                "present": dict(Counter(track.label for track in self._visible.values() if n in track.zones)),
                "most_at_once": most,
            }
            for n, most in enumerate(self._most_at_once)
        ]
        return {"objects": by_class("objects"), "lines": lines, "zones": zones}


def _add(track: _Track, totals: defaultdict[Tally, Counter[str]]) -> None:
    label = track.label
    for tally, amount in track.tallies.items():
        totals[tally][label] += amount
