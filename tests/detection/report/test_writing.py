import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from urllib.request import urlopen
from xml.etree import ElementTree

import numpy as np
import pytest
import safetensors.numpy
import torch
from matplotlib.figure import Figure
from PIL import Image

from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.synthetic import SceneConfig, generate_dataset
from teamdetr.detection.detector import Detector
from teamdetr.detection.evaluation.scoring import evaluate_model
from teamdetr.detection.evaluation.selection import Subject
from teamdetr.detection.report import write_report, write_training_report
from teamdetr.detection.report.numbers.records import History
from teamdetr.detection.report.page.document import build_document
from teamdetr.detection.report.page.findings import findings, next_step
from teamdetr.detection.report.writing import write_folder
from teamdetr.errors import InputError
from tests.detection.report.cases import (
    CLASSES,
    analysis_of,
    found_of,
    one_of_each_error,
    sample_of,
    selection_of,
)


def numbers_of(folder):
    return json.loads((folder / "numbers.json").read_text(encoding="utf-8"))


def as_run(model, run, validations=2):
    shutil.copytree(model, run / "model")
    (run / "config.yaml").touch()
    (run / "arrays").mkdir()
    with (run / "metrics.jsonl").open("w") as metrics:
        for epoch in range(1, validations + 1):
            name = f"arrays/step-{epoch}.safetensors"
            safetensors.numpy.save_file({"anchors": np.full((12, 4), epoch / 4, np.float32)}, run / name)
            line = {"epoch": epoch, "loss": 1, "AP": epoch / 8, "AP50": epoch / 4, "arrays": name}
            print(json.dumps(line), file=metrics)
    return run


def document_of(samples, detections, classes):
    model = analysis_of(*zip(samples, detections, strict=True), classes=classes)
    return build_document([model], selection_of(samples, classes))


@pytest.fixture
def image(tmp_path):
    Image.new("RGB", (100, 100), "grey").save(tmp_path / "image.png")
    return tmp_path / "image.png"


@pytest.fixture
def undrawn(monkeypatch):
    """For tests of the words and the numbers: figures are built, but not rendered."""
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)


def test_the_command_puts_two_models_side_by_side(run_cli, make_model, data, tmp_path, names):
    run, other = as_run(make_model("team-dab-detr-r50"), tmp_path / "run"), make_model("detr-r50")
    out, flags = tmp_path / "out", ("--device", "cpu", "--threshold", 0.01, "--iou", 0.3)

    status, printed, _ = run_cli("report", run, data, "--out", out, "--against", other, *flags)

    assert (status, printed.strip()) == (0, str(out / "index.html"))
    numbers = numbers_of(out)
    assert (numbers["split"], numbers["images"]) == ("val", 6)
    assert [model["name"] for model in numbers["models"]] == ["run", "detr-r50"]
    for model, folder, against in zip(numbers["models"], (run, other), (other, None), strict=True):
        assert model["scores"] == evaluate_model(folder, data, against=against, threshold=0.01, iou=0.3)
        assert (model["threshold"], model["iou"], model["recall"]) == (0.01, 0.3, model["scores"]["recall"])
    assert [len(model["queries"]["teams"]) for model in numbers["models"]] == [3, 0]
    assert numbers["models"][0]["scores"]["against"]["verdict"] in (out / "index.html").read_text("utf-8")
    saved = {path.name for path in (out / "figures").iterdir()}
    assert saved == set(numbers["figures"])
    assert {
        "learning.svg",
        "thresholds.svg",
        "thresholds-by-class.svg",
        "anchors.png",
        "queries.png",
        "queries-against.png",
        "decoder-1-against.svg",
    } < saved
    assert "anchors-against.png" not in saved
    texts = {path.name: list(ElementTree.parse(path).getroot().itertext()) for path in out.glob("*/*.svg")}
    assert set(names) <= {text.strip() for text in texts["classes.svg"]}


@pytest.mark.parametrize("is_kept", [True, False])
def test_trainings_report_has_the_scores_of_all_validation_images_and_no_absolute_path(
    make_model, data, tmp_path, undrawn, monkeypatch, is_kept
):
    run, dataset = as_run(make_model("team-nano"), tmp_path / "runs" / "my run"), read_dataset(data)
    samples, predictor = dataset.splits["val"], Subject.open(run, "cpu").predictor
    found = list(predictor.detect(Image.open(sample.path) for sample in samples)) if is_kept else None
    monkeypatch.chdir(tmp_path)

    page = write_training_report(run, dataset, samples, found, seconds=0)

    text, numbers = page.read_text(encoding="utf-8"), numbers_of(page.parent)
    assert page == run / "report" / "index.html"
    assert numbers["models"][0]["scores"] == evaluate_model(run, data)
    assert (numbers["images"], numbers["models"][0]["queries"]["images"]) == (6, 1 if is_kept else 6)
    assert ("this section alone is of 1 of the 6 images" in text) == is_kept
    assert re.search(r"<dt>Threshold</dt>\s*<dd>0.00<.*Next step.*<main>", text, re.DOTALL)
    assert re.search(r"teamdetr report &#3[49];runs.my run&#3[49]; data --out", text)
    for file in page.parent.rglob("*.*"):
        assert str(tmp_path.parent).encode() not in file.read_bytes()

    write_report(run, data, run / "report", split="train", device="cpu")

    assert "own validation" not in page.read_text(encoding="utf-8")
    assert (numbers_of(page.parent)["split"], numbers_of(page.parent)["images"]) == ("train", 2)


