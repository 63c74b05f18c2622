"""The rules that hold in every format and split."""

import shutil
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from teamdetr.detection.data.reading import read_dataset
from teamdetr.errors import InputError
from teamdetr.imaging.images import load_image
from tests.detection.data.builders import (
    CLASSES,
    FORMATS,
    Photo,
    build,
    contents,
    expected,
    image_folder,
    label_file,
    orchard,
    put,
    replace_in,
    warned,
)

every_format = pytest.mark.parametrize("format", FORMATS)
every_split = pytest.mark.parametrize("split", ["train", "val"])


def text_files(root):
    return sorted(path for path in root.rglob("*") if path.suffix in (".json", ".txt", ".xml", ".yaml"))


@every_format
def test_a_clean_dataset_is_read_silently(tmp_path, format, capfd):
    data = build(tmp_path, format)
    before = sorted(tmp_path.rglob("*"))
    dataset = read_dataset(tmp_path)

    assert (dataset.format, contents(dataset), dataset.warnings) == (format, expected(data), ())
    assert dataset.classes == (tuple(sorted(CLASSES)) if format == "voc" else CLASSES)
    assert capfd.readouterr() == ("", "")
    assert sorted(tmp_path.rglob("*")) == before


@every_format
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_text_and_mac_litter_in_a_wrapping_folder_change_nothing(tmp_path, format, encoding):
    root = tmp_path / "export"
    data = build(root, format)
    for file in text_files(root):
        put(file, ("\r\n" + file.read_text().replace("\n", " \r\n")).encode(encoding))
    for file in [path for path in root.rglob("*") if path.is_file()]:
        put(file.with_name(f"._{file.name}"), b"\0\5\x16\7")
        put(tmp_path / "__MACOSX" / file.relative_to(tmp_path), b"\0\5\x16\7")
    dataset = read_dataset(tmp_path)
    assert (contents(dataset), dataset.warnings) == (expected(data), ())


@every_format
def test_images_are_found_whatever_their_letter_case_and_unicode_form(tmp_path, format):
    data = orchard()
    data["val"][0].name = "café.jpg"
    build(tmp_path, format, data)
    folder = image_folder(tmp_path, format, "val")
    renamed = (folder / "café.jpg").rename(folder / unicodedata.normalize("NFD", "CAFÉ.JPG"))
    dataset = read_dataset(tmp_path)
    sample = next(sample for sample in dataset.splits["val"] if sample.path.samefile(renamed))
    assert (sample.objects.boxes_xyxy.round(2).tolist(), dataset.warnings) == ([[4, 4, 24, 34]], ())


@every_format
@every_split
@pytest.mark.parametrize(
    ("box", "kept", "word"),
    [
        ((-9, 20, 70, 48), [(0, 20, 60, 40)], "clipped"),
        ((10, 10, 10, 20), [], "zero"),
        ((30, 20, 10, 5), [], "negative"),
        ((60, 5, 80, 20), [], "outside"),
        ((5, -30, 20, -2), [], "outside"),
        ((float("nan"), 5, 20, 20), [], "not numbers"),
        ((5, 5, float("inf"), 20), [], "not numbers"),
    ],
)
def test_a_bad_box_costs_that_box(tmp_path, format, split, box, kept, word):
    data = orchard()
    photo = data[split][1]
    photo.boxes.append(("fig", *box))
    build(tmp_path, format, data)
    photo.boxes[-1:] = [("fig", *corners) for corners in kept]
    dataset = read_dataset(tmp_path)
    assert contents(dataset) == expected(data)
    assert len(dataset.warnings) == 1 and warned(dataset, f"{photo.stem}.", word)


@every_format
def test_a_repeat_is_dropped_but_the_same_box_of_another_class_stays(tmp_path, format):
    data = orchard()
    boxes = data["train"][1].boxes
    boxes += [("pear", *boxes[0][1:]), boxes[0]]
    build(tmp_path, format, data)
    boxes.pop()
    dataset = read_dataset(tmp_path)
    assert contents(dataset) == expected(data) and warned(dataset, "b.", "repeated")


@every_format
@every_split
@pytest.mark.parametrize("damage", ["missing", "cut", "empty", "text"])
def test_a_bad_image_costs_that_image(tmp_path, format, split, damage):
    data = build(tmp_path, format)
    photo = data[split].pop()
    file = image_folder(tmp_path, format, split) / photo.name
    if damage == "missing":
        file.unlink()
    else:
        put(file, {"cut": file.read_bytes()[:-400], "empty": b"", "text": b"404 Not Found"}[damage])
    dataset = read_dataset(tmp_path)
    assert contents(dataset) == expected(data)
    assert len(dataset.warnings) == 1 and warned(dataset, f"{photo.stem}.", "left out")


@pytest.mark.parametrize("format", ["yolo", "voc"])
@pytest.mark.parametrize("content", [b"\x89PNG\xff\xfe\0", b"not a label file", b"\0" * 64])
def test_an_image_whose_labels_cannot_be_parsed_is_left_out(tmp_path, format, content):
    data = build(tmp_path, format)
    put(label_file(tmp_path, format, "val", data["val"].pop()), content)
    dataset = read_dataset(tmp_path)
    assert contents(dataset) == expected(data) and warned(dataset, "e.", "left out")


