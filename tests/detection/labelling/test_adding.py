"""A second batch of ``teamdetr label`` only adds."""

import itertools
import json
import shutil
import zipfile
from pathlib import Path

import pytest
import yaml
from pycocotools.coco import COCO

from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.labelling.pipeline import label
from tests.detection.labelling.teachers import Watched, labels_in, paint
from tests.detection.predicting.stand_ins import ColourFinder
from tests.killing import killed_at

every_format = pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
COCO_FILE = Path("data/annotations/instances_train.json")


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def first_batch(format, count=3):
    truth = paint("first", range(count), ["red"])
    label("first", "data", model=ColourFinder(), classes="red", format=format)
    return truth


def second_batch(folder="second", out="data", **options):
    """One image, with a class that the first batch lacks."""
    truth = paint(folder, [7], ["green", "red"])
    label("second", out, **{"model": ColourFinder(), "classes": "green,red"} | options)
    return truth


def files_in(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def splits_in(folder):
    splits = read_dataset(folder).splits
    return {split: sorted(sample.path.stem for sample in samples) for split, samples in splits.items()}


@every_format
def test_images_that_are_absent_or_unreadable_keep_their_labels_and_their_names(format):
    truth = first_batch(format)
    absent, damaged, _ = (sample.path for sample in read_dataset("data").samples)
    absent.unlink()
    damaged.write_bytes(b"half a file")

    second = paint("first/more", [7], ["green", "red"])
    Path("first/more/7.png").rename("first/0.jpg.png")
    Path("first/0.png").rename("first/kept.png")
    Path("first/0.jpg.png").rename("first/0.png")
    label("first", "data", model=(model := Watched()))
    shutil.copy("first/kept.png", absent)
    shutil.copy("first/1.png", damaged)

    assert model.seen == 1 and labels_in("data") == truth | {"0-2.png": second["7.png"]}
    samples = read_dataset("data").samples
    assert all(
        sample.is_model_labelled and sample.objects.scores[0] == pytest.approx(0.9) for sample in samples
    )


@every_format
def test_each_batch_is_marked_with_the_classes_that_it_was_not_labelled_for(format):
    first_batch(format, 1)
    second_batch(classes="green")
    marks = {sample.path.stem: sample.unlabelled_classes for sample in read_dataset("data").samples}
    assert marks == {"0": {"green"}, "7": {"red"}}
    assert format != "voc" or "green" in json.loads(Path("data/dataset_meta.json").read_text())["labels"]


def test_what_another_tool_wrote_into_a_coco_file_stays():
    first_batch("coco")
    document = json.loads(COCO_FILE.read_text())
    document["info"] = {"description": "Mine", "contributor": "a tool"}
    document["tags"] = ["night"]
    document["categories"][0] |= {"id": 40, "colour": "#f00"}
    for number, annotation in enumerate(document["annotations"]):
        annotation |= {"id": 90 + number, "category_id": 40, "attributes": {"rotation": 30.5}}
    del document["images"][-1]  # its annotation is left behind
    COCO_FILE.write_text(json.dumps(document))

    second_batch(classes="red")
    paint("third", [9], ["blue"])
    label("third", "data", model=ColourFinder())
    coco = COCO(COCO_FILE)
    for key in ("annotations", "categories"):
        assert coco.dataset[key][: len(document[key])] == document[key]
    assert coco.dataset["tags"] == ["night"] and coco.dataset["info"].items() >= document["info"].items()
    assert len(coco.anns) == len(coco.dataset["annotations"])
    assert {
        image["file_name"]: [coco.cats[one["category_id"]]["name"] for one in coco.imgToAnns[own]]
        for own, image in coco.imgs.items()
    } == {"0.png": ["red"], "1.png": ["red"], "7.png": ["red"], "9.png": ["blue"]}


@pytest.mark.parametrize("format", ["yolo", "voc"])
def test_no_earlier_label_file_is_touched_even_by_a_batch_with_masks(format):
    first_batch(format)
    before = {file: data for file, data in files_in("data").items() if file.stem.isdigit()}
    second_batch(model=ColourFinder(masks=True))
    assert files_in("data").items() >= before.items()
    with_masks = [
        sample.path.stem for sample in read_dataset("data").samples if sample.objects.masks is not None
    ]
    assert with_masks == (["7"] if format == "yolo" else [])


@pytest.mark.parametrize(
    "config",
    [
        "# mine\ntrain: images/train\nval: valid/images  # by hand\nnames:\n  0: red\n\n# end\nflip: 0.5\n",
        "# mine\r\ntrain: [../images/train]\r\nvalid: ../valid/images  # by hand\r\n"
        "nc: 1\r\nnames: ['red']\r\n# end",
        "# mine\ntrain: train.txt\nval: val.txt  # by hand\nnames:\n- red\n# end\n",
    ],
    ids=["ultralytics", "roboflow", "lists"],
)
def test_a_yolo_split_that_was_made_by_hand_stays(config):
    truth = first_batch("yolo")
    for kind, suffix in (("images", "png"), ("labels", "txt")):
        Path("data/valid", kind).mkdir(parents=True)
        Path(f"data/{kind}/train/2.{suffix}").rename(f"data/valid/{kind}/2.{suffix}")
    Path("data/valid/labels/2.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    Path("data/data.yaml").write_bytes(config.encode())
    if ".txt" in config:
        Path("data/train.txt").write_text("./images/train/0.png\n./images/train/1.png")
        Path("data/val.txt").write_text("./valid/images/2.png\n")

    truth |= paint("second/val", [8]) | paint("second/test", [9]) | second_batch(classes=None)
    assert splits_in("data") == {"train": ["0", "1", "7"], "val": ["2", "8"], "test": ["9"]}
    assert labels_in("data") == truth | {"2.png": [("red", 24, 16, 72, 48)]}
    text = Path("data/data.yaml").read_text()
    assert all(comment in text for comment in ("# mine", "# by hand", "# end"))
    assert yaml.safe_load(text).get("nc", 3) == len(yaml.safe_load(text)["names"]) == 3


def test_yolos_stand_in_for_a_validation_split_never_stays_on_the_test_images():
    paint("first/test", [0])
    label("first", "data", model=ColourFinder(), format="yolo")
    second_batch()
    assert splits_in("data") == {"train": ["7"], "test": ["0"]}


@pytest.mark.slow
@every_format
def test_a_kill_at_any_write_leaves_the_first_batch_or_both(tmp_path, monkeypatch, format):
    monkeypatch.setattr("os.fsync", lambda _: None)  # a killed process loses nothing that it has written
    first = first_batch(format, 1)
    both = first | paint("second/val", [8], ["green"]) | paint("second", [7], ["green", "red"])
    for write in itertools.count():
        out = shutil.copytree("data", tmp_path / str(write))
        with killed_at(write, out) as kill:
            label("second", out, model=ColourFinder())
        assert labels_in(out) in (first, both)
        if not kill.happened:
            break
        if write % 5 == 0:
            assert labels_in(label("second", out, model=ColourFinder())) == both
    assert write > 10 and labels_in(out) == both


@every_format
def test_a_dataset_from_version_0_1_opens_and_takes_a_batch(format):
    with zipfile.ZipFile(Path(__file__).parents[1] / "fixtures/labelled-v1.zip") as archive:
        archive.extractall()
    truth = paint("second", range(2), ["red"])
    assert labels_in(format) == truth
    truth |= second_batch(out=format)
    assert labels_in(format) == truth
    assert all(sample.objects.scores is not None for sample in read_dataset(format).samples)
