"""The dataset formats. A new one is a file or folder here and a row in ``FORMATS``."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from teamdetr.console import count_of, some_of
from teamdetr.detection.data.annotations import (
    NOTES_FILE,
    Found,
    RawDataset,
    is_unfinished,
    number_classes,
    unlabelled,
)
from teamdetr.detection.data.cache import unpacked
from teamdetr.detection.data.cleaning import join_repeated_images, release_borrowed_images
from teamdetr.detection.data.conventions import read_as_meant
from teamdetr.detection.data.formats import (
    coco,
    createml,
    csv_boxes,
    cvat,
    cvat_writing,
    dota,
    huggingface,
    kitti,
    label_studio,
    labelme,
    labelme_writing,
    ndjson,
    png_masks,
    supervisely,
    via,
    voc,
    yolo,
)
from teamdetr.detection.data.formats.listings import ListingFormat
from teamdetr.detection.data.formats.notes import read_notes, write_notes
from teamdetr.detection.data.formats.yolo import writing as yolo_writing
from teamdetr.detection.data.paths import Tree, absolute, opening_of, relative_name, split_of_folders
from teamdetr.errors import InputError
from teamdetr.publishing import finish_publishing


class DatasetFormat(NamedTuple):
    title: str
    find: Callable[[Tree], Found | None]  # in a folder
    read_file: Callable[[Path], RawDataset | None] | None = None  # gives None for another format's file
    write: Callable[[RawDataset], None] | None = None  # the label files; classes are numbered from 0
    images: str = "images/{split}"  # where a written dataset's images lie
    holds: tuple[str, ...] = ()  # what it can write besides boxes; scores can also go in the notes file


def _row(listing: ListingFormat) -> DatasetFormat:
    return DatasetFormat(listing.title, listing.find, listing.read_file)


_SHAPES = ("masks", "rotated", "keypoints")

# Among claims of one rank, the first wins.
FORMATS = {
    "coco": DatasetFormat(
        "COCO", coco.find, coco.read_file, coco.write, holds=(*_SHAPES, "crowds", "scores")
    ),
    "voc": DatasetFormat("Pascal VOC", voc.find, voc.read_file, voc.write, "JPEGImages", holds=("crowds",)),
    "yolo": DatasetFormat("YOLO", yolo.find, yolo.read_file, yolo_writing.write, holds=(*_SHAPES, "layouts")),
    "labelme": DatasetFormat(
        "LabelMe", labelme.find, labelme.read_file, labelme_writing.write, "{split}", (*_SHAPES, "crowds")
    ),
    "ndjson": DatasetFormat("Ultralytics NDJSON", ndjson.find, ndjson.read_file),
    "dota": DatasetFormat("DOTA", dota.find, None, dota.write, "{split}/images", ("rotated", "crowds")),
    "kitti": DatasetFormat("KITTI", kitti.find),
    "cvat": _row(cvat.CVAT)._replace(write=cvat_writing.write, holds=_SHAPES),
    "label_studio": _row(label_studio.LABEL_STUDIO),
    "via": _row(via.VIA),
    "supervisely": DatasetFormat("Supervisely", supervisely.find, supervisely.read_file),
    "createml": _row(createml.CREATE_ML),
    "huggingface": _row(huggingface.HUGGING_FACE),
    "csv": _row(csv_boxes.CSV),
    "png_masks": DatasetFormat("PNG masks", png_masks.find),
}
BARE = "review"  # the format of a folder of images that has no label files

_NEEDED = "labels as COCO, as YOLO with data.yaml or classes.txt, as Pascal VOC or in another known format"
_OTHER_ARCHIVES = (".tar", ".gz", ".tgz", ".7z", ".rar")
_EMPTY = b"\xef\xbb\xbf\xff\xfe \t\r\n[]{}"  # all that a file without content holds


def read_raw(given: Path, *, allow_bare: bool = False) -> RawDataset:
    """The annotations at a path, with no image decoded. If ``allow_bare``, a folder of images needs none."""
    try:
        path = absolute(given.expanduser())
        for folder in (path,) if path.is_dir() else path.parents[:2]:
            finish_publishing(folder)
        raw = _read_path(path, given, allow_bare)
    except OSError as error:
        raise InputError(f"{error.filename or given}: cannot be read ({error.strerror}).") from error
    release_borrowed_images(raw)
    if (raw.root / NOTES_FILE).is_file():
        read_notes(raw)
    _settle_images_without_files(raw)
    read_as_meant(raw)
    join_repeated_images(raw)
    raw.extend_layouts()
    for entry in raw.entries:
        has_scores = any(box.score < 1 for box in entry.boxes)
        entry.is_model_labelled = (entry.is_model_labelled or has_scores) and not entry.is_accepted
    return raw


def _settle_images_without_files(raw: RawDataset) -> None:
    """A few show no objects, and so do those that a split's list names. Many are not labelled yet."""
    entries = raw.entries
    bare = [entry for entry in entries if entry.lacks_label_file and entry.image.path]
    unlisted = [entry for entry in bare if entry.source == entry.image.path]
    for entry in unlisted:
        entry.awaits_labels = is_unfinished(len(unlisted), len(entries))
    names = [entry.image.written for entry in bare if not entry.awaits_labels]
    if names and raw.format != "yolo":  # in which that is the usual way to say so
        raw.warnings.append(
            f"No label file for {count_of(len(names), 'image')}, taken to show no objects: {some_of(names)}. "
            "Remove any that are simply not labelled yet."
        )


