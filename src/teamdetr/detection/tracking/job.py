"""One video, camera or stream, tracked from its first frame to its last."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from numbers import Real
from pathlib import Path
from typing import Any

from teamdetr.console import log, one_line
from teamdetr.detection.inference.detections import Detections, in_words
from teamdetr.detection.inference.outputs import Record, ResultWriter, append, json_line
from teamdetr.detection.inference.predictor import Predictor, predict, with_thresholds
from teamdetr.detection.inference.video.reading import Frame
from teamdetr.detection.inference.video.streams import (
    RECONNECT_SECONDS,
    Stream,
    check_reading,
    open_source,
    to_source,
)
from teamdetr.detection.tracking.counting import Counts, to_line, to_zone
from teamdetr.detection.tracking.overlay import overlay_of
from teamdetr.detection.tracking.tracker import WEAK_SHARE, Tracker, require_trackers
from teamdetr.errors import InputError
from teamdetr.files import PathLike


class Tracking:
    """What ``Detector.track`` returns. Loop over it for each frame and its objects, or call ``finish``.

    The work is done as the frames are asked for. Leaving the loop ends it, and completes the files.

    >>> tracking = teamdetr.Detector.load("runs/first").track("clip.mp4")
    >>> [frame.index for frame, found in tracking]
    [0, 1, 2, 3, 4, 5]
    >>> list(tracking.summary)
    ['objects', 'lines', 'zones']
    """

    def __init__(
        self,
        predictor: Predictor,
        source: PathLike | int | Stream,
        threshold: float | None = None,
        *,
        lines: Iterable[Any] = (),
        zones: Iterable[Any] = (),
        out: PathLike | None = None,
        csv: PathLike | None = None,
        classes: str | Iterable[str] | None = None,
        iou: float | None = None,
        tile: int | None = None,
        every: int = 1,
        max_age: float | None = None,
        reconnect: float = RECONNECT_SECONDS,
    ) -> None:
        self._predictor, self._source = predictor, to_source(source)
        classes = classes if classes is None or isinstance(classes, str) else list(classes)
        self._options: dict[str, Any] = {"iou": iou, "classes": classes, "tile": tile}
        predict(predictor, [], **self._options)  # checks them
        self._threshold = with_thresholds(predictor.info, threshold).threshold
        check_reading(every, reconnect)
        if max_age is not None and not (isinstance(max_age, Real) and 0 < max_age <= 3600):
            raise InputError(f"max_age is a number of seconds, above 0 and up to 3600; got {max_age!r}.")
        self._counts = Counts([*map(to_line, lines)], [*map(to_zone, zones)])
        require_trackers()

        self._outputs, self._records_file = ResultWriter(Path(out) if out else None), None
        columns = ["id"] + ["area"] * predictor.info.masks
        if csv:
            self._outputs.add_csv(Path(csv), columns)
        if out:
            self._records_file = self._outputs.new_file("tracks", ".jsonl")
            self._outputs.add_table(self._records_file, json_line)
            self._outputs.add_table(self._outputs.new_file("tracks", ".txt"), _mot_lines)
            if not csv:
                self._outputs.add_csv(self._outputs.new_file("tracks", ".csv"), columns)
        self._steps = self._run(every, max_age, reconnect)

    def __iter__(self) -> Iterator[tuple[Frame, Detections]]:
        with closing(self._steps):
            yield from ((frame, tracked) for frame, tracked, _ in self._steps)

    def records(self) -> Generator[Record, None, None]:
        """The frames as the JSON values that ``teamdetr track`` prints."""
        with closing(self._steps):
            yield from (record for _, _, record in self._steps)

    @property
    def summary(self) -> dict[str, Any]:
        """The counts so far: ``{"objects": {name: n}, "lines": [...], "zones": [...]}``."""
        return self._counts.summary()

    def finish(self) -> dict[str, Any]:
        """Track the remaining frames, and return the summary."""
        for _ in self:
            pass
        return self.summary

    def _run(
        self, every: int, max_age: float | None, reconnect: float
    ) -> Generator[tuple[Frame, Detections, Record], None, None]:
        counts, options = self._counts, {"threshold": WEAK_SHARE * self._threshold, **self._options}
        confident = followed = 0
        try:
            with (
                open_source(self._source, every, reconnect) as video,
                self._outputs.writing_frames(video) as write,
            ):
                interval = 1 / float(video.rate)
                max_age = max_age or max(1, 3 * interval)
                tracker = Tracker(self._threshold, float(video.rate), max_age)
                for number, frame in enumerate(video.frames()):
                    if number == 0:
                        _check_in_view(counts, frame)
                    (found,) = predict(self._predictor, [frame.image], **options)
                    tracked = counts.update(tracker.update(found, frame.time), frame.time, interval)
                    counts.forget(before=frame.time - 2 * max_age - 1)
                    confident += int((found.scores >= self._threshold).sum())
                    followed += len(tracked)
                    overlay = overlay_of(counts) if self._outputs.folder else None
                    stays = {"zones": counts.stays()} if counts.zones else {}
                    yield frame, tracked, write(frame, tracked, overlay, **stays)
        finally:
            if self._records_file and self._records_file.exists():
                append(self._records_file, json_line({"summary": self.summary}))
            if confident >= 10 and followed < confident / 4:
                log.warning(
                    f"Only {followed:,} of {confident:,} detections joined a track. An object's boxes must "
                    "overlap from one frame to the next: skip fewer frames, or raise the threshold if most "
                    "are false. If the frames come slowly, raise --max-age."
                )


def _check_in_view(counts: Counts, frame: Frame) -> None:
    width, height = frame.image.size
    for kind, shapes in (("Line", counts.lines), ("Zone", counts.zones)):
        for number, points in enumerate(shapes, 1):
            is_outside = (points.min(axis=0) >= (width, height)) | (points.max(axis=0) < 0)
            if is_outside.any() or points.max() <= 1:  # or given as shares of the picture
                log.warning(
                    f"{kind} {number} can count nothing. Its points are pixels of the picture, which is "
                    f"{width} wide and {height} high."
                )


def _mot_lines(record: Record) -> str:
    """MOTChallenge's frame (from 1), id, left, top, width, height and score, and no place in the world."""
    lines = []
    for found in record["detections"]:
        x1, y1, x2, y2 = found["box"]
        box = f"{x1:.2f},{y1:.2f},{x2 - x1:.2f},{y2 - y1:.2f}"
        lines.append(f"{record['frame'] + 1},{found['id']},{box},{found['score']:.4f},-1,-1,-1\n")
    return "".join(lines)


def summary_lines(summary: dict[str, Any]) -> Iterator[str]:
    """For a person."""
    yield one_line(f"Objects: {in_words(summary['objects'])}")
    for number, line in enumerate(summary["lines"], 1):
        yield one_line(f"Line {number}: in, {in_words(line['in'])}; out, {in_words(line['out'])}")
    for number, zone in enumerate(summary["zones"], 1):
        text = f"Zone {number}: {in_words(zone['objects'])}"
        if zone["objects"]:
            mean = sum(zone["seconds"].values()) / sum(zone["objects"].values())
            text += f"; {mean:.1f} s each on average; up to {zone['most_at_once']:,} at once"
        yield one_line(text)
