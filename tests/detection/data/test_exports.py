"""Every layout, clean and with several faults at once. The right answer is known by construction."""

import random
import re
import shutil
import unicodedata

import pytest

from teamdetr.detection.data.reading import read_dataset
from teamdetr.errors import InputError
from tests.detection.data.builders import CLASSES, Photo, contents, expected, orchard, put, warned
from tests.detection.data.exports import EXPORTS

every_export = pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
BAD_BOXES = [(9, 9, 9, 20), (30, 20, 10, 5), (70, 5, 90, 20), (float("nan"), 5, 20, 20)]
STEMS = ["shot{}", "my photo {}", "café {}", "街_{}", "v1.{}_jpg.rf.0a", "50% ({})"]


def some_photos(export, rng):
    def photo(number):
        name = f"{rng.choice(STEMS).format(f'n{number:02d}')}.{rng.choice(['jpg', 'png', 'JPG', 'webp'])}"
        boxes = [(label, 2 + 18 * k, rng.randrange(20), 16 + 18 * k, 30) for k, label in enumerate(CLASSES)]
        return Photo(name, boxes)

    splits = ["train", "val", "test"][: rng.choice([2, 3]) if export.has_splits else 1]
    return {split: [photo(5 * k + n) for n in range(5)] for k, split in enumerate(splits)}


def files_of(root, photo):
    """The image, and its own label file if the format has one."""
    return next(root.rglob(photo.name)), next(root.rglob(f"{photo.stem}.[tx][xm][tl]"), None)


def spoil_labels(photo, format, rng):
    """Give a photo a fault or quirk before it is written. Returns its sound boxes and if a warning is due."""
    sound = list(photo.boxes)
    match rng.choice(["none", "bad box", "repeat", "overhang", "background", "upright", "crowd", "size"]):
        case "bad box":
            photo.boxes.insert(1, ("fig", *rng.choice(BAD_BOXES)))
            return sound, True
        case "repeat":
            photo.boxes.append(photo.boxes[0])
            return sound, True
        case "overhang":
            photo.boxes.append(("pear", -6, 25, 30, 49))
            return [*sound, ("pear", 0, 25, 30, 40)], True
        case "background":
            photo.boxes = sound = []
        case "upright":
            photo.size, photo.recorded, photo.orientation = photo.size[::-1], photo.size, rng.choice([6, 8])
        case "crowd" if format != "yolo":
            photo.crowds = [("apple", 0, 0, 60, 20)]
        case "size" if format != "yolo":
            photo.recorded = (120, 80)
            return None, True
    return sound, False


def spoil_files(root, photo, rng):
    """Damage or rename a photo's files. Returns whether that costs the image."""
    image, labels = files_of(root, photo)
    match rng.choice(["none", "none", "missing", "cut", "unparsed", "renamed"]):
        case "missing":
            image.unlink()
        case "cut":
            put(image, image.read_bytes()[:600])
        case "unparsed" if labels:
            put(labels, rng.choice([b"\x89\xff\0\1", b"<annotation><obj"]))
        case "renamed":
            photo.name = unicodedata.normalize("NFD", photo.name.swapcase())
            image.rename(image.with_name(photo.name))
            return False
        case _:
            return False
    return True


def remove_empty_folders(root):
    for folder in sorted(root.rglob("*"), reverse=True):
        if folder.is_dir() and all(child.name == "classes.txt" for child in folder.iterdir()):
            shutil.rmtree(folder)


def pass_through_other_computers(root, rng):
    for file in sorted(path for path in root.rglob("*") if path.is_file()):
        if file.suffix.lower() not in (".jpg", ".png", ".webp") and b"\0" not in file.read_bytes():
            text = file.read_text(encoding="utf-8").replace("\n", rng.choice(["\n", "\r\n", " \r\n\r\n"]))
            put(file, text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))
        if rng.random() < 0.2:
            put(file.with_name(f"._{file.name}"), b"\0\5\x16\7")
            put(file.with_name("Thumbs.db"), b"\xd0\xcf")


