"""Labelling a video: cutting it into frames, and carrying each object between its key frames."""

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from teamdetr.console import count_of, log
from teamdetr.detection.core.columns import shape_columns
from teamdetr.detection.data.journal.corrections import Json
from teamdetr.detection.data.journal.overlay import Labels, Size
from teamdetr.detection.data.journal.videos import Source, frame_name, frames_folder, read_source, save_source
from teamdetr.detection.inference.video.reading import open_video
from teamdetr.detection.labelling.review.matching import matched
from teamdetr.detection.labelling.review.objects import from_journal
from teamdetr.errors import InputError
from teamdetr.publishing import publishing

USUAL_FRAMES = 3000  # of a longer video, every second frame is taken, or every third, and so on
_UNEVEN = 3  # a key frame so many times nearer or further than the last says nothing of the path's bend


def cut_into_frames(path: Path, every: int | None = None) -> Path:
    """The folder of the video's frames. They are saved at the first call, and then never touched."""
    if every is not None and every < 1:
        raise InputError(f"--every is a number of frames, from 1; got {every}.")
    folder = frames_folder(path)
    length = path.stat().st_size
    if source := read_source(folder):
        if (source.name, source.length) != (path.name, length):
            raise InputError(f"{folder}: holds the frames of another video. Rename it, or this video.")
        if every is not None and any(int(index) != row * every for row, index in enumerate(source.seconds)):
            raise InputError(f"{folder}: was cut with another --every. Leave that out, or rename the folder.")
        return folder
    with publishing(folder) as staging, open_video(path) as video:
        every = every or max(math.ceil(video.seconds * video.rate / USUAL_FRAMES), 1)
        log.info(f"Saving {'every frame' if every == 1 else f'one frame in {every}'} of {path} in {folder}")
        seconds = {}
        try:
            for index, (time, frame) in enumerate(video.decoded()):
                if index % every == 0:
                    video.as_shown(frame).save(staging / frame_name(path, index), quality=95)
                    seconds[str(index)] = round(time, 3)
        except InputError as error:
            if not seconds:
                raise
            log.warning(f"{error} The review has {count_of(len(seconds), 'frame')}.")
        save_source(staging, Source(path.name, length, seconds))
    return folder


class Track:
    """One object: the boxes that the user drew, and the frames from which they said that it is gone."""

    def __init__(self) -> None:
        self.keys: dict[int, Json] = {}
        self.files: dict[int, Path] = {}  # of the key frames
        self.ends: list[int] = []

    @cached_property
    def frames(self) -> list[int]:
        return sorted(self.keys)

    def at(self, frame: int, size: Size, file: Path | None = None) -> Json | None:
        """It is "carried" "between" key frames, and after the last its box waits "onwards".

        Given the frame's ``file``, the object is also looked for where interpolation is clearly off.
        """
        after = bisect(self.frames, frame)
        if not after or frame in self.keys or self._ends_in(self.frames[after - 1], frame):
            return None
        if after == len(self.frames):
            return self._row(self.frames[-1]) | {"carried": "onwards"}
        around = self.frames[after - 1 : after + 1]
        box = _inside(self._box(after, frame), size)
        if file:
            keys = tuple((self.files[key], tuple(self.keys[key]["box"])) for key in around)
            with suppress(InputError):  # a key frame's file may have gone
                box = _inside(matched(file, tuple(box), keys), size)
        nearest = min(around, key=lambda key: abs(key - frame))
        row = self._row(nearest)
        for column in shape_columns().values():
            if column.key in row:
                ends = [self.keys[key] if column.key in self.keys[key] else row for key in around]
                ends = ends if len(ends[0][column.key]) == len(ends[1][column.key]) else [row, row]
                row[column.key] = column.carried(ends, (frame - around[0]) / (around[1] - around[0]), box)
        return row | {"carried": "between", "box": box}

    def _row(self, frame: int) -> Json:
        return from_journal({"": self.keys[frame]})[""] | {"score": 1.0}

    def _ends_in(self, first: int, last: int) -> bool:
        return any(first < end <= last for end in self.ends)

    def _box(self, after: int, frame: int) -> list[float]:
        """A cubic spline through the nearby key frames, since things seldom move in straight lines."""
        from scipy.interpolate import CubicSpline

        near = self.frames[after - 1 : after + 1]
        span = near[1] - near[0]
        for earlier in reversed(self.frames[max(after - 4, 0) : after - 1]):
            if not self._continues(earlier, near[0], span):
                break
            near.insert(0, earlier)
        for later in self.frames[after + 1 : after + 4]:
            if not self._continues(near[-1], later, span):
                break
            near.append(later)
        boxes = np.array([self.keys[key]["box"] for key in near], np.float64)
        first, second = (self.keys[key]["box"] for key in self.frames[after - 1 : after + 1])
        if first == second:  # it stands still, whatever it does before and after
            return first
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        sizes = np.log(np.maximum(boxes[:, 2:] - boxes[:, :2], 0.01))  # so that they stay positive
        centre, log_size = CubicSpline(near, np.stack([centres, sizes], axis=1))(frame)
        half = np.exp(log_size) / 2
        return np.concatenate([centre - half, centre + half]).tolist()

    def _continues(self, first: int, last: int, span: int) -> bool:
        return 1 / _UNEVEN <= (last - first) / span <= _UNEVEN and not self._ends_in(first, last)


def _inside(box: Sequence[float], size: Size) -> list[float]:
    low = np.clip(box[:2], 0, np.subtract(size, 1))
    return np.concatenate([low, np.clip(box[2:], low + 1, size)]).round(2).tolist()


def tracks_of(frames: Iterable[tuple[int, Path, Labels]]) -> Mapping[int, Track]:
    """By id, from the labels of a video's frames. A box that was only carried and accepted is no key."""
    tracks: dict[int, Track] = defaultdict(Track)
    for frame, file, labels in frames:
        for row in labels.objects.values():
            if type(row.get("id")) is int and "carried" not in row:
                tracks[row["id"]].keys[frame] = row
                tracks[row["id"]].files[frame] = file
        for row in labels.rejected.values():
            if type(row.get("id")) is int:
                tracks[row["id"]].ends.append(frame)
    return dict(tracks)
