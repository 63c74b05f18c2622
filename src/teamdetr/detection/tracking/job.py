"""One video, folder of frames, camera or stream, tracked from its first frame to its last."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from fractions import Fraction
from numbers import Real
from pathlib import Path
from typing import Any

from teamdetr.console import log, one_line
from teamdetr.detection.inference.detections import Detections, in_words
from teamdetr.detection.inference.outputs import Record, ResultWriter, json_line
from teamdetr.detection.inference.predictor import Predictor, predict, with_thresholds
from teamdetr.detection.inference.tables import append
from teamdetr.detection.inference.video.addresses import Stream, to_source
from teamdetr.detection.inference.video.folders import FrameFolder, to_rate
from teamdetr.detection.inference.video.reading import Frame, FrameSource, open_video
from teamdetr.detection.inference.video.streams import RECONNECT_SECONDS, check_reading, open_source
from teamdetr.detection.tracking.counting import Counts
from teamdetr.detection.tracking.overlay import overlay_of
from teamdetr.detection.tracking.shapes import to_line, to_zone
from teamdetr.detection.tracking.tracker import WEAK_SHARE, Tracker
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.imaging.images import is_image
from teamdetr.publishing import locked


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
        fps: float | None = None,
    ) -> None:
        self._predictor = predictor
        self._source = to_source(source)
        classes = classes if classes is None or isinstance(classes, str) else list(classes)
        self._options: dict[str, Any] = {"iou": iou, "classes": classes, "tile": tile}
        predict(predictor, [], **self._options)  # checks them
        self._threshold = with_thresholds(predictor.info, threshold).threshold
        check_reading(every, reconnect)
        if max_age is not None and not (isinstance(max_age, Real) and 0 < max_age <= 3600):
            raise InputError(f"max_age is a number of seconds, above 0 and up to 3600; got {max_age!r}.")
        self._counts = Counts([*map(to_line, lines)], [*map(to_zone, zones)])

        opening = self._opening(every, reconnect, None if fps is None else to_rate(fps))

        self._outputs = ResultWriter(Path(out) if out else None)
        self._info = predictor.info
        self._has_csv = bool(csv)
        if csv:
            self._outputs.add_csv(Path(csv), self._info, with_ids=True)
        self._steps = self._run(opening, max_age)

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

    def _opening(
        self, every: int, reconnect: float, fps: Fraction | None
    ) -> AbstractContextManager[FrameSource]:
        source = self._source
        if isinstance(source, Stream):
            if fps:
                raise InputError(
                    f"{source}: has times of its own. fps is for a folder of frames or raw video."
                )
            return open_source(source, every, reconnect)
        if source.is_dir():
            return nullcontext(FrameFolder(source, self._predictor.info.preprocessing.load, every, fps))
        if is_image(source):
            raise InputError(f"{source}: is an image, not a video. For numbered frames, name their folder.")
        return open_video(source, every, fps)

    def _run(
        self, opening: AbstractContextManager[FrameSource], max_age: float | None
    ) -> Generator[tuple[Frame, Detections, Record], None, None]:
        counts = self._counts
        with (
            opening as video,
            self._tables(),
            closing(self._outputs),
            self._outputs.writing_frames(video) as write,
        ):
            tracker = Tracker(self._threshold, float(video.rate), max_age)
            confident = followed = 0
            try:
                for frame, found in self._detected(video):
                    tracked = tracker.update(found, frame.time)
                    counts.forget(before=tracker.horizon)
                    tracked = counts.update(tracked, frame.time, tracker.interval, tracker.origins)
                    confident += int((found.scores >= self._threshold).sum())
                    followed += len(tracked) + len(tracker.origins)
                    overlay = overlay_of(counts) if self._outputs.folder else None
                    stays = {"zones": counts.stays()} if counts.zones else {}
                    yield frame, tracked, write(frame, tracked, overlay, **stays)
            finally:
                counts.finish()
                if confident >= 10 and followed < confident / 4:
                    log.warning(
                        f"Only {followed:,} of {confident:,} detections joined a track. An object must stay "
                        "in place or move steadily over three frames: skip fewer frames, or raise the "
                        "threshold if most detections are false."
                    )

    def _detected(self, video: FrameSource) -> Iterator[tuple[Frame, Detections]]:
        """In the pixels of the first frame, so that lines and tracks stay in place if the size changes."""
        size = None
        for frame in video.frames():
            if size is None:
                size = frame.image.size
                _check_in_view(self._counts, frame)
            weakest = WEAK_SHARE * self._threshold
            (found,) = predict(self._predictor, [frame.image], threshold=weakest, **self._options)
            if frame.image.size == size:
                yield frame, found
            else:
                yield replace(frame, image=frame.image.resize(size)), found.resized(size)

    @contextmanager
    def _tables(self) -> Iterator[None]:
        """Their names are chosen under the folder's lock, so two jobs never write into one table."""
        outputs = self._outputs
        if not outputs.folder:
            yield
            return
        with locked(outputs.folder):
            records_file = outputs.new_file("tracks", ".jsonl")
            outputs.add_table(records_file, json_line)
            outputs.add_table(outputs.new_file("tracks", ".txt"), _mot_lines)
            if not self._has_csv:
                outputs.add_csv(outputs.new_file("tracks", ".csv"), self._info, with_ids=True)
            try:
                yield
            finally:
                if records_file.exists():
                    append(records_file, json_line({"summary": self.summary}))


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
