"""Predicting on files and folders: a record for each image and video frame, and pictures of them."""

import json
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from teamdetr import files
from teamdetr.console import log, one_line
from teamdetr.detection.data.listing import count_of
from teamdetr.detection.inference.detections import in_words
from teamdetr.detection.inference.drawing import draw
from teamdetr.detection.inference.video.reading import is_video, open_video
from teamdetr.detection.inference.video.writing import write_video
from teamdetr.errors import InputError
from teamdetr.files import walk
from teamdetr.imaging.images import is_image, load_image

if TYPE_CHECKING:
    from teamdetr.detection.detector import Detector

Record = dict[str, Any]

RECORDS_FILE = "detections.jsonl"
_LONGEST_STEM = 200  # bytes; file systems allow 255 for a whole name
_LONGEST_JPEG_SIDE = 65_500
_SECONDS_BETWEEN_NEWS = 15


def find_sources(sources: Sequence[Path]) -> list[Path]:
    """The files named, and the images and videos in the folders named, each once."""
    found: list[Path] = []
    for source in sources:
        if not os.path.exists(source):  # noqa: PTH110 (this one never raises)
            raise InputError(f"{source}: there is no such file or folder.")
        inside = [p for p in walk(source) if is_image(p) or is_video(p)] if source.is_dir() else [source]
        if not inside:
            raise InputError(f"{source}: this folder holds no images or videos.")
        found += inside
    return list(dict.fromkeys(found))


def predict_files(
    detector: "Detector",
    paths: Sequence[Path],
    threshold: float | None,
    out: Path | None,
    tile: int | None = None,
) -> Iterator[Record]:
    """A record for each image and frame. A bad file is named and skipped; an ``InputError`` ends the list.

    ``out`` gets the pictures, the videos and the records. Nothing that is there already is replaced.
    """
    detector.predict([], threshold, tile=tile)  # a wrong setting is not the first file's fault
    folder = _Folder(out) if out else None
    failures = []
    with ExitStack() as stack:
        records = None
        for path in paths:
            predict = _predict_video if is_video(path) else _predict_image
            try:
                for record in predict(detector, path, threshold, tile, folder):
                    if folder:
                        if records is None:
                            partial = stack.enter_context(_keeping(folder.new_file(Path(RECORDS_FILE))))
                            records = stack.enter_context(partial.open("w", encoding="utf-8"))
                        records.write(json.dumps(record) + "\n")
                    yield record
            except InputError as error:
                failures.append(one_line(str(error)))  # the error itself holds on to the decoded pixels
                if len(paths) > 1:
                    log.warning(failures[-1])
    if failures:
        summary = f"{len(failures):,} of {len(paths):,} files could not be read; they are named above."
        raise InputError(failures[0] if len(paths) == 1 else summary)


def summaries(records: Iterable[Record]) -> Iterator[str]:
    """A line for each file, for a person."""
    for file, alike in groupby(records, key=itemgetter("file")):
        counts: Counter[str] = Counter()
        for record in alike:
            counts.update(found["label"] for found in record["detections"])
            if "frame" not in record:  # at once: to look for more would be to predict on the next file
                yield one_line(f"{file}: {in_words(counts)}")
        if "frame" in record:
            yield one_line(f"{file}: {in_words(counts)} in {count_of(record['frame'] + 1, 'frame')}")


class _Folder:
    """Gives out file names that are free."""

    def __init__(self, path: Path) -> None:
        nearest = next(folder for folder in (path, *path.absolute().parents) if os.path.lexists(folder))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise InputError(f"{path}: cannot be the output folder, since {nearest} cannot take new files.")
        self._path = path
        self._uses: Counter[str] = Counter()  # so that a thousand inputs of one name are not a million tries

    def new_file(self, source: Path, suffix: str | None = None) -> Path:
        if not self._uses:
            log.info(f"Writing pictures and JSON to {self._path}")
        stem = os.fsencode(source.stem)[:_LONGEST_STEM].decode(errors="ignore").lstrip(".") or "image"
        suffix = suffix or source.suffix
        while True:
            self._uses[stem + suffix] += 1
            number = self._uses[stem + suffix]
            file = self._path / f"{stem}{f'-{number}' if number > 1 else ''}{suffix}"
            if not os.path.lexists(file):
                return file


@contextmanager
def _keeping(path: Path) -> Iterator[Path]:
    """As ``files.replacing``, but Ctrl-C or a damaged input keeps the work that was done."""
    stop = None
    with files.replacing(path) as partial:
        try:
            yield partial
        except (KeyboardInterrupt, GeneratorExit, InputError) as error:
            if not partial.exists():
                raise
            stop = error
    if stop:
        raise stop


def _predict_image(
    detector: "Detector", path: Path, threshold: float | None, tile: int | None, folder: _Folder | None
) -> Iterator[Record]:
    image = load_image(path)
    found = detector.predict(image, threshold, tile=tile)
    record = {"file": str(path), **found.to_dict()}
    if folder:
        fits_jpeg = max(image.size) <= _LONGEST_JPEG_SIDE
        record["output"] = str(file := folder.new_file(path, ".jpg" if fits_jpeg else ".png"))
        with files.replacing(file) as partial:
            picture = draw(image, found, detector.classes)
            picture.save(partial, "JPEG" if fits_jpeg else "PNG", quality=92, subsampling=0)
    yield record


def _predict_video(
    detector: "Detector", path: Path, threshold: float | None, tile: int | None, folder: _Folder | None
) -> Iterator[Record]:
    with ExitStack() as stack:
        video = stack.enter_context(open_video(path))
        frames = video.frames()
        first = next(frames)  # no file is begun for a video without frames
        writer, output = None, {}
        if folder:
            output["output"] = str(file := folder.new_file(path, ".mp4"))
            writer = stack.enter_context(write_video(stack.enter_context(_keeping(file)), video))
        last_news = time.monotonic()
        for frame in chain([first], frames):
            found = detector.predict(frame.image, threshold, tile=tile)
            if writer:
                picture = draw(frame.image, found, detector.classes, enlarge=False, steady=True)
                writer.write(picture, frame.time)
            if time.monotonic() - last_news > _SECONDS_BETWEEN_NEWS:
                last_news = time.monotonic()
                log.info(f"{path}: at {frame.time:.1f} s" + f" of {video.seconds:.1f}" * bool(video.seconds))
            moment = {"frame": frame.index, "time": round(frame.time, 6)}
            yield {"file": str(path), **moment, **found.to_dict(), **output}
