"""``predict --save-dataset`` and ``Detector.prelabel``: ``label --model``, into a new dataset."""

from collections.abc import Generator, Iterable
from pathlib import Path
from typing import Any

from teamdetr.detection.data.writers import check_destination
from teamdetr.detection.inference.outputs import Record
from teamdetr.detection.inference.video.reading import is_video
from teamdetr.detection.labelling.photos import find_photos
from teamdetr.detection.labelling.pipeline import label_photos
from teamdetr.detection.labelling.records import OUTPUTS
from teamdetr.detection.labelling.teachers import from_model
from teamdetr.detection.storage.kinds import ModelLike
from teamdetr.errors import InputError
from teamdetr.files import PathLike


def prelabel(
    model: ModelLike,
    sources: Iterable[PathLike],
    folder: Path,
    format: str,
    device: str = "auto",
    **options: Any,
) -> Generator[Record, None, None]:
    """The records of ``predict_files``, which takes the ``options``. At their end the dataset is written."""
    photos = find_photos(sources)
    check_destination(folder, format)
    for output in filter(None, map(options.get, OUTPUTS)):
        if Path(output).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{output}: would lie among the dataset's images. Name another place.")
    if video := next((photo.path for photo in photos if is_video(photo.path)), None):
        raise InputError(f"{video}: is a video. Leave it out, or let 'teamdetr label' choose frames from it.")
    teacher = from_model(model, options.get("classes"), device)
    return label_photos(photos, folder, lambda _: teacher, format, add=False, **options)
