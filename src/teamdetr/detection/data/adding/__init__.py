"""Adding images to a dataset on disk. Its files are extended, never written anew from what was read.

So an image that is absent keeps its labels, and what other tools have put into the files stays.
"""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Protocol

from teamdetr.detection.data.adding.coco import CocoFiles
from teamdetr.detection.data.adding.voc import VocFiles
from teamdetr.detection.data.adding.yolo import YoloFiles
from teamdetr.detection.data.annotations import RawDataset
from teamdetr.detection.data.paths import parts_of
from teamdetr.detection.data.writers import Splits, Subfolders, own_folders, stage_images
from teamdetr.errors import InputError
from teamdetr.files import walk


class Files(Protocol):
    """The label files of a dataset, as they are now."""

    def image_folder(self, split: str) -> Path:
        """Where the new images of a split go, from the dataset's folder."""

    def write(self, batch: RawDataset, new_classes: Collection[str]) -> None:
        """Put each new or extended file under ``batch.root``."""


_FILES: dict[str, Callable[[RawDataset], Files]] = {"coco": CocoFiles, "voc": VocFiles, "yolo": YoloFiles}


def open_files(earlier: RawDataset) -> Files:
    """An ``InputError`` says why the dataset cannot be added to."""
    if earlier.format not in _FILES:
        raise InputError(f"{earlier.root}: only COCO, YOLO and Pascal VOC datasets can be added to.")
    if earlier.reread_as:
        raise InputError(
            f"{earlier.root}: its boxes are not written as its format has them, and new ones would be. "
            "Write a copy with 'teamdetr data convert', and add to that."
        )
    return _FILES[earlier.format](earlier)


def stage_batch(
    earlier: RawDataset,
    batch: RawDataset,
    splits: Splits,
    subfolders: Subfolders,
    new_classes: Collection[str],
) -> None:
    """Put under ``batch.root`` all that ``earlier`` gains by these images.

    The earlier images are marked as not labelled for the ``new_classes``.
    """
    files = open_files(earlier)
    batch.layouts = earlier.layouts
    stage_images(batch, splits, subfolders, taken=_stems(earlier), image_folder=files.image_folder)
    files.write(batch, new_classes)


def _stems(earlier: RawDataset) -> Iterator[str]:
    """Every way in which a file or a label may be named, so that no new image is taken for an absent one."""
    depth = len(earlier.root.parts)
    paths = [file.parts[depth:] for file in walk(earlier.root)]
    paths += filter(None, (parts_of(entry.image.written) for entry in earlier.entries))
    for *folders, name in paths:
        own = own_folders(folders)
        for start in range(len(own) + 1):
            yield "/".join((*own[start:], name))
            yield "/".join((*own[start:], PurePosixPath(name).stem))