def write_raw(raw: RawDataset) -> None:
    """Write the label files of a dataset in ``raw.format``, under ``raw.root``."""
    format = FORMATS[raw.format]
    assert format.write
    format.write(raw)
    if "scores" not in format.holds:
        write_notes(raw, format.holds)


def _read_path(path: Path, given: Path, allow_bare: bool) -> RawDataset:
    if path.is_dir():
        return _read_folder(Tree(path), given, allow_bare)
    if not path.is_file():
        raise InputError(f"{given}: there is no such file or folder. Check the path.")
    if path.suffix.lower() == ".zip":
        if allow_bare:  # only ``review`` allows that, and what it saves must outlast the cache
            raise InputError(f"{given}: a zip file has no place for corrections. Unpack it first.")
        return _read_folder(Tree(unpacked(path)), given, allow_bare)
    # COCO and VOC take any JSON or XML file, in order to say what is wrong with it.
    for name, format in sorted(FORMATS.items(), key=lambda row: row[0] in ("coco", "voc")):
        if raw := format.read_file and format.read_file(path):
            return replace(raw, format=name)
    advice = "Unpack it first." if path.suffix.lower() in _OTHER_ARCHIVES else f"It needs {_NEEDED}."
    raise InputError(f"{given}: is not a dataset's folder, zip file, annotation file or YAML file. {advice}")


def _read_folder(tree: Tree, given: Path, allow_bare: bool) -> RawDataset:
    claims = {name: found for name, format in FORMATS.items() if (found := format.find(tree))}
    if not claims:
        if not (allow_bare and tree.images) or yolo.has_labels(tree):
            raise InputError(f"{given}: {_what_is_wanting(tree, given)}")
        entries = list(map(unlabelled, tree.images))
        return RawDataset(root=tree.root, classes={}, splits={"train": entries}, warnings=[], format=BARE)
    name = max(claims, key=lambda name: claims[name].rank)
    raw = replace(claims.pop(name).read(), format=name)
    unused = [
        relative_name(found.file, tree.root)
        for found in claims.values()
        if found.rank >= 1 and not _fill_gaps(raw, found)
    ]
    if unused:
        title = FORMATS[name].title
        raw.warnings.append(f"Read as {title}; labels in another format are unused: {some_of(unused)}.")
    return raw


def _fill_gaps(raw: RawDataset, other: Found) -> bool:
    """Give the images without a label file those of another format: labelImg changes format at a click."""
    gaps = {entry.source: entry for entry in raw.entries if entry.source == entry.image.path}
    try:
        offered = other.read().entries if gaps else []
    except InputError:
        return False
    taken = [(gaps[e.image.path], e) for e in offered if e.image.path and e.image.path in gaps and e.boxes]
    for gap, entry in taken:
        gap.set_boxes(entry.boxes, entry.recorded_size)
        gap.source = entry.source
        gap.is_normalised = entry.is_normalised
    if taken:
        names = dict.fromkeys(box.label for _, entry in taken for box in entry.boxes if box.label)
        raw.classes = number_classes([*raw.classes.items(), *((name, "") for name in names)])
        raw.box_format = ""
        files = [relative_name(entry.source, raw.root) for _, entry in taken]
        raw.warnings.append(
            f"Images with labels only in another format are given those: {some_of(files, 3)}."
        )
    return bool(taken)


def _what_is_wanting(tree: Tree, given: Path) -> str:
    if yolo.has_labels(tree):
        return (
            "found images and text files, but no class names. If these are YOLO labels, add classes.txt with "
            f"a name on each line, or pass the folder that holds data.yaml. A dataset needs {_NEEDED}."
        )
    images, folder = count_of(len(tree.images), "image"), f'"{given}"' if " " in str(given) else given
    advice = (
        f' To let a model label them: teamdetr label {folder} --classes "cat,dog" --out DATASET. To draw the '
        f"boxes yourself: teamdetr review {folder}"
    )
    if foreign := tree.with_suffix(".json", ".jsonl", ".xml", ".csv", ".tfrecord"):
        names = [
            relative_name(file, tree.root) + " (which is empty)" * (not opening_of(file).strip(_EMPTY))
            for file in foreign[:4]
        ]
        return (
            f"found {images} and {some_of(names + foreign[4:], 3)}, but no annotations in a known format. "
            f"In the labelling tool, export as COCO, YOLO or Pascal VOC.{advice if tree.images else ''}"
        )
    if tree.root.name.lower() in ("images", "jpegimages") or split_of_folders([tree.root.name]):
        advice = f" If this is one part of a dataset, pass the folder above it.{advice}"
    if not tree.images:
        archives = tree.with_suffix(".zip", *_OTHER_ARCHIVES)
        advice = f" If it is in {archives[0].name}, pass that file." if archives else ""
    return f"found {images} and no annotations. A dataset needs {_NEEDED}.{advice}"