@pytest.mark.parametrize("format", ["coco", "voc"])
@pytest.mark.parametrize("recorded", [(120, 80), (40, 60), (60, 41)])
def test_an_image_of_another_size_than_recorded_is_left_out(tmp_path, format, recorded):
    data = orchard()
    data["val"][1].recorded = recorded
    build(tmp_path, format, data)
    data["val"].pop()
    dataset = read_dataset(tmp_path)
    assert contents(dataset) == expected(data) and warned(dataset, "e.jpg", "60 x 40")


@every_format
def test_images_without_objects_stay(tmp_path, format):
    data = orchard()
    data["train"][1].boxes = data["val"][1].boxes = []
    build(tmp_path, format, data)
    if format != "coco":
        label_file(tmp_path, format, "val", data["val"][1]).unlink()
    assert contents(read_dataset(tmp_path)) == expected(data)


@pytest.mark.parametrize("format", ["coco", "voc"])
def test_regions_to_ignore_are_in_the_truth_only(tmp_path, format):
    data = orchard()
    data["val"][0].crowds = [("pear", 30, 0, 60, 40)]
    build(tmp_path, format, data)
    dataset = read_dataset(tmp_path)
    truth = dataset.splits["val"][0].truth
    assert contents(dataset) == expected(data)
    assert truth.boxes_xywh[truth.is_crowd].tolist() == [[30, 0, 30, 40]]


