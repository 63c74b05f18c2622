"""``teamdetr label`` and ``predict --save-dataset``, with teachers whose right answers are known."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.detector import Detector
from teamdetr.detection.labelling import few_shot, zero_shot
from teamdetr.detection.labelling.pipeline import label, prelabel
from teamdetr.detection.labelling.resuming import Journal
from teamdetr.detection.storage import kinds
from teamdetr.errors import InputError
from teamdetr.publishing import locked
from tests.detection.labelling.teachers import ColourOwl, Watched, labels_in, paint
from tests.detection.predicting.films import lossless
from tests.detection.predicting.stand_ins import assert_refused, painted, rows_of, save_tiny_model


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(zero_shot, "Owl", ColourOwl)
    monkeypatch.setattr(few_shot, "Owl", ColourOwl)
    use(monkeypatch, Watched())


def use(monkeypatch, predictor):
    """What the MODEL called "any" is."""
    kind = kinds.Kind("stand-in", "", lambda given, _: given == "any", predictor=lambda *_: predictor)
    monkeypatch.setattr(kinds, "KINDS", [kind, *kinds.KINDS])
    return predictor


def coco(folder):
    return json.loads(Path(folder, "annotations/instances_train.json").read_text())


def test_words_give_a_dataset_with_scores_that_says_what_labelled_it(run_cli):
    truth = paint("in", range(3))
    status, out, err = run_cli("label", "in", "--classes", "red, sky=blue|azure", "--out", "data")

    assert (status, out) == (0, "data\n") and "--examples" not in err
    renamed = {"red": "red", "blue": "sky"}
    assert labels_in("data") == {
        f: sorted((renamed[n], *box) for n, *box in rows) for f, rows in truth.items()
    }
    assert all(0.5 < one["score"] < 1 for one in coco("data")["annotations"])
    assert "model-labelled" in str(coco("data")["info"]).lower() and "colour-owl" in str(coco("data")["info"])


def test_words_that_fail_are_named_and_point_to_examples(run_cli):
    paint("in", range(3))
    status, _, err = run_cli("label", "in", "--classes", "red,platelet", "--out", "data")
    assert status == 0 and "work for platelet:" in err and "--examples" in err
    assert {row[0] for rows in labels_in("data").values() for row in rows} == {"red"}


def test_examples_teach_classes_that_no_word_names_and_keep_their_own_labels(run_cli, monkeypatch):
    monkeypatch.setattr(few_shot, "_trained", lambda *_: Watched())
    truth = paint("in", range(8), ("red", "green", "blue"))
    label([f"in/{number}.png" for number in range(3)], "few", model="any", classes=["red", "blue"])
    assert_refused(run_cli("label", "in", "--examples", "few", "--out", "data"), "few", "review")
    document = coco("few") | {"info": {}}
    document["images"] = [
        {k: one[k] for k in ("id", "file_name", "width", "height")} for one in document["images"]
    ]
    for one in document["annotations"]:
        del one["score"]
    for one in document["categories"]:
        one["name"] = {"red": "defect", "blue": "seam"}[one["name"]]
    Path("few/annotations/instances_train.json").write_text(json.dumps(document))

    status, _, err = run_cli("label", "in", "--examples", "few", "--classes", "defect", "--out", "data")
    assert status == 0 and "AP50 of 100" in err
    found = labels_in("data")
    assert found.keys() == truth.keys()
    for file, ((name, *box),) in found.items():
        assert name == "defect" and box == pytest.approx(truth[file][-1][1:], abs=1)
    assert [s.is_model_labelled for s in read_dataset("data").splits["train"]] == [False] * 3 + [True] * 5


def test_one_photograph_with_low_scores_draws_no_warning_and_words_are_a_model(run_cli, monkeypatch):
    def faint(self, image):
        patches = sure(self, image)
        return patches._replace(shifts=patches.shifts - 0.4)

    sure = ColourOwl.patches
    monkeypatch.setattr(ColourOwl, "patches", faint)
    truth = paint("in", [0])
    status, _, err = run_cli("label", "in", "--classes", "red,blue", "--out", "data")
    assert status == 0 and "Warning" not in err and labels_in("data") == truth
    assert all(one["score"] < 0.1 for one in coco("data")["annotations"])

    predict = ("predict", "google/owlvit-base-patch32", "in/0.png", "--json")
    assert rows_of(json.loads(run_cli(*predict, "--classes", "red,blue,yeti")[1])) == truth["0.png"]
    assert_refused(run_cli(*predict), "--classes")


def test_a_camera_that_is_added_by_itself_gets_its_folder_like_the_others():
    for number in range(3):
        paint(f"in/cam{number}", [number])
    label(["in/cam0", "in/cam1"], "data", model="any")
    label("in/cam2", "data", model="any")
    assert sorted(s.path.parent.name for s in read_dataset("data").samples) == ["cam0", "cam1", "cam2"]


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_the_sources_folders_and_splits_are_kept(format):
    homes = ["cam1", "cam2", "test/cam1", "valid/images"]
    for number, home in enumerate(homes):
        paint(f"in/{home}", [number])
        Path(f"in/{home}/{number}.png").rename(f"in/{home}/{'a' if number < 2 else number}.png")
    label("in", "data", model="any", format=format)
    paint("monday/cam3", [5])
    paint("monday/test", [6])
    label(["monday/cam3", "monday/test/6.png"], "data", model="any")

    dataset = read_dataset("data")
    assert all(sample.is_model_labelled for sample in dataset.samples)
    assert {
        (split, re.sub(r".*(JPEGImages|images/\w+)/", "", sample.path.as_posix())): sample.objects.boxes_xyxy[
            0, 0
        ]
        for split, samples in dataset.splits.items()
        for sample in samples
    } == pytest.approx(
        {
            ("train", "cam1/a.png"): 4,
            ("train", "cam2/a.png"): 5,
            ("test", "cam1/2.png"): 6,
            ("val", "3.png"): 7,
            ("train", "cam3/5.png"): 9,
            ("test", "6.png"): 10,
        },
        abs=0.01,
    )


def test_a_file_of_several_pages_gets_the_labels_of_the_page_that_training_sees(messages):
    first, second = ([("red", left, 8, left + 20, 40)] for left in (8, 50))
    painted(first).save("scan.tif", save_all=True, append_images=[painted(second)])
    assert labels_in(label("scan.tif", "data", model="any")) == {"scan.tif": first}
    assert "first page" in messages.text


def test_a_first_batch_in_a_folder_called_test_can_be_trained_on():
    paint("test", [0])
    assert list(read_dataset(label("test", "data", model="any")).splits) == ["train"]


def test_the_dataset_names_the_model_but_not_where_it_lies(tmp_path):
    paint("in", [0])
    model = save_tiny_model(tmp_path / "cats-v2", ["cat"])
    label("in", "data", model=model, threshold=0)
    Detector.load(model).prelabel("in", "other", threshold=0)
    for name in ("data", "other"):
        assert coco(name)["info"]["labelled_by"].startswith("cats-v2 (")
    with pytest.raises(InputError, match="predictor of your own"):
        label("in", "third", model=object())


def test_an_image_that_is_saved_in_another_format_is_added_only_once():
    Path("in").mkdir()
    painted([("red", 8, 8, 40, 40)]).save("in/a.ppm")
    for _ in range(2):
        label("in", "data", model="any")
    assert list(labels_in("data")) == ["a.png"]


@pytest.mark.parametrize("as_predict", [False, True])
def test_interrupted_work_is_no_dataset_and_is_carried_on(monkeypatch, messages, as_predict):
    truth = paint("in", range(5))

    def run(model):
        if as_predict:
            return len(list(prelabel(model, sorted(Path("in").iterdir()), Path("data"), "yolo")))
        use(monkeypatch, model)
        return len(labels_in(label("in", "data", model="any")))

    with pytest.raises(KeyboardInterrupt):
        run(Watched(limit=3))
    with pytest.raises(InputError):
        read_dataset("data")
    truth |= paint("in", [0], ["green"])  # a file that has changed is done again

    assert run(model := Watched()) == 5
    assert model.seen == 3 and "Resuming: 2 of 5" in messages.text
    assert labels_in("data") == truth and not Path("data/.teamdetr/labelling").exists()


def test_work_with_other_settings_is_not_taken_over(monkeypatch):
    truth = paint("in", range(3))
    use(monkeypatch, Watched(limit=2))
    with pytest.raises(KeyboardInterrupt):
        label("in", "data", model="any", threshold=0.95)
    use(monkeypatch, Watched())
    assert labels_in(label("in", "data", model="any")) == truth


def test_a_journal_survives_a_line_that_was_cut_short():
    file = Path("journal.jsonl")
    file.write_text('\n["a", {"boxes": 1}]\n["b", {"bo')
    Journal(file)["c"] = 3
    journal = Journal(file)
    assert (journal["a"], "b" in journal, journal["c"]) == ({"boxes": 1}, False, 3)


def test_a_video_gives_each_scene_once_though_it_is_noisy_or_comes_back():
    random = np.random.default_rng(0)
    places = [8, 8, 8, 30, 30, 30, 8, 8, 60, 60]
    scenes = [np.asarray(painted([("red", x, 16, x + 8, 24)], (160, 96))) for x in places]
    noisy = [(scene * 0.8 + random.integers(0, 40, scene.shape)).astype(np.uint8) for scene in scenes]
    video = lossless("clip.mov", [Image.fromarray(pixels) for pixels in noisy], rate=4)

    found = labels_in(label(video, "data", model="any", classes="red"))
    assert {file: rows[0][1] for file, rows in found.items()} == pytest.approx(
        {"clip-000000.jpg": 8, "clip-000003.jpg": 30, "clip-000008.jpg": 60}, abs=1
    )
    assert {sample.group for sample in read_dataset("data").samples} == {"clip.mov"}
    assert list(labels_in(label(video, "sparse", model="any", interval=2))) == [
        "clip-000000.jpg",
        "clip-000008.jpg",
    ]


def test_a_bad_file_costs_only_that_file(run_cli):
    truth = paint("in", range(2))
    Path("in/bad.jpg").write_text("not an image")
    Path("in/bad.mp4").write_text("not a video")
    status, _, err = run_cli("label", "in", "--model", "any", "--out", "data")
    assert status == 2 and "bad.jpg" in err and "bad.mp4" in err and labels_in("data") == truth


def test_bad_requests_are_refused_before_the_work_and_leave_nothing(run_cli, monkeypatch):
    paint("in", range(2))
    label("in", "done", model="any")
    shutil.copytree("in", "mine")
    model = use(monkeypatch, Watched())
    for flags, mention in [
        ((), "--classes"),
        (("--model", "any", "--examples", "done"), "one source"),
        (("--classes", " , "), "things to find"),
        (("--classes", "cat="), "a name and a phrase"),
        (("--model", "any", "--classes", "rad"), "'red'"),
        (("--model", "any", "--threshold", 50), "from 0 to 1"),
        (("--model", "any", "--interval", "nan"), "seconds"),
        (("--model", "any", "--format", "yollo"), "'yolo'"),
        (("--model", "any", "--format", "voc", "--masks"), "masks"),
    ]:
        assert_refused(run_cli("label", "in", "--out", "data", *flags), mention)
        assert not Path("data").exists()
    for out, mention in [
        ("mine", "not an empty"),
        ("in/0.png/data", "cannot be written"),
        ("done", "--format"),
    ]:
        assert_refused(run_cli("label", "in", "--model", "any", "--format", "yolo", "--out", out), mention)
    with locked(Path("busy")):
        assert_refused(run_cli("label", "in", "--model", "any", "--out", "busy"), "another command")
    assert model.seen == 0 and sorted(file.name for file in Path("mine").iterdir()) == ["0.png", "1.png"]