def test_a_model_that_has_diverged_still_gets_its_report(make_model, data, tmp_path):
    subject = Subject.open(make_model("detr-r50", threshold=0.5), "cpu")
    with torch.no_grad():
        subject.predictor.module.decoder.norm.bias.fill_(torch.nan)

    write_report(subject.predictor, data, tmp_path)

    (model,) = numbers_of(tmp_path)["models"]
    assert (model["scores"]["AP"], model["precision"], model["queries"]["all"]["idle"]) == (0, None, 12)


def test_a_model_that_shows_only_detections_gets_the_rest(make_model, data, tmp_path, undrawn):
    inner = Subject.open(make_model("team-nano"), "cpu").predictor

    class Exported:
        info, detect = inner.info, inner.detect

    page = write_report(Exported(), data, tmp_path)

    assert numbers_of(tmp_path)["models"][0]["queries"] is None
    assert "confusion.svg" in numbers_of(tmp_path)["figures"]
    assert "does not show its queries" in page.read_text(encoding="utf-8")


def test_a_second_model_of_other_classes_is_refused(run_cli, make_model, data, tmp_path):
    stranger = make_model("detr-r50", classes=("zebra",))

    status, _, error = run_cli(
        "report", make_model("detr-r50"), data, "--out", tmp_path, "--against", stranger
    )

    assert status == 2
    assert "none of its classes" in error
    assert "zebra" in error


