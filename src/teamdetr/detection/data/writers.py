"""Writing a dataset in a format that other tools, and our readers, can load."""

import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from PIL import ExifTags, Image

from teamdetr.console import count_of, log
from teamdetr.detection.core import quads
from teamdetr.detection.core.columns import layouts_of, shape_columns
from teamdetr.detection.core.instances import Instances
from teamdetr.detection.data.annotations import NOTES_FILE, Entry, RawDataset
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.entries import entry_of
from teamdetr.detection.data.formats import FORMATS, write_raw
from teamdetr.detection.data.formats.yolo.config import NAMES_FILES
from teamdetr.detection.data.paths import fold, shared_depth, split_of_folders
from teamdetr.errors import InputError, suggest
from teamdetr.files import PathLike, check_writable, file_digest
from teamdetr.imaging.images import capture_time, is_image, load_image
from teamdetr.progress import track
from teamdetr.publishing import check_empty, publishing

Splits = Mapping[str, Sequence[Sample]]
Subfolders = Mapping[Path, Sequence[str]]  # by an image's path, the folders that it gets within its split

WRITABLE = tuple(name for name, format in FORMATS.items() if format.write)
# Other images are saved again, since labelling tools and browsers do not show them.
_WIDELY_READ = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
_JPEG_ALIASES = (".jfif", ".jpe", ".mpo")  # these are only renamed, and so keep their digest
_RESAVED = dict.fromkeys((".heic", ".heif", ".avif", *_JPEG_ALIASES), ".jpg")
_UNPORTABLE = re.compile(r'[\x00-\x1f\x85\u2028\u2029\ud800-\udfff\\/:*?"<>|]')
_DEVICE = re.compile(r"(?i)^(con|prn|aux|nul|com[0-9]|lpt[0-9])(?= *(\.|$))")  # on Windows, with any suffix
_LAYOUT_FOLDERS = ("images", "jpegimages", "labels", "annotations", "imagesets")


def save_dataset(dataset: Dataset, folder: PathLike, format: str = "coco") -> Path:
    """Write a dataset into a new or empty folder, which is returned. Its images keep their subfolders."""
    check_format(format)
    warn_of_losses(dataset.samples, format)
    subfolders = subfolders_of([dataset])
    by = dataset.labelled_by
    return write_dataset(
        folder, dataset.splits, dataset.classes, format, labelled_by=by, subfolders=subfolders
    )


def write_dataset(
    folder: PathLike,
    splits: Splits,
    classes: Sequence[str],
    format: str = "coco",
    *,
    labelled_by: str = "",
    subfolders: Subfolders | None = None,
) -> Path:
    """Copy the images into a new or empty folder and write their labels beside them. Returns the folder.

    The folder becomes a dataset only when all is written. Images that share a stem get a number. Scores and
    masks are kept, but VOC has no masks and YOLO no crowd regions. ``labelled_by`` names the model that made
    the labels which have scores.
    """
    check_format(format)
    with publishing(Path(folder), order=move_order) as staging:
        raw = new_raw(staging, classes, format, labelled_by)
        stage_images(raw, splits, subfolders or {})
        write_raw(raw)
    return Path(folder)


def check_format(format: str, *, masks: bool = False) -> None:
    """Refuse a format that cannot be written, or that would lose ``masks``."""
    if format not in WRITABLE:
        raise InputError(
            f"There is no dataset format to write called '{format}'. {suggest(format, WRITABLE)}"
        )
    if masks and "masks" not in FORMATS[format].holds:
        raise InputError(f"{FORMATS[format].title} has no place for masks. Choose the format coco or yolo.")


def warn_of_losses(samples: Sequence[Sample], format: str, *, will_outline: bool = False) -> None:
    """Count what the format cannot hold."""
    title, holds = FORMATS[format].title, FORMATS[format].holds
    crowds = sum(int(sample.truth.is_crowd.sum()) for sample in samples)
    have_masks = [_have_own_masks(sample.objects) for sample in samples]
    masks = sum(map(sum, have_masks))
    bare = sum(image.count(False) for image in have_masks if any(image))
    if crowds and "crowds" not in holds:
        log.warning(
            f"{title} has no regions to ignore, so it loses {count_of(crowds, 'crowd or difficult object')}."
        )
    if masks and "masks" not in holds:
        log.warning(f"{title} has no masks, so it loses {count_of(masks, 'mask')}.")
    for name, column in shape_columns().items():
        every = [sample.objects.columns[name] for sample in samples if name in sample.objects.columns]
        if name not in holds and (count := sum(int(column.is_given(own).any(axis=1).sum()) for own in every)):
            log.warning(f"{title} has no {column.plural}, so it loses those of {count_of(count, 'object')}.")
    if bare and format == "yolo" and not will_outline:
        log.warning(
            "YOLO cannot mix boxes and masks in one image, so the box stands as the mask of "
            f"{count_of(bare, 'object')}. `data convert` outlines them with --masks, or writes only boxes "
            "with --no-masks."
        )


def _have_own_masks(objects: Instances) -> list[bool]:
    """A mask that only repeats its object's corners is none."""
    masks = () if objects.masks is None else objects.masks.items
    if (corners := objects.quads) is None:
        return [mask is not None for mask in masks]
    pairs = zip(masks, corners, strict=False)
    return [mask is not None and not quads.is_same(mask.polygons, own) for mask, own in pairs]


