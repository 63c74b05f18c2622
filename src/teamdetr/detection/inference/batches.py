"""The job of ``teamdetr predict``: a record for each image and video frame of files, folders and streams."""

import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from datetime import timedelta
from itertools import count, groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

from teamdetr import files
from teamdetr.console import count_of, log, one_line
from teamdetr.detection.inference.detections import in_words
from teamdetr.detection.inference.opening import open_predictor
from teamdetr.detection.inference.outputs import Record, ResultWriter, json_line
from teamdetr.detection.inference.predictor import Predictor, chosen_classes, predict
from teamdetr.detection.inference.resuming import Entry, Journal, holding, journal_file
from teamdetr.detection.inference.sources import Result, find_files, predict_paths
from teamdetr.detection.inference.tables import Table, TableTakenError, csv_text
from teamdetr.detection.inference.video.addresses import Source, Stream, to_source, told_apart
from teamdetr.detection.inference.video.reading import holds_video
from teamdetr.detection.inference.video.streams import RECONNECT_SECONDS, check_reading, open_source
from teamdetr.detection.storage.kinds import ModelLike, resolve
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.imaging.images import capture_time, full_size, is_image
from teamdetr.publishing import FolderBusyError

DEFAULT_FOLDER = Path("runs/predict")
_LOCK = ".teamdetr-predict.lock"
_SECONDS_BETWEEN_NEWS = 15


def predict_files(
    model: ModelLike,
    sources: Iterable[PathLike | Source],
    threshold: float | None = None,
    out: Path | None = None,
    tile: int | None = None,
    *,
    iou: float | None = None,
    classes: str | Sequence[str] | None = None,
    csv: Path | None = None,
    per_image: Path | None = None,
    sort: Path | None = None,
    crops: bool = False,
    blur: bool = False,
    pictures: bool = False,
    every: int = 1,
    reconnect: float = RECONNECT_SECONDS,
    device: str = "auto",
) -> Generator[Record, None, None]:
    """A record for each image and frame. A bad file is named and skipped; an ``InputError`` ends the list.

    The arguments are the command's flags. ``pictures``, ``crops`` and ``blur`` write to ``out``, or else to a
    new folder like runs/predict. Nothing that is there already is replaced. If the same call has been
    stopped before, what it had done is taken over, and is among the records.
    """
    given = [to_source(source) for source in sources]
    streams = told_apart(source for source in given if isinstance(source, Stream))
    paths = find_files(source for source in given if isinstance(source, Path))
    if sort and sort.is_dir():
        paths = _outside(sort, paths)
    check_reading(every, reconnect)
    if blur and crops:
        raise InputError("--blur hides the objects, and --crops would save them. Choose one.")
    if csv and per_image and csv.resolve() == per_image.resolve():
        raise InputError(f"{csv}: cannot hold both tables. Name two files.")
    for place, is_folder in ((out, True), (sort, True), (csv, False), (per_image, False)):
        if place:
            files.check_writable(place, is_folder=is_folder)

    if every > 1 and not (streams or any(map(_is_video, paths))):
        log.warning("--every does nothing here, since no source is a video.")

    resolved = resolve(model)
    predictor = open_predictor(resolved, device, classes)
    kept = chosen_classes(None if resolved.kind.name == "words" else classes, predictor.info.names)
    options: dict[str, Any] = {"threshold": threshold, "iou": iou, "classes": kept, "tile": tile}
    predict(predictor, [], **options)  # a wrong setting is not the first file's fault

    with ExitStack() as stack:
        needs_folder = not out and (pictures or crops or blur)
        journal = None
        if streams:  # which cannot be gone through again
            out = files.unused(DEFAULT_FOLDER) if needs_folder else out
        elif needs_folder or out or sort or csv or per_image:
            places = [str(place) for place in (csv, per_image, sort)]
            settings = resolved.digest(), predictor.info, options, every, crops, blur, places
            if needs_folder:
                out, journal = _default_folder(stack, settings, paths)
            else:
                journal = _journal_at(stack, out, sort or csv or per_image, settings, paths)
        if journal:
            journal.clear_away()
        writer = ResultWriter(out, crops=crops, blur=blur, sort=sort, journal=journal)
        stack.callback(writer.close)
        if out:
            writer.add_table(writer.new_file("detections", ".jsonl"), json_line)
        if csv:
            writer.add_csv(csv, predictor.info)
        job = _Job(predictor, options, writer, journal, per_image, every, reconnect)
        if journal:
            stack.callback(lambda: journal.close(job.is_finished))
        yield from job.run(paths, streams)