@pytest.mark.parametrize("format", ["coco", "voc"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_on_the_sideways_image_still_frame_their_pixels(tmp_path, format, orientation):
    photo = Photo("x.png", [("fig", 5, 8, 25, 18)], orientation=orientation)
    build(tmp_path, format, {"train": [photo]})
    file = image_folder(tmp_path, format, "train") / "x.png"
    with Image.open(file) as original:
        exif = original.getexif()
    stored = Image.new("L", photo.size)
    stored.paste(255, (5, 8, 25, 18))
    stored.save(file, exif=exif)

    dataset = read_dataset(tmp_path)
    (sample,) = dataset.splits["train"]
    assert (sample.width, sample.height) == (40, 60)
    assert tuple(sample.objects.boxes_xyxy[0]) == load_image(file).getbbox()
    assert warned(dataset, "x.png", "sideways")


@every_format
def test_boxes_refer_to_the_upright_image(tmp_path, format):
    data = {"train": [Photo("x.jpg", [("fig", 5, 30, 25, 58)], recorded=(40, 60), orientation=6)]}
    build(tmp_path, format, data)
    dataset = read_dataset(tmp_path)
    assert (contents(dataset), dataset.warnings) == (expected(data), ())


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_a_split_never_borrows_an_image_of_the_same_name_from_another(tmp_path, format):
    data = orchard()
    data["val"][0].name, data["val"][1].name = "a.jpg", "b.jpg"
    build(tmp_path, format, data)
    folder = image_folder(tmp_path, format, "val")
    (folder / data["val"].pop().name).unlink()
    assert contents(read_dataset(tmp_path)) == expected(data)

    shutil.rmtree(folder)
    with pytest.raises(InputError, match="val split"):
        read_dataset(tmp_path)


@every_format
@every_split
def test_a_split_without_its_labels_is_refused(tmp_path, format, split):
    data = build(tmp_path, format)
    for photo in data[split]:
        label_file(tmp_path, format, split, photo).unlink(missing_ok=True)
    shutil.rmtree(tmp_path / "labels" / split, ignore_errors=True)
    with pytest.raises(InputError, match=split):
        read_dataset(tmp_path)


@every_format
def test_shared_images_and_classes_that_train_lacks_are_reported(tmp_path, format):
    data = orchard()
    del data["train"][1:]
    build(tmp_path, format, data)
    original = image_folder(tmp_path, format, "train") / "a.jpg"
    copy = shutil.copy(original, image_folder(tmp_path, format, "val") / "d.jpg")
    dataset = read_dataset(tmp_path)
    assert dataset.shared_images == ((("train", original), ("val", copy)),)
    assert warned(dataset, "identical", "d.jpg") and warned(dataset, "cannot be learnt", "fig")


@pytest.mark.parametrize("format", ["coco", "voc"])
def test_names_that_look_the_same_are_one_class_and_near_misses_are_reported(tmp_path, format):
    data = build(tmp_path, format)
    for split, photo, name in [
        ("train", 0, "poire mûre"),
        ("train", 2, "poire mûre"),
        ("val", 0, "poire\N{NO-BREAK SPACE} mu\N{COMBINING CIRCUMFLEX ACCENT}re\N{ZERO WIDTH SPACE}"),
    ]:
        file = label_file(tmp_path, format, split, data[split][photo])
        put(file, file.read_text(encoding="utf-8").replace("apple", name))
    replace_in(label_file(tmp_path, format, "val", data["val"][1]), "fig", "Fig")
    dataset = read_dataset(tmp_path)
    assert set(dataset.classes) == {"pear", "poire mûre", "fig", "Fig"}
    assert warned(dataset, "letter case", "Fig")


@pytest.mark.parametrize("format", ["coco", "voc"])
def test_a_box_that_cvat_rotated_stands_for_the_box_around_it(tmp_path, format):
    photo = Photo("a.jpg", [("fig", 20, 15, 40, 25)])
    build(tmp_path, format, {"train": [photo]})
    mark, rotation = {
        "coco": ('"iscrowd"', '"attributes": {"occluded": false, "rotation": 300.0}, '),
        "voc": (
            "<difficult>",
            "<attributes><attribute><name>rotation</name><value>300</value></attribute></attributes>",
        ),
    }[format]
    replace_in(label_file(tmp_path, format, "train", photo), mark, rotation + mark)
    corners = 30 + 20j + np.array([10 + 5j, 10 - 5j, -10 + 5j, -10 - 5j]) * np.exp(1j * np.radians(300))
    around = [corners.real.min(), corners.imag.min(), corners.real.max(), corners.imag.max()]
    np.testing.assert_allclose(
        read_dataset(tmp_path).splits["train"][0].objects.boxes_xyxy, [around], atol=1e-4
    )


@every_format
def test_a_dataset_without_objects_is_refused(tmp_path, format):
    build(tmp_path, format, {"train": [Photo("a.jpg")]})
    with pytest.raises(InputError, match="no labelled objects"):
        read_dataset(tmp_path)


def test_what_is_no_dataset_is_refused_with_advice(tmp_path):
    Photo("a.jpg").save(tmp_path / "photos")
    for path, message in [
        (tmp_path / "typo", "no such file"),
        (tmp_path / "photos", "1 image and no annotations"),
        (put(tmp_path / "data.zip", b"PK"), "not a whole zip file"),
        (put(tmp_path / "data.tar", b""), "Unpack"),
    ]:
        with pytest.raises(InputError, match=message):
            read_dataset(path)


def test_a_folder_with_too_many_files_is_refused(tmp_path, monkeypatch):
    build(tmp_path, "voc")
    monkeypatch.setattr("teamdetr.files.MAX_FILES", 8)
    with pytest.raises(InputError, match="more than 8 files"):
        read_dataset(tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="links need privileges on Windows")
def test_links_are_followed_but_not_in_circles(tmp_path):
    root = tmp_path / "set"
    data = build(root, "yolo")
    (root / "images" / "val").rename(tmp_path / "elsewhere")
    (root / "images" / "val").symlink_to(tmp_path / "elsewhere")
    (root / "images" / "train" / "again").symlink_to(root)
    (root / "images" / "train" / "self").symlink_to("self")
    assert contents(read_dataset(root)) == expected(data)


@every_format
@given(seed=st.integers(0, 2**32))
def test_damaged_files_give_a_sound_dataset_or_a_message(tmp_path_factory, format, seed):
    root = tmp_path_factory.mktemp("damaged")
    build(root, format)
    rng = np.random.default_rng(seed)
    files = text_files(root) * 3 + sorted(root.rglob("?.??g"))
    insertions = [
        b"",
        b"\0",
        b"\xff",
        b"-",
        b"1e999",
        b"null",
        b"[",
        b"{}",
        b'"',
        b"<",
        b"&",
        b"\n",
        b"9" * 5000,
    ]
    for _ in range(2):
        file = files[rng.integers(len(files))]
        content = file.read_bytes()
        start = rng.integers(len(content) + 1)
        put(
            file,
            content[:start] + insertions[rng.integers(13)] + content[start + rng.choice([0, 1, 4, 9999]) :],
        )
    try:
        dataset = read_dataset(root)
    except InputError as error:
        assert str(root) in str(error)
        return
    for sample in (sample for samples in dataset.splits.values() for sample in samples):
        low, high = sample.objects.boxes_xyxy[:, :2], sample.objects.boxes_xyxy[:, 2:]
        assert load_image(sample.path).size == (sample.width, sample.height)
        assert ((low >= 0) & (low < high) & (high <= (sample.width, sample.height))).all()


def test_reading_does_not_import_torch():
    code = "import sys, teamdetr.detection.data.reading; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("bccd", {"train": (205, 2804), "val": (87, 1137), "test": (72, 945)}),  # two empty boxes are dropped
        ("potholes_yolo", {"train": (180, 454), "val": (50, 128), "test": (20, 42)}),  # and one here
        ("chess_roboflow_coco", {"train": (20, 169), "val": (6, 48), "test": (4, 29)}),
        ("coco_val2017_subset", {"val": (108, 971)}),
    ],
)
def test_real_datasets_have_their_known_counts(shared, name, counts):
    splits = read_dataset(shared / "data" / name).splits
    assert {key: (len(split), sum(len(s.objects) for s in split)) for key, split in splits.items()} == counts