def check_destination(folder: Path, format: str, *, masks: bool = False) -> None:
    """Refuse what ``write_dataset`` would, before making the samples."""
    check_format(format, masks=masks)
    check_empty(folder)
    check_writable(folder, is_folder=True)


def move_order(path: Path) -> tuple[int, Path]:
    """No image comes before its label file, and no file that lists images comes before them."""
    if path.name == NOTES_FILE:
        return 0, path
    if is_image(path):
        return 2, path
    is_label_file = len(path.parts) > 1 and path.parts[0] not in ("ImageSets", "annotations")
    return (1 if is_label_file else 3), path


def subfolders_of(datasets: Iterable[Dataset]) -> dict[Path, Sequence[str]]:
    """Where each image lies in its dataset, without the folders that all of its images share.

    A batch from one camera keeps that camera's folder, if that tells it from the other datasets' images.
    """
    subfolders: dict[Path, Sequence[str]] = {}
    lone: dict[Path, Sequence[str]] = {}
    for dataset in datasets:
        paths = (sample.path for sample in dataset.samples if sample.path.is_relative_to(dataset.root))
        own = {path: own_folders(path.parent.relative_to(dataset.root).parts) for path in paths}
        if own and dataset.root != Path():
            shared = shared_depth(min(own.values()), max(own.values()))
            if len(set(own.values())) == 1:
                lone |= {path: folders[-1:] for path, folders in own.items()}
            else:
                subfolders |= {path: folders[shared:] for path, folders in own.items()}
    return subfolders | lone if subfolders or len(set(lone.values())) > 1 else {}


def own_folders(folders: Iterable[str]) -> tuple[str, ...]:
    """Without those that a reader would take for a split or for a part of a format's layout."""
    names = (_portable(name).rstrip(". ") for name in folders)
    return tuple(
        name for name in names if name and not (name.lower() in _LAYOUT_FOLDERS or split_of_folders([name]))
    )


def new_raw(staging: Path, classes: Sequence[str], format: str, labelled_by: str) -> RawDataset:
    """With no image yet."""
    numbers = {name: number for number, name in enumerate(classes)}
    return RawDataset(
        root=staging, classes=numbers, splits={}, warnings=[], format=format, labelled_by=labelled_by
    )


def stage_images(
    raw: RawDataset,
    splits: Splits,
    subfolders: Subfolders,
    *,
    taken: Iterable[str] = (),
    image_folder: Callable[[str], Path] | None = None,
) -> None:
    """Copy the images under ``raw.root``, and give ``raw`` their entries.

    Stems pair images with labels, so each gets one that is not ``taken``, even where letter case is ignored.
    ``image_folder`` gives the folder of a split, if it is not the format's usual one.
    """
    stems = _Stems(taken)
    classes = list(raw.classes)
    entries: dict[str, list[Entry]] = defaultdict(list)
    placed = [(split, sample) for split, samples in splits.items() for sample in samples]
    raw.layouts = layouts_of((sample.objects.columns for _, sample in placed), raw.layouts)
    for split, sample in track(placed, "Writing"):
        suffix = sample.path.suffix
        if suffix.lower() not in _WIDELY_READ:
            suffix = _RESAVED.get(suffix.lower(), ".png")
        name = stems.new(own_folders(subfolders.get(sample.path, ())), sample.path.stem) + suffix
        home = image_folder(split) if image_folder else FORMATS[raw.format].images.format(split=split)
        entry = entry_of(sample, name, classes, bool(raw.labelled_by), raw.layouts)
        entry.source = raw.root / home / name
        _copy_image(sample, entry.source)
        if is_saved_again(sample):
            entry.digest = file_digest(entry.source)
        entries[split].append(entry)
    raw.splits = dict(entries)


class _Stems:
    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(map(fold, taken))
        self._repeats: Counter[str] = Counter()

    def new(self, folders: Sequence[str], stem: str) -> str:
        """As "cam1/0001", or "cam1/0001-2" if that is taken."""
        name = plain = str(PurePosixPath(*folders, _portable(stem) or "image"))
        while fold(name) in self._taken or fold(name).rpartition("/")[2] + ".txt" in NAMES_FILES:
            self._repeats[plain] += 1
            name = f"{plain}-{self._repeats[plain] + 1}"
        self._taken.add(fold(name))
        return name


def _portable(name: str) -> str:
    return _DEVICE.sub(r"\1_", _UNPORTABLE.sub("_", name).strip().lstrip(". "))


def is_saved_again(sample: Sample) -> bool:
    """Whether its copy in a dataset has other bytes, and so another digest."""
    return sample.path.suffix.lower() not in (*_WIDELY_READ, *_JPEG_ALIASES)


def _exif_with_time(sample: Sample) -> bytes:
    """Splits keep bursts together by it. The other tags, such as the orientation, no longer hold."""
    if not (taken := capture_time(sample.source)):
        return b""
    exif = Image.Exif()
    exif[ExifTags.Base.DateTime] = f"{taken:%Y:%m:%d %H:%M:%S}"
    return exif.tobytes()


def _copy_image(sample: Sample, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if is_saved_again(sample):
        load_image(sample.source).save(target, quality=95, exif=_exif_with_time(sample))
    elif sample.content is not None:
        target.write_bytes(sample.content)
    else:
        shutil.copyfile(sample.path, target)