def _outside(folder: Path, paths: dict[Path, Path]) -> dict[Path, Path]:
    """Without what an earlier job has sorted into a folder among the sources, unless that is all of them."""
    place = folder.resolve()
    inside = {parent for parent in {path.parent for path in paths} if parent.resolve().is_relative_to(place)}
    return {path: subfolder for path, subfolder in paths.items() if path.parent not in inside} or paths


def _journal_at(
    stack: ExitStack, out: Path | None, other: Any, settings: object, paths: Iterable[Path]
) -> Journal:
    """In the folder ``out``, which no other job may write meanwhile; or else beside the ``other`` output."""
    journal = Journal(journal_file(out or other.parent, (settings, str(out))))
    stack.enter_context(holding(out / _LOCK if out else journal.file.with_suffix(".lock"), out or other))
    journal.read(paths)
    return journal


def _default_folder(stack: ExitStack, settings: object, paths: Iterable[Path]) -> tuple[Path, Journal]:
    """The one in which this job was stopped, or else a new one."""
    files.check_writable(DEFAULT_FOLDER.parent, is_folder=True)
    numbered = (DEFAULT_FOLDER.with_name(f"{DEFAULT_FOLDER.name}-{number}") for number in count(2))
    earlier = sorted(DEFAULT_FOLDER.parent.glob(f"{DEFAULT_FOLDER.name}*"))
    for folder in (folder for folder in earlier if journal_file(folder, (settings, str(folder))).is_file()):
        with suppress(FolderBusyError), ExitStack() as trial:
            if (journal := _journal_at(trial, folder, None, settings, paths)).has_results:
                stack.push(trial.pop_all())
                return folder, journal
    folder = DEFAULT_FOLDER
    while True:
        if not folder.exists():
            with suppress(FolderBusyError):
                return folder, _journal_at(stack, folder, None, settings, paths)
        folder = next(numbered)


