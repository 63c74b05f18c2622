"""What a job writes: records, tables, pictures, crops and video. Whatever stops it, what was done is kept."""

import filecmp
import json
import math
import os
import re
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from teamdetr import files
from teamdetr.console import log
from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.drawing import draw, hide
from teamdetr.detection.inference.resuming import Journal
from teamdetr.detection.inference.tables import Table, csv_text
from teamdetr.detection.inference.video.reading import FRAMES_AHEAD, Frame, FrameSource
from teamdetr.detection.inference.video.writing import write_video

Record = dict[str, Any]
Overlay = Callable[[Image.Image], None]  # draws on a picture

_LONGEST_STEM = 200  # bytes; file systems allow 255 for a whole name
_LONGEST_JPEG_SIDE = 65_500
_SECONDS_BETWEEN_NEWS = 15
_EMPTY = "empty"  # where a source that shows nothing is filed


class ResultWriter:
    """The files of one job, none of which replaces another. Nothing is made before the first result.

    Args:
        folder: for the pictures and videos.
        crops: each object is saved as a picture too.
        blur: the pictures hide the objects, and do not mark them.
        sort: a folder in which each source is filed under the classes that it shows.
        journal: is told of each record, and of each file before it is made.
    """

    def __init__(
        self,
        folder: Path | None,
        *,
        crops: bool = False,
        blur: bool = False,
        sort: Path | None = None,
        journal: Journal | None = None,
    ) -> None:
        if folder:
            files.check_writable(folder, is_folder=True)
        self.folder = folder
        self.tables: list[Table] = []
        self._lines_of: list[Callable[[Record], str]] = []
        self._has_crops = crops
        self._blurs = blur
        self._sorted = sort
        self._journal = journal
        self._has_begun = False
        self._numbers: dict[Path, int] = {}  # so that a thousand inputs of one name are not a million tries
        self._class_folders: dict[str | None, str] = {None: _EMPTY} if sort else {}

    def new_file(self, stem: str, suffix: str, folder: Path | None = None) -> Path:
        """A free name in ``folder``, by default the job's."""
        folder = folder or self.folder
        assert folder
        stem = _shortened(stem).lstrip(".") or "image"
        plain = file = folder / f"{stem}{suffix}"
        while os.path.lexists(file):
            self._numbers[plain] = self._numbers.get(plain, 1) + 1
            file = folder / f"{stem}-{self._numbers[plain]}{suffix}"
        return file

    def add_table(self, file: Path, lines_of: Callable[[Record], str], header: str = "") -> Table:
        """From now on, each record adds its lines to this new file."""
        self.tables.append(Table(file, header))
        self._lines_of.append(lines_of)
        return self.tables[-1]

    def close(self) -> None:
        for table in self.tables:
            table.close()

    def add_csv(self, file: Path, info: ModelInfo, with_ids: bool = False) -> None:
        """A table with a row for each detection of this model."""
        names = ("ids", *info.columns) if with_ids else info.columns

        def rows(record: Record) -> Iterator[list[Any]]:
            for found in record["detections"]:
                numbers = np.array([found["score"], *found["box"]], np.float32)  # without false digits
                more = [cell for name in names for cell in COLUMNS[name].table_cells(found)]
                yield [record["file"], record.get("frame"), found["label"], *numbers, *more]

        header = ["file", "frame", "label", "score", "x1", "y1", "x2", "y2"]
        header += [key for name in names for key in COLUMNS[name].table_keys(info.layouts.get(name))]
        self.add_table(file, lambda record: csv_text(rows(record)), csv_text([header]))

    def write_image(
        self, path: Path, image: Image.Image, found: Detections, subfolder: Path, page: int | None = None
    ) -> Record:
        record = {"file": str(path), **({} if page is None else {"frame": page}), **found.to_dict()}
        if self.folder:
            self._begin()
            stem = path.stem if page is None else f"{path.stem}_{page}"
            file = self._claim(stem, _suffix_for(image), self.folder / subfolder)
            record["output"] = str(file)
            _save(hide(image, found) if self._blurs else draw(image, found, found.classes), file)
            for crop, crop_file in self._crops(image, found, record, subfolder / file.stem):
                _save(crop, crop_file)
        self._write_record(record)
        return record

    def sort(self, path: Path, subfolder: Path, names: Iterable[str], last: Record) -> None:
        """File a source under each of its classes, or its blurred picture: a hard link, or else a copy."""
        if not self._sorted:
            return
        original = Path(last["output"]) if self._blurs else path
        for name in [*names] or [None]:  # type: ignore[list-item]
            folder = self._sorted / self._class_folder(name) / subfolder
            if (folder / original.name).is_file() and filecmp.cmp(original, folder / original.name, False):
                continue  # an earlier job has filed it
            file = self._claim(original.stem, original.suffix, folder)
            try:
                os.link(original.resolve(), file)
            except OSError:  # it lies on another disk, or on one without links
                with files.replacing(file) as partial:
                    shutil.copyfile(original, partial)
                status = original.stat()
                os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))

    @contextmanager
    def writing_frames(self, video: FrameSource, subfolder: Path = Path()) -> Iterator[Callable[..., Record]]:
        """Gives ``write(frame, found)``, which returns the record at once. A thread draws and encodes."""
        writer, file, last_news = None, None, time.monotonic()
        with ExitStack() as stack, _in_background() as submit:

            def write(frame: Frame, found: Detections, overlay: Overlay | None = None, **more: Any) -> Record:
                nonlocal writer, file, last_news
                if self.folder and not file:  # no file is begun for a video without frames
                    self._begin()
                    file = self._claim(video.source.stem, ".mp4", self.folder / subfolder)
                    writer = stack.enter_context(write_video(file, video))
                moment = {"frame": frame.index, "time": round(frame.time, 6)}
                record = {"file": str(video.source), **moment, **found.to_dict(), **more}
                crops = []
                if file:
                    record["output"] = str(file)
                    place = subfolder / f"{file.stem}_{frame.index}"
                    crops = list(self._crops(frame.image, found, record, place))

                def finish() -> None:
                    if writer:
                        if self._blurs:
                            picture = hide(frame.image, found)
                        else:
                            picture = draw(frame.image, found, found.classes, enlarge=False, steady=True)
                        if overlay:
                            overlay(picture)
                        writer.write(picture, frame.time)
                    for crop in crops:
                        _save(*crop)
                    self._write_record(record)

                submit(finish)
                if time.monotonic() - last_news > _SECONDS_BETWEEN_NEWS:
                    last_news = time.monotonic()
                    length = f" of {video.seconds:.1f}" if video.seconds else ""
                    log.info(f"{video.source}: at {frame.time:.1f} s{length}")
                return record

            yield write

    def add_to_tables(self, record: Record) -> None:
        for table, lines_of in zip(self.tables, self._lines_of, strict=True):
            table.add(lines_of(record))

    def _begin(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            log.info(f"Writing the results to {self.folder}")

    def _claim(self, stem: str, suffix: str, folder: Path) -> Path:
        with files.writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        file = self.new_file(stem, suffix, folder)
        if self._journal:
            self._journal.making(file)
        return file

    def _write_record(self, record: Record) -> None:
        if self._journal:
            self._journal.note(record)
        self.add_to_tables(record)

    def _crops(
        self, image: Image.Image, found: Detections, record: Record, place: Path
    ) -> Iterator[tuple[Image.Image, Path]]:
        """Each object and its file, which the record is told of. Around a mask, a crop is transparent."""
        if not (self._has_crops and self.folder):
            return
        corners = found.quads
        for row, one in enumerate(record["detections"]):
            x1, y1, x2, y2 = *map(math.floor, one["box"][:2]), *map(math.ceil, one["box"][2:])
            crop = image.crop((x1, y1, x2, y2))
            if found.masks and (mask := found.masks.items[row]):
                crop.putalpha(Image.fromarray(mask.render((x1, y1, x2, y2), crop.size)))
            if corners is not None:
                crop = _upright(crop, corners[row] - (x1, y1))
            folder = self.folder / "crops" / self._class_folder(one["label"]) / place.parent
            stem = f"{_shortened(place.name, _LONGEST_STEM - 20)}_{row}"
            file = self._claim(stem, _suffix_for(crop), folder)
            one["crop"] = str(file)
            yield crop, file

    def _class_folder(self, name: str | None) -> str:
        """A name that any file system takes, and that no other class has."""
        if name not in self._class_folders:
            assert name is not None
            safe = _shortened(re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name)).strip(". ") or "_"
            safe = re.sub(r"(?i)^(con|prn|aux|nul|com\d|lpt\d)\b", r"\1_", safe)  # devices, on Windows
            while safe.casefold() in map(str.casefold, self._class_folders.values()):
                safe += "_"
            self._class_folders[name] = safe
        return self._class_folders[name]


def json_line(record: Record) -> str:
    return json.dumps(record) + "\n"


def _upright(image: Image.Image, corners: NDArray[Any]) -> Image.Image:
    """The rectangle with these corners (4, 2), which go clockwise from its top left."""
    top_left, top_right, bottom_right, bottom_left = corners.tolist()
    width = max(1, round(math.dist(top_left, top_right)))
    height = max(1, round(math.dist(top_left, bottom_left)))
    quad = [*top_left, *bottom_left, *bottom_right, *top_right]
    return image.transform((width, height), Image.Transform.QUAD, quad, Image.Resampling.BICUBIC)


def _shortened(name: str, most: int = _LONGEST_STEM) -> str:
    return name.encode(errors="ignore")[:most].decode(errors="ignore")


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
