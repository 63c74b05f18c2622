"""From a path to a checked Dataset, whatever its format."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path

from teamdetr.detection.data import coco, voc, yolo
from teamdetr.detection.data.cleaning import clean_split, release_borrowed_images
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.image_checks import ImageFacts, check_images
from teamdetr.detection.data.images import is_image
from teamdetr.detection.data.listing import Listing, count_of, some_of
from teamdetr.detection.data.paths import SPLITS, Tree, absolute, relative_name, split_of, split_of_folders
from teamdetr.detection.data.yolo_config import find_yaml, is_names_file
from teamdetr.errors import InputError

_FORMATS = "a COCO JSON file, YOLO label files with data.yaml or classes.txt, or Pascal VOC XML files"


def read_dataset(path: str | PathLike[str]) -> Dataset:
    """Read and check a COCO, YOLO or Pascal VOC dataset, given its folder or its annotation or YAML file.

    Nothing is printed: what was dropped or mended is in ``Dataset.warnings``. Doubt about what the labels
    mean raises ``InputError``. Data that has no splits is all in "train".
    """
    given = Path(path)
    try:
        listing = _read_listing(given)
    except OSError as error:
        raise InputError(f"{error.filename or given}: cannot be read ({error.strerror}).") from error
    release_borrowed_images(listing)
    images = [entry.image.path for entries in listing.splits.values() for entry in entries]
    checked = check_images(list(dict.fromkeys(filter(None, images))), listing.root)

    warnings = listing.warnings
    splits = {}
    for split in (split for split in SPLITS if split in listing.splits):
        known = len(warnings)
        if samples := clean_split(listing, split, checked, warnings):
            splits[split] = samples
        elif split == "test":
            warnings.append("The test split has no usable image, so it is left out.")
        else:
            first = (warnings[known:] or warnings or ["It is empty."])[0]
            raise InputError(
                f"{given}: the {split} split has no usable image. {first} Mend or remove the split."
            )
    if not any(len(sample.labels) for samples in splits.values() for sample in samples):
        first = f" {warnings[0]}" if warnings else ""
        raise InputError(
            f"{given}: the dataset has no labelled objects. Check that boxes were exported.{first}"
        )

    classes = tuple(listing.classes)
    shared = _shared_images(splits, checked)
    warnings += _doubts_about_splits(splits, classes, shared, listing.root)
    inside = str(listing.root).rstrip(os.sep) + os.sep
    return Dataset(
        path=given,
        format=listing.format,
        classes=classes,
        category_ids=tuple(listing.classes.values()),
        splits=splits,
        warnings=tuple(dict.fromkeys(warning.removeprefix(inside) for warning in warnings)),
        root=listing.root,
        shared_images=shared,
    )


def _read_listing(given: Path) -> Listing:
    path = absolute(given.expanduser())
    if path.is_dir():
        return _read_folder(Tree(path), given)
    if not path.exists():
        raise InputError(f"{given}: there is no such file or folder. Check the path.")
    suffix = path.suffix.lower() if path.is_file() else ""
    if suffix == ".json":
        return coco.read_coco_file(path)
    if suffix == ".xml":
        return voc.read_voc_file(path)
    if suffix in (".yaml", ".yml") or is_names_file(path):
        return yolo.read_yolo(path, Tree(path.parent))
    advice = "Unpack it first." if suffix in (".zip", ".tar", ".gz", ".tgz") else f"It needs {_FORMATS}."
    raise InputError(f"{given}: is not a dataset's folder, annotation file or YAML file. {advice}")


def _read_folder(tree: Tree, given: Path) -> Listing:
    """Each format is recognised by a file of its own; if there are several, the first listed here wins."""
    found: dict[Path, Callable[[], Listing]] = {}
    has_labels = any(map(yolo.is_label_file, tree.with_suffix(".txt")))
    yaml_file = find_yaml(tree)
    if yaml_file and has_labels:
        found[yaml_file] = lambda: yolo.read_yolo(yaml_file, tree)
    if json_files := coco.find_coco_files(tree):
        found[json_files[0]] = lambda: coco.read_coco_folder(tree, json_files)
    if xml_file := next(filter(voc.is_voc_file, tree.with_suffix(".xml")), None):
        found[xml_file] = lambda: voc.read_voc_folder(tree)
    if not found:
        names_files = sorted(
            filter(is_names_file, tree.files),
            key=lambda file: (len(file.parts), split_of(file, tree.root) != "train"),
        )
        if config_file := yaml_file or next(iter(names_files), None):
            return yolo.read_yolo(config_file, tree)
        raise InputError(f"{given}: {_describe_unrecognised(tree, has_labels)}")
    first, *others = found
    listing = found[first]()
    if others:
        names = some_of([relative_name(file, tree.root) for file in others])
        listing.warnings.append(
            f"Read as {listing.format.upper()}; labels in another format are unused: {names}."
        )
    return listing


def _describe_unrecognised(tree: Tree, has_labels: bool) -> str:
    images = sum(map(is_image, tree.files))
    if images and has_labels:
        return (
            "found images and text files, but no class names. If these are YOLO labels, add classes.txt with "
            f"a name on each line, or pass the folder that holds data.yaml. A dataset needs {_FORMATS}."
        )
    parent_hint = " If this is one part of a dataset, pass the folder above it."
    is_part = tree.root.name.lower() in ("images", "jpegimages") or split_of_folders([tree.root.name])
    return f"found {count_of(images, 'image')} and no annotations. A dataset needs {_FORMATS}." + (
        parent_hint if is_part else ""
    )


def _shared_images(
    splits: Mapping[str, Sequence[Sample]], checked: Mapping[Path, ImageFacts | InputError]
) -> tuple[tuple[tuple[str, Path], ...], ...]:
    copies = defaultdict(list)
    for split, samples in splits.items():
        for sample in samples:
            copies[checked[sample.path]].append((split, sample.path))
    return tuple(tuple(group) for group in copies.values() if group[0][0] != group[-1][0])


def _doubts_about_splits(
    splits: Mapping[str, Sequence[Sample]],
    classes: Sequence[str],
    shared: Sequence[Sequence[tuple[str, Path]]],
    root: Path,
) -> list[str]:
    doubts = []
    labels = {name: {k for sample in split for k in sample.labels.tolist()} for name, split in splits.items()}
    doubts += [f"The {name} split has no objects." for name, present in labels.items() if not present]
    if "train" in labels and (unseen := set().union(*labels.values()) - labels["train"]):
        names = some_of([classes[index] for index in sorted(unseen)], 20)
        doubts.append(f"Classes with no object in the train split cannot be learnt: {names}.")
    if shared:
        names = some_of([relative_name(group[-1][1], root) for group in shared])
        doubts.append(
            f"Splits share {count_of(len(shared), 'identical image')}, which makes scores look better than "
            f"they are: {names}."
        )
    return doubts