class _Job:
    """The one loop over the sources."""

    def __init__(
        self,
        predictor: Predictor,
        options: dict[str, Any],
        writer: ResultWriter,
        journal: Journal | None,
        per_image: Path | None,
        every: int,
        reconnect: float,
    ) -> None:
        self.is_finished = False
        self._predictor = predictor
        self._options = options
        self._writer = writer
        self._journal = journal
        self._reading = every, reconnect
        self._per_image: Table | None = None
        if per_image:
            names = [f"{name} (count)" if name in ("file", "time") else name for name in options["classes"]]
            self._per_image = writer.add_table(per_image, lambda _: "", csv_text([["file", "time", *names]]))

    def run(self, paths: dict[Path, Path], streams: Sequence[Stream]) -> Iterator[Record]:
        journal = self._journal
        done = journal.done if journal else {}
        sources: list[Source] = [path for path in paths if not (journal and str(path) in journal.made)]
        sources += streams
        if journal:
            journal.begin(self._writer.tables)
            if done:
                log.info(f"Resuming: {len(done):,} of {count_of(len(sources), 'file')} were done before.")
            for entry in journal.gone:
                yield from self._again(entry, entry.file)
        videos = {source for source in sources if source not in done and _is_video(source)}
        waiting = (source for source in sources if source not in done and source not in videos)
        images = (path for path in waiting if isinstance(path, Path))
        failures = 0
        failure = ""
        can_be_retried = False
        news = _News(len(sources) - len(done))
        with closing(predict_paths(self._predictor, images, **self._options)) as results:
            by_file = groupby(results, key=attrgetter("path"))
            for source in sources:
                if isinstance(source, Path) and source in done:
                    yield from self._again(done[source], str(source))
                    continue
                subfolder = paths.get(source, Path())  # type: ignore[arg-type]
                try:
                    if source in videos:
                        yield from self._counted(source, subfolder, self._frames(source, subfolder))
                    else:
                        yield from self._counted(source, subfolder, self._pages(next(by_file)[1], subfolder))
                except TableTakenError:
                    raise
                except InputError as error:
                    failures += 1
                    failure = one_line(str(error))  # the error itself holds on to the decoded pixels
                    can_be_retried |= bool(getattr(error.__cause__, "strerror", None))  # a card was pulled
                    if len(sources) > 1:
                        log.warning(failure)
                    if journal:
                        journal.end(None)
                if journal:
                    news.count()
        self.is_finished = not can_be_retried
        if failures:
            summary = f"{failures:,} of {len(sources):,} files could not be read; they are named above."
            raise InputError(failure if len(sources) == 1 else summary)

    def _pages(self, results: Iterable[Result], subfolder: Path) -> Iterator[Record]:
        for path, found, image, page, error in results:
            if error:
                raise error
            assert found is not None and image is not None
            if self._writer.folder and image.size != full_size(image):
                image = self._predictor.info.preprocessing.load(path)
            yield self._writer.write_image(path, image, found, subfolder, page)
            if page is None:  # to look for more would be to predict on the next file
                return

    def _frames(self, source: Source, subfolder: Path) -> Iterator[Record]:
        with (
            open_source(source, *self._reading) as video,
            self._writer.writing_frames(video, subfolder) as write,
        ):
            for frame in video.frames():
                yield write(frame, *predict(self._predictor, [frame.image], **self._options))

    def _counted(self, source: Source, subfolder: Path, records: Any) -> Iterator[Record]:
        """Pass on one source's records, and then do what is done once for each."""
        most: Counter[str] = Counter()
        record: Record = {}
        with closing(records):
            for record in records:
                most |= _counts(record)
                yield record
        taken = capture_time(source) if self._per_image and isinstance(source, Path) else None
        time = taken.isoformat(timespec="seconds") if taken else None
        self._add_row(str(source), time, most)
        if isinstance(source, Path):
            self._writer.sort(source, subfolder, most, record)
            if self._journal:
                self._journal.end(source, time)

    def _again(self, entry: Entry, file: str) -> Iterator[Record]:
        """The records of a file that was done before, now under this name."""
        assert self._journal
        most: Counter[str] = Counter()
        for record in self._journal.records(entry):
            record["file"] = file
            most |= _counts(record)
            self._writer.add_to_tables(record)
            self._journal.end(None)
            yield record
        self._add_row(file, entry.time, most)

    def _add_row(self, file: str, time: str | None, counts: Counter[str]) -> None:
        if self._per_image:
            row = [file, time, *(counts[name] for name in self._options["classes"])]
            self._per_image.add(csv_text([row]))


class _News:
    """Tells now and then how far a long job is."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._done = 0
        self._started = self._told = time.monotonic()

    def count(self) -> None:
        self._done += 1
        now = time.monotonic()
        if now - self._told > _SECONDS_BETWEEN_NEWS and self._done < self._total:
            self._told = now
            left = timedelta(seconds=round((now - self._started) * (self._total / self._done - 1)))
            log.info(f"{self._done:,} of {self._total:,} files, about {left} left.")


def _is_video(source: Source) -> bool:
    return isinstance(source, Stream) or (not is_image(source) and holds_video(source))


def _counts(record: Record) -> Counter[str]:
    return Counter(found["label"] for found in record["detections"])


def summaries(records: Iterable[Record]) -> Iterator[str]:
    """A line for each file, for a person. A video's objects are not added up: most are in many frames."""
    for file, alike in groupby(records, key=itemgetter("file")):
        most: Counter[str] = Counter()
        frames = 0
        stop = None
        try:
            for record in alike:
                most |= _counts(record)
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
