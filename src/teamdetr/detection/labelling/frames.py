"""Choosing the frames of a video that are worth labelling."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from teamdetr.detection.inference.video.reading import Frame, Video, open_video
from teamdetr.files import replacing

_USUAL_FRAMES = 200
_INTERVALS = (0.2, 2.0)  # seconds: the least and the most that are chosen for the user
_THUMBNAIL = (48, 48)  # in which noise and trembling average out
_CHANGED_LEVELS = 24  # of 255
_CHANGED_PIXELS = 6  # of a thumbnail; so many change when an object a twentieth of the frame wide has moved
_REMEMBERED = 200  # frames


def save_frames(path: Path, folder: Path, interval: float | None = None) -> Iterator[Path]:
    """Save frames that lie ``interval`` seconds apart or more, each unlike those before it."""
    with open_video(path) as video:
        if interval is None:
            interval = float(np.clip(video.seconds / _USUAL_FRAMES, *_INTERVALS))
        for frame in _distinct(video, interval):
            file = folder / f"{path.stem[:50]}-{frame.index:06d}.jpg"
            if not file.exists():
                with replacing(file) as partial:
                    frame.image.save(partial, "JPEG", quality=95)
            yield file


def _distinct(video: Video, interval: float) -> Iterator[Frame]:
    kept: deque[NDArray[np.int16]] = deque(maxlen=_REMEMBERED)
    due = 0.0
    for index, (time, decoded) in enumerate(video.decoded()):
        if time < due - 1e-6:
            continue
        due = time + interval
        image = video.as_shown(decoded)
        thumbnail = np.asarray(image.resize(_THUMBNAIL, Image.Resampling.BOX), np.int16)
        changes = ((abs(thumbnail - other).max(axis=2) > _CHANGED_LEVELS).sum() for other in reversed(kept))
        if all(changed >= _CHANGED_PIXELS for changed in changes):
            kept.append(thumbnail)
            yield Frame(index=index, time=time, image=image)