@pytest.mark.parametrize("name", ["index.html", "numbers.json", "figures"])
def test_files_that_are_not_a_reports_are_kept(name, data, tmp_path):
    (tmp_path / name).write_text("mine")

    with pytest.raises(InputError, match=f"{name}: is not part of a report"):
        write_report("a model that is never opened", data, tmp_path)
    with pytest.raises(InputError, match="cannot be written"):
        write_folder(tmp_path / name, "", {}, {})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_an_unwritable_place_is_refused_before_the_model_is_opened(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pathlib.Path.write_bytes", full_disk)
    with pytest.raises(InputError, match=r"cannot be written \(No space"):
        write_report("no model", "no data", tmp_path)


def test_only_the_earlier_reports_own_figures_are_removed(tmp_path):
    (tmp_path / "figures").mkdir()
    earlier = {"format": "teamdetr report", "format_version": 1, "figures": ["old.svg", "../notes.txt"]}
    (tmp_path / "numbers.json").write_text(json.dumps(earlier))
    for name in ("figures/old.svg", "figures/mine.png", "notes.txt"):
        (tmp_path / name).touch()

    write_folder(tmp_path, "page", {"new.svg": b""}, {})

    files = {path.name for path in tmp_path.rglob("*.*")}
    assert files == {"index.html", "numbers.json", "new.svg", "mine.png", "notes.txt"}


def test_the_findings_of_a_known_case(image, undrawn):
    sample, found = one_of_each_error(image)

    html = document_of([sample], [found], CLASSES).html

    assert "finds 1 of 4 objects, with 4 false detections" in html
    assert "The weakest class is “dog”, with AP 16.8 on 2 objects" in html
    assert "--threshold 0.92 raises F1 from 22% to 40%" in html
    assert re.search("<code>teamdetr data audit &#3[49];my data", html)


@pytest.mark.parametrize(
    ("loss", "ap", "words"),
    [
        ([5, 5.1], [0.1, 0.4], "but AP rose"),
        ([5, 4.9], [0, 0], "AP did not rise"),
        ([5, 2], [0.1, 0.4], None),
    ],
)
def test_a_level_loss_is_explained(loss, ap, words):
    history = History(
        epochs=np.array([1, 2]), loss=np.array(loss), ap=np.array(ap), ap50=np.array(ap), anchors=None
    )
    model = analysis_of((sample_of(), found_of()), history=history)

    sentences = [text for text, _ in findings([model]) if "loss" in text]

    assert [words in text for text in sentences] == ([True] if words else [])


HIT, STRAY = ("cat", 0.9, 0, 0, 20, 20), ("cat", 0.8, 50, 50, 90, 90)


@pytest.mark.parametrize(
    ("on_two_cats", "on_nothing", "ap", "command"),
    [
        ([], [], [0, 0], "data check"),
        ([HIT], [STRAY], [0.4, 0.4], "train"),
        ([HIT], [], [0.1, 0.4], "train"),
        ([HIT], [], [0.4, 0.4], "data select"),
        ([HIT, STRAY, STRAY], [], [0.4, 0.4], "data audit"),
        ([HIT, ("cat", 0.9, 30, 0, 50, 20)], [], [0.1, 0.9], "predict"),
    ],
)
def test_the_next_step_suits_what_went_wrong(on_two_cats, on_nothing, ap, command):
    history = History(
        epochs=np.array([1, 2]), loss=np.ones(2), ap=np.array(ap), ap50=np.array(ap), anchors=None
    )
    cats = sample_of(("cat", 0, 0, 20, 20), ("cat", 30, 0, 50, 20))
    model = analysis_of((cats, found_of(*on_two_cats)), (sample_of(), found_of(*on_nothing)), history=history)

    assert next_step(model, Path("data"), Path("run"))[1].startswith(f"teamdetr {command} ")


def test_a_model_with_masks_has_them_scored_and_drawn(image, undrawn):
    sample, found = (
        sample_of(("cat", 0, 0, 40, 40), path=image),
        found_of(("cat", 0.9, 0, 0, 40, 40), ("cat", 0.8, 60, 60, 100, 100)),
    )
    square = Mask.from_polygons([(0, 0, 40, 0, 40, 40, 0, 40)])
    most_of_it = Mask.from_polygons([(0, 0, 40, 0, 40, 29, 0, 29)])  # an IoU of 0.725: five of the ten limits
    corner = Mask.from_polygons([(60, 60, 100, 60, 60, 100)])
    sample = replace(sample, truth=replace(sample.truth, columns={"masks": Masks((square,), 100, 100)}))

    document = document_of([sample], [replace(found, masks=Masks((most_of_it, corner), 100, 100))], ("cat",))

    assert re.search(r"<dt>Mask AP</dt>\s*<dd>50.0<", document.html)
    assert re.search(r"<dt>AP</dt>\s*<dd>100.0<", document.html)
    layers = ElementTree.fromstring(document.figures["worst-1.svg"]).findall("{*}g/{*}svg/{*}image")
    labelled, detected = (Image.open(urlopen(layer.get("href"))).resize((100, 100), 0) for layer in layers)
    points = [(20, 10), (20, 35), (70, 70), (95, 95)]
    assert [labelled.getpixel(point)[3] > 0 for point in points] == [True, True, False, False]
    assert [detected.getpixel(point)[3] > 0 for point in points] == [True, False, True, False]
    assert "Mask AP" not in document_of([sample], [found], ("cat",)).html


def test_a_mask_models_report_has_the_mask_scores_of_eval(make_model, tmp_path, undrawn):
    scenes = SceneConfig(size=(96, 64), scale_range=(0.3, 0.6))
    data = generate_dataset(tmp_path / "data", scenes, train=1, val=3, masks=True)
    model = make_model("team-nano", classes=scenes.classes, overrides=(("masks", True),))
    detector = Detector.load(model, "cpu")

    page = detector.report(data, tmp_path / "out", iou=0.5)

    scores = numbers_of(page.parent)["models"][0]["scores"]
    assert "masks" in scores and scores == detector.evaluate(data, iou=0.5)
    assert b"image/png" in (page.parent / "figures" / "worst-1.svg").read_bytes()


def test_one_class_and_no_mistake(image, undrawn):
    sample = sample_of(("cat", 0, 0, 20, 20), path=image)

    document = document_of([sample], [found_of(("cat", 0.9, 0, 0, 20, 20))], ("cat",))

    assert set(document.figures) == {"precision-recall.svg", "thresholds.svg", "errors.svg", "confusion.svg"}
    assert "finds 1 of 1 object, with 0 false detections" in document.html


def test_a_split_without_objects(image, undrawn):
    document = document_of([sample_of(path=image)], [found_of()], CLASSES)

    assert set(document.figures) == {"errors.svg", "confusion.svg"}


def test_eighty_classes_are_all_listed_and_the_matrix_is_folded(image):
    classes = tuple(f"kind {number}" for number in range(80))
    boxes = [(x, y, x + 9, y + 9) for y in range(0, 80, 10) for x in range(0, 100, 10)]
    found = found_of(*((classes[n + 1 if n < 10 else n], 0.9, *box) for n, box in enumerate(boxes)))

    document = document_of([new_sample(image, (100, 100), boxes, range(80))], [found], classes)

    bars, matrix = (
        set(ElementTree.fromstring(document.figures[name]).itertext())
        for name in ("classes.svg", "confusion.svg")
    )
    assert set(classes) <= bars
    assert len(set(classes) & matrix) == 16
    assert {*classes[:11], "(other classes)"} <= matrix


def test_control_characters_and_undecodable_bytes_leave_valid_files(image):
    classes = ("a\x00b\n", "c\udcffd")
    sample, found = one_of_each_error(image)
    found = replace(found, labels=np.array([classes[CLASSES.index(name)] for name in found.labels]))

    document = document_of([sample], [found], classes)

    texts = {text for data in document.figures.values() for text in ElementTree.fromstring(data).itertext()}
    assert {"a\ufffdb\ufffd", "c\ufffdd"} <= texts
    assert "c\ufffdd".encode() in document.html.encode()
