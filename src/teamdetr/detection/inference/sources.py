"""The files that ``predict`` is given: finding them, and running a model on them a batch at a time."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.predictor import Predictor, predict, tile_of
from teamdetr.detection.inference.video.addresses import Stream, to_source
from teamdetr.detection.inference.video.reading import is_video
from teamdetr.errors import InputError
from teamdetr.files import PathLike, walk
from teamdetr.imaging.images import has_pages, is_image, load_pages
from teamdetr.runtime.cores import thread_count


class Result(NamedTuple):
    """What came of one file, or of one of its pages."""

    path: Path
    found: Detections | None = None
    image: Image.Image | None = None  # as the model was given it, which may be smaller than the file's
    page: int | None = None  # from 0, in a file of several
    error: InputError | None = None


def find_sources(sources: Iterable[PathLike]) -> list[Path]:
    """The files named, and the images and videos in the folders named, each once."""
    return list(find_files(sources))


def find_files(sources: Iterable[PathLike]) -> dict[Path, Path]:
    """The same, with each one's subfolder.

    That is where it lies in the folder that was named, or among the files that were. Several folders keep
    their own names too.
    """
    paths = []
    for source in map(to_source, sources):
        if isinstance(source, Stream):
            raise InputError(f"{source}: is a camera or a stream, and only files can be used here.")
        paths.append(source)
    folders = set(filter(Path.is_dir, paths))
    subfolders = _below_common_folder({path.parent for path in paths if path not in folders})
    found: dict[Path, Path] = {}
    for path in paths:
        if path not in folders:
            found.setdefault(path, subfolders[path.parent])
            continue
        inside = [file for file in walk(path) if is_image(file) or is_video(file)]
        if not inside:
            raise InputError(f"{path}: this folder holds no images or videos.")
        top = Path(path.resolve().name if len(folders) > 1 else "")
        places = {parent: top / parent.relative_to(path) for parent in {file.parent for file in inside}}
        for file in inside:
            found.setdefault(file, places[file.parent])
    return found


def _below_common_folder(folders: set[Path]) -> dict[Path, Path]:
    whole = {folder: Path(os.path.abspath(folder)) for folder in folders}  # noqa: PTH100 (links stay)
    with suppress(ValueError):  # there are none, or they lie on several drives
        common = os.path.commonpath(list(whole.values()))
        return {folder: path.relative_to(common) for folder, path in whole.items()}
    return dict.fromkeys(folders, Path())


def predict_paths(
    predictor: Predictor, paths: Iterable[Path], **options: Any
) -> Generator[Result, None, None]:
    """``predict`` on each page of each image file, in order. A bad file gives a result with its error.

    Threads decode the next files while the model runs, and an accelerator gets them in batches.
    """
    preprocessing = predictor.info.preprocessing
    is_tiled = bool(tile_of(predictor, options.get("tile")))
    batch_size = 1 if is_tiled else getattr(predictor, "batch_size", 1)

    def load(path: Path) -> Result:
        try:
            if has_pages(path):
                return Result(path, page=0)  # they are decoded one at a time, when their turn comes
            decode = preprocessing.load if is_tiled else preprocessing.load_small
            return Result(path, image=decode(path))
        except InputError as error:
            return Result(path, error=error)

    def pages_of(loaded: Result) -> Iterator[Result]:
        if loaded.page is None:
            yield loaded
            return
        try:
            for page, image in enumerate(load_pages(loaded.path, preprocessing.intensity_range)):
                yield Result(loaded.path, image=image, page=page)
        except InputError as error:
            yield Result(loaded.path, error=error)

    with closing(_ahead(load, paths, batch_size)) as loaded:
        pages = (page for file in loaded for page in pages_of(file))
        while batch := list(islice(pages, batch_size)):
            try:
                found = list(predict(predictor, [one.image for one in batch if one.image], **options))
            except InputError as error:  # an exported graph may refuse an image's shape
                yield from (
                    Result(one.path, error=one.error or InputError(f"{one.path}: {error}")) for one in batch
                )
            else:
                yield from (one._replace(found=found.pop(0)) if one.image else one for one in batch)


def _ahead(
    load: Callable[[Path], Result], paths: Iterable[Path], depth: int
) -> Generator[Result, None, None]:
    """``map``, in threads that keep ``depth`` results ahead of their reader."""
    waiting: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(min(depth, thread_count()), "decoder")
    try:
        for path in paths:
            waiting.append(pool.submit(load, path))
            if len(waiting) > depth:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