@every_export
def test_a_clean_export_is_read_silently(tmp_path, export):
    data = some_photos(export, random.Random(0))
    export(tmp_path, data)
    dataset = read_dataset(tmp_path)
    assert (dataset.format, contents(dataset), dataset.warnings) == (export.format, expected(data), ())
    assert dataset.classes == (tuple(sorted(CLASSES)) if export.format == "voc" else CLASSES)


@every_export
@pytest.mark.parametrize("seed", range(3))
def test_faults_combine_freely(tmp_path, export, seed):
    rng = random.Random(f"{export.__name__} {seed}")
    data = some_photos(export, rng)
    # The first photo of each split stays sound.
    fates = {
        photo.stem: spoil_labels(photo, export.format, rng) for split in data for photo in data[split][1:]
    }
    export(tmp_path, data)
    due = []
    for photos in data.values():
        for photo in photos[1:]:
            stem = photo.stem
            photo.boxes, is_due = fates[stem]
            if spoil_files(tmp_path, photo, rng) or photo.boxes is None:
                photos.remove(photo)
                is_due = True
            due += [stem[stem.index("n") :][:3]] if is_due else []
    pass_through_other_computers(tmp_path, rng)

    dataset = read_dataset(tmp_path)
    assert contents(dataset) == expected(data)
    assert len(dataset.warnings) == len(due)
    assert all(warned(dataset, number) or warned(dataset, number.upper()) for number in due)


@pytest.mark.parametrize("export", [export for export in EXPORTS.values() if export.has_splits])
@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize("lost", ["images", "labels", "readable labels"])
def test_a_split_that_is_lost_or_unreadable_refuses_the_dataset(tmp_path, export, split, lost):
    data = orchard()
    export(tmp_path, data)
    images, labels = zip(*(files_of(tmp_path, photo) for photo in data[split]), strict=True)
    if export.format == "coco":
        labels = [file for file in tmp_path.rglob("*.json") if data[split][0].name in file.read_text()]
    for file in images if lost == "images" else labels:
        put(file, b"\x89\xff") if lost == "readable labels" else file.unlink()
    if lost == "labels":  # an empty folder of labels would say that the images show no objects
        remove_empty_folders(tmp_path)
    with pytest.raises(InputError) as refusal:
        read_dataset(tmp_path)
    assert re.search(f"(?i){split}|default", str(refusal.value).replace(str(tmp_path), ""))


@pytest.mark.parametrize("export", [export for name, export in EXPORTS.items() if name != "roboflow_yolo"])
def test_an_export_without_its_images_says_so(tmp_path, export):
    export(tmp_path, orchard())
    for image in list(tmp_path.rglob("?.??g")):
        image.unlink()
    with pytest.raises(InputError, match="has labels but no images"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.xml", '<dataset><images><image file="a.jpg"/></images></dataset>'),
        ("export.json", '[{"data_row": {"external_id": "a.jpg"}, "projects": {}}]'),
        ("_classes.csv", "filename,cat,dog\na.jpg,1,0\n"),
    ],
)
def test_an_unknown_format_is_named_with_what_to_export_instead(tmp_path, name, text):
    Photo("a.jpg").save(tmp_path)
    for path in (put(tmp_path / name, text), tmp_path):
        with pytest.raises(InputError, match=f"{name}.*COCO"):
            read_dataset(path)


def test_labels_in_a_second_format_are_not_passed_over_in_silence(tmp_path):
    photos = orchard()["train"]
    EXPORTS["labelimg_voc"](tmp_path, {"train": photos[:2]})
    EXPORTS["labelimg_yolo"](tmp_path, {"train": photos[2:]})
    dataset = read_dataset(tmp_path)
    assert contents(dataset) == expected({"train": photos}) and len(dataset.warnings) == 1
    EXPORTS["labelimg_voc"](tmp_path, {"train": photos})
    assert warned(read_dataset(tmp_path), "another format are unused", "classes.txt")
