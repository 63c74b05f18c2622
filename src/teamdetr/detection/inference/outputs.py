"""What a job writes: records, tables, pictures, crops and video. Whatever stops it, what was done is kept."""

import json
import math
import os
import re
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from teamdetr import files
from teamdetr.console import log
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.drawing import draw
from teamdetr.detection.inference.tables import csv_text
from teamdetr.detection.inference.video.reading import FRAMES_AHEAD, Frame, Video
from teamdetr.detection.inference.video.writing import write_video
from teamdetr.errors import InputError, TeamDetrError

Record = dict[str, Any]
Overlay = Callable[[Image.Image], None]  # draws on a picture

_LONGEST_STEM = 200  # bytes; file systems allow 255 for a whole name
_LONGEST_JPEG_SIDE = 65_500
_SECONDS_BETWEEN_NEWS = 15


class ResultWriter:
    """The files of one job, none of which replaces another. Nothing is made before the first result."""

    def __init__(self, folder: Path | None, *, crops: bool = False) -> None:
        if folder:
            files.check_writable(folder, is_folder=True)
        self.folder, self._has_crops, self._has_begun = folder, crops, False
        self._tables: dict[Path, Callable[[Record], str]] = {}
        self._headers: dict[Path, str] = {}  # those that are still to be written
        self._uses: Counter[str] = Counter()  # so that a thousand inputs of one name are not a million tries
        self._class_folders: dict[str, str] = {}

    def new_file(self, stem: str, suffix: str) -> Path:
        """A name in the folder that is free."""
        assert self.folder
        stem = _shortened(stem).lstrip(".") or "image"
        while True:
            self._uses[stem + suffix] += 1
            number = self._uses[stem + suffix]
            file = self.folder / f"{stem}{f'-{number}' if number > 1 else ''}{suffix}"
            if not os.path.lexists(file):
                return file

    def add_table(self, file: Path, lines_of: Callable[[Record], str], header: str = "") -> None:
        """From now on, each record adds its lines to this new file."""
        if os.path.lexists(file):
            raise InputError(f"{file}: is there already, and nothing is overwritten. Name a new file.")
        files.check_writable(file)
        self._tables[file], self._headers[file] = lines_of, header

    def add_csv(self, file: Path, more_columns: Sequence[str]) -> None:
        """A table with a row for each detection. ``more_columns`` are keys of the detections."""

        def rows(record: Record) -> Iterator[list[Any]]:
            for found in record["detections"]:
                numbers = np.array([found["score"], *found["box"]], np.float32)  # without false digits
                more = [found.get(key) for key in more_columns]
                yield [record["file"], record.get("frame"), found["label"], *numbers, *more]

        header = ["file", "frame", "label", "score", "x1", "y1", "x2", "y2", *more_columns]
        self.add_table(file, lambda record: csv_text(rows(record)), csv_text([header]))

    def write_image(self, path: Path, image: Image.Image, found: Detections) -> Record:
        record = {"file": str(path), **found.to_dict()}
        if self.folder:
            self._begin()
            file = self.new_file(path.stem, _suffix_for(image))
            record["output"] = str(file)
            _save(draw(image, found, found.classes), file)
            for crop, crop_file in self._crops(image, found, record, file.stem):
                _save(crop, crop_file)
        self._write_record(record)
        return record

    @contextmanager
    def writing_frames(self, video: Video) -> Iterator[Callable[..., Record]]:
        """Gives ``write(frame, found)``, which returns the record at once. A thread draws and encodes."""
        writer, file, last_news = None, None, time.monotonic()
        with ExitStack() as stack, _in_background() as submit:

            def write(frame: Frame, found: Detections, overlay: Overlay | None = None, **more: Any) -> Record:
                nonlocal writer, file, last_news
                if self.folder and not file:  # no file is begun for a video without frames
                    self._begin()
                    file = self.new_file(video.source.stem, ".mp4")
                    writer = stack.enter_context(write_video(file, video))
                moment = {"frame": frame.index, "time": round(frame.time, 6)}
                record = {"file": str(video.source), **moment, **found.to_dict(), **more}
                crops = []
                if file:
                    record["output"] = str(file)
                    crops = list(self._crops(frame.image, found, record, f"{file.stem}_{frame.index}"))

                def finish() -> None:
                    if writer:
                        picture = draw(frame.image, found, found.classes, enlarge=False, steady=True)
                        if overlay:
                            overlay(picture)
                        writer.write(picture, frame.time)
                    for crop in crops:
                        _save(*crop)
                    self._write_record(record)

                submit(finish)
                if time.monotonic() - last_news > _SECONDS_BETWEEN_NEWS:
                    last_news, length = time.monotonic(), f" of {video.seconds:.1f}" * bool(video.seconds)
                    log.info(f"{video.source}: at {frame.time:.1f} s{length}")
                return record

            yield write

    def _begin(self) -> None:
        if self.folder and not self._has_begun:
            self._has_begun = True
            log.info(f"Writing the results to {self.folder}")
            with _naming_failures(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)

    def _write_record(self, record: Record) -> None:
        for file, lines_of in self._tables.items():
            append(file, self._headers.pop(file, "") + lines_of(record))

    def _crops(
        self, image: Image.Image, found: Detections, record: Record, stem: str
    ) -> Iterator[tuple[Image.Image, Path]]:
        """Each object and its file, which the record is told of. Around a mask, a crop is transparent."""
        if not (self._has_crops and self.folder):
            return
        for row, one in enumerate(record["detections"]):
            x1, y1, x2, y2 = *map(math.floor, one["box"][:2]), *map(math.ceil, one["box"][2:])
            crop = image.crop((x1, y1, x2, y2))
            if found.masks and (mask := found.masks.items[row]):
                crop.putalpha(Image.fromarray(mask.render((x1, y1, x2, y2), crop.size)))
            folder = self.folder / "crops" / self._class_folder(one["label"])
            one["crop"] = str(file := files.unused(folder / f"{stem}_{row}{_suffix_for(crop)}"))
            yield crop, file

    def _class_folder(self, name: str) -> str:
        """A name that any file system takes, and that no other class has."""
        if name not in self._class_folders:
            safe = _shortened(re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name)).strip(". ") or "_"
            safe = re.sub(r"(?i)^(con|prn|aux|nul|com\d|lpt\d)\b", r"\1_", safe)  # devices, on Windows
            while safe.casefold() in map(str.casefold, self._class_folders.values()):
                safe += "_"
            self._class_folders[name] = safe
        return self._class_folders[name]


