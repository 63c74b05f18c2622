"""Writing a dataset as COCO, YOLO or Pascal VOC files that other tools, and our readers, can load."""

import hashlib
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from teamdetr.detection.data.annotations import NOTES_FILE, Entry, RawDataset
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.entries import entry_of
from teamdetr.detection.data.formats import FORMATS, write_raw
from teamdetr.detection.data.formats.yolo.config import NAMES_FILES
from teamdetr.detection.data.paths import fold, shared_depth, split_of_folders
from teamdetr.errors import InputError, suggest
from teamdetr.files import PathLike, check_writable
from teamdetr.imaging.images import is_image, load_image
from teamdetr.progress import track
from teamdetr.publishing import check_empty, publishing

Splits = Mapping[str, Sequence[Sample]]
Subfolders = Mapping[Path, Sequence[str]]  # by an image's path, the folders that it gets within its split

WRITABLE = tuple(name for name, format in FORMATS.items() if format.write)
# Other images are saved again, since labelling tools and browsers do not show them.
_WIDELY_READ = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
_RESAVED = dict.fromkeys((".heic", ".heif", ".avif", ".jfif", ".jpe", ".mpo"), ".jpg")
_UNPORTABLE = re.compile(r'[\x00-\x1f\x85\u2028\u2029\ud800-\udfff\\/:*?"<>|]')
_DEVICE = re.compile(r"(?i)^(con|prn|aux|nul|com[0-9]|lpt[0-9])(?= *(\.|$))")  # on Windows, with any suffix
_LAYOUT_FOLDERS = ("images", "jpegimages", "labels", "annotations", "imagesets")


def save_dataset(dataset: Dataset, folder: PathLike, format: str = "coco") -> Path:
    """Write a dataset into a new or empty folder, which is returned. Its images keep their subfolders."""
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
    link: bool = False,
) -> Path:
    """Copy the images into a new or empty folder and write their labels beside them. Returns the folder.

    The folder becomes a dataset only when all is written. Images that share a stem get a number. Scores and
    masks are kept, but VOC has no masks and YOLO no crowd regions. ``labelled_by`` names the model that made
    the labels which have scores. With ``link``, images are hard links where they can be.
    """
    check_format(format)
    with publishing(Path(folder), order=move_order) as staging:
        raw = new_raw(staging, classes, format, labelled_by)
        stage_images(raw, splits, subfolders or {}, link=link)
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
    is_label_file = path.suffix in (".txt", ".xml") and len(path.parts) > 1 and path.parts[0] != "ImageSets"
    return (1 if is_label_file else 3), path


def subfolders_of(datasets: Iterable[Dataset]) -> dict[Path, Sequence[str]]:
    """Where each image lies in its dataset, without the folders that all of its images share."""
    subfolders: dict[Path, Sequence[str]] = {}
    for dataset in datasets:
        paths = (sample.path for sample in dataset.samples if sample.path.is_relative_to(dataset.root))
        own = {path: own_folders(path.parent.relative_to(dataset.root).parts) for path in paths}
        if own and dataset.root != Path():
            shared = shared_depth(min(own.values()), max(own.values()))
            subfolders |= {path: folders[shared:] for path, folders in own.items()}
    return subfolders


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
    link: bool = False,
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
    for split, sample in track(placed, "Writing"):
        suffix = sample.path.suffix
        if suffix.lower() not in _WIDELY_READ:
            suffix = _RESAVED.get(suffix.lower(), ".png")
        name = stems.new(own_folders(subfolders.get(sample.path, ())), sample.path.stem) + suffix
        home = image_folder(split) if image_folder else FORMATS[raw.format].images.format(split=split)
        entry = entry_of(sample, name, classes, bool(raw.labelled_by))
        entry.source = raw.root / home / name
        _copy_image(sample, entry.source, link)
        if suffix != sample.path.suffix:
            entry.digest = hashlib.sha256(entry.source.read_bytes()).hexdigest()[:32]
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


def _copy_image(sample: Sample, target: Path, link: bool) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if sample.path.suffix != target.suffix:
        load_image(sample.source).save(target, quality=95)
    elif sample.content is not None:
        target.write_bytes(sample.content)
    else:
        if link:
            with suppress(OSError):
                target.hardlink_to(sample.path.resolve())
                return
        shutil.copyfile(sample.path, target)
