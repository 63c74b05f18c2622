"""The pictures that ``label`` is given, and the split, folder and group that each has in the dataset."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from teamdetr.console import log, one_line
from teamdetr.detection.data.image_checks import check_images
from teamdetr.detection.data.paths import absolute, shared_depth, split_of_folders
from teamdetr.detection.data.writers import own_folders
from teamdetr.detection.inference.sources import find_sources
from teamdetr.detection.inference.video.reading import Frame, Video, is_video, open_video
from teamdetr.detection.labelling.resuming import stamp
from teamdetr.errors import InputError
from teamdetr.files import PathLike, replacing

_MOST_SOURCE_FOLDERS = 3  # of the names that tell several sources apart
_USUAL_FRAMES = 200
_INTERVALS = (0.2, 2.0)  # seconds: the least and the most that are chosen for the user
_THUMBNAIL = (48, 48)  # in which noise and trembling average out
_CHANGED_LEVELS = 24  # of 255
_CHANGED_PIXELS = 6  # of a thumbnail; so many change when an object a twentieth of the frame wide has moved
_REMEMBERED = 200  # frames


@dataclass(frozen=True, kw_only=True)
class Photo:
    """An image file; or a video, until its frames are taken."""

    path: Path
    folders: tuple[str, ...]  # between its source and itself
    home: str  # the name of the folder that it, or its video, lies in
    source_split: str | None  # that the source's own name stands for
    group: str = ""
    digest: str = ""

    def split(self, is_first_batch: bool) -> str:
        """A first batch is for training, even if its folder happens to be called "test"."""
        return split_of_folders(self.folders) or (None if is_first_batch else self.source_split) or "train"


def find_photos(sources: PathLike | Iterable[PathLike]) -> list[Photo]:
    """The files named, and those in the folders named. Several folders each keep their own name."""
    given = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    files = find_sources(given)
    if not files:
        raise InputError("Name at least one image, video or folder.")
    places = (absolute(Path(source).expanduser()) for source in given)
    homes = {place if place.is_dir() else place.parent for place in places}
    tops = {home.parts for home in homes if homes.isdisjoint(home.parents)}
    shared = shared_depth(min(tops), max(tops))
    photos = []
    for file in files:
        parts = absolute(file).parent.parts
        depth = next((depth for depth in range(len(parts) + 1) if parts[:depth] in tops), len(parts))
        # Sources that share only a drive would spell out where they lie on this computer.
        start = max(shared, depth - _MOST_SOURCE_FOLDERS) if shared > 1 else max(depth - 1, 1)
        own_start = depth - 2 if parts[depth - 1].lower() == "images" else depth - 1
        own_names = parts[own_start:depth]
        split = split_of_folders(own_names)
        photos.append(Photo(path=file, folders=parts[start:], home=parts[-1], source_split=split))
    return photos


def readable_photos(
    photos: Sequence[Photo], work: Path, interval: float | None
) -> tuple[list[Photo], list[str]]:
    """The images with their digests, and frames in place of the videos; and what went wrong."""
    images, errors = [], []
    for photo in photos:
        if not is_video(photo.path):
            images.append(photo)
            continue
        log.info(f"Choosing frames of {photo.path}")
        group = "/".join((*own_folders(photo.folders), photo.path.name))
        try:
            for frame in save_frames(photo.path, work / stamp(photo.path), interval):
                images.append(replace(photo, path=frame, group=group))  # those before any damage are good
        except InputError as error:
            errors.append(error)
    checked = check_images([image.path for image in images], work)
    readable = []
    for image in images:
        if isinstance(facts := checked[image.path], InputError):
            errors.append(facts)
        else:
            readable.append(replace(image, digest=facts.digest))
    failures = [one_line(str(error)) for error in errors]
    for failure in failures if len(photos) > 1 else ():
        log.warning(failure)
    return readable, failures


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
