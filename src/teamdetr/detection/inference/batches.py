"""Predicting on files, folders and streams: a record for each image and video frame."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from teamdetr.console import count_of, log, one_line
from teamdetr.detection.inference.detections import in_words
from teamdetr.detection.inference.outputs import Record, ResultWriter, json_line
from teamdetr.detection.inference.predictor import Predictor, predict
from teamdetr.detection.inference.video.reading import is_video
from teamdetr.detection.inference.video.streams import (
    RECONNECT_SECONDS,
    Source,
    Stream,
    check_reading,
    open_source,
    to_source,
)
from teamdetr.errors import InputError
from teamdetr.files import PathLike, walk
from teamdetr.imaging.images import is_image


def find_sources(sources: Iterable[PathLike]) -> list[Path]:
    """The files named, and the images and videos in the folders named, each once."""
    found: list[Path] = []
    for source in map(to_source, sources):
        if isinstance(source, Stream):
            raise InputError(f"{source}: is a camera or a stream, and only files can be used here.")
        inside = [p for p in walk(source) if is_image(p) or is_video(p)] if source.is_dir() else [source]
        if not inside:
            raise InputError(f"{source}: this folder holds no images or videos.")
        found += inside
    return list(dict.fromkeys(found))


def predict_files(
    predictor: Predictor,
    sources: Sequence[Source],
    threshold: float | None = None,
    out: Path | None = None,
    tile: int | None = None,
    *,
    iou: float | None = None,
    classes: str | Sequence[str] | None = None,
    csv: Path | None = None,
    crops: bool = False,
    every: int = 1,
    reconnect: float = RECONNECT_SECONDS,
) -> Generator[Record, None, None]:
    """A record for each image and frame. A bad file is named and skipped; an ``InputError`` ends the list.

    ``out`` gets the pictures, videos, crops and records. Nothing that is there already is replaced.
    """
    options: dict[str, Any] = {"threshold": threshold, "iou": iou, "classes": classes, "tile": tile}
    predict(predictor, [], **options)  # a wrong setting is not the first file's fault
    check_reading(every, reconnect)
    outputs = ResultWriter(out, crops=crops)
    if out:
        outputs.add_table(outputs.new_file("detections", ".jsonl"), json_line)
    if csv:
        outputs.add_csv(csv, ["area"] * predictor.info.masks)

    failures = []
    for source in sources:
        try:
            if isinstance(source, Path) and not is_video(source):
                image = predictor.info.preprocessing.load(source)
                yield outputs.write_image(source, image, *predict(predictor, [image], **options))
                continue
            with open_source(source, every, reconnect) as video, outputs.writing_frames(video) as write:
                for frame in video.frames():
                    yield write(frame, *predict(predictor, [frame.image], **options))
        except InputError as error:
            failures.append(one_line(str(error)))  # the error itself holds on to the decoded pixels
            if len(sources) > 1:
                log.warning(failures[-1])
    if failures:
        summary = f"{len(failures):,} of {len(sources):,} files could not be read; they are named above."
        raise InputError(failures[0] if len(sources) == 1 else summary)


def summaries(records: Iterable[Record]) -> Iterator[str]:
    """A line for each file, for a person. A video's objects are not added up: most are in many frames."""
    for file, alike in groupby(records, key=itemgetter("file")):
        most: Counter[str] = Counter()
        frames, stop = 0, None
        try:
            for record in alike:
                most |= Counter(found["label"] for found in record["detections"])
                if "frame" not in record:
                    break  # at once: to look for more would be to predict on the next file
                frames += 1
        except (KeyboardInterrupt, InputError) as error:
            stop = error
        if frames:
            seen = f"up to {in_words(most)} at once" if most else "nothing in them"
            yield one_line(f"{file}: {count_of(frames, 'frame')}, with {seen}")
        elif not stop:
            yield one_line(f"{file}: {in_words(most)}")
        if stop:
            raise stop