def json_line(record: Record) -> str:
    return json.dumps(record) + "\n"


def append(path: Path, lines: str) -> None:
    """All of the lines are added or, on a full disk, none."""
    data = memoryview(lines.encode(errors="backslashreplace"))
    with _naming_failures(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab", buffering=0) as file:
            length = file.seek(0, os.SEEK_END)
            try:
                while data:
                    data = data[file.write(data) :]
            except BaseException:
                file.truncate(length)
                raise


@contextmanager
def _naming_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TeamDetrError(f"{path}: cannot be written ({error.strerror}).") from error


def _shortened(name: str) -> str:
    return name.encode(errors="ignore")[:_LONGEST_STEM].decode(errors="ignore")


def _suffix_for(picture: Image.Image) -> str:
    return ".jpg" if picture.mode == "RGB" and max(picture.size) <= _LONGEST_JPEG_SIDE else ".png"


def _save(picture: Image.Image, file: Path) -> None:
    with files.replacing(file) as partial:
        picture.save(partial, "JPEG" if file.suffix == ".jpg" else "PNG", quality=92, subsampling=0)


@contextmanager
def _in_background() -> Iterator[Callable[[Callable[[], None]], None]]:
    """Gives ``submit(job)``. Jobs run in order until one fails, and few wait. The block's end awaits them."""
    waiting: deque[Future[None]] = deque()

    def run(job: Callable[[], None], before: Future[None] | None) -> None:
        if before:
            before.result()
        job()

    def submit(job: Callable[[], None]) -> None:
        if len(waiting) > FRAMES_AHEAD:
            waiting.popleft().result()
        waiting.append(thread.submit(run, job, waiting[-1] if waiting else None))

    with ThreadPoolExecutor(1, "encoder") as thread:
        try:
            yield submit
        finally:
            if waiting:
                waiting[-1].result()
