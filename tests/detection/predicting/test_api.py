import io
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from teamdetr import Detections, Detector, InputError
from tests.detection.predicting.stand_ins import detections, noise, painted, rows_of

ROWS = [("blue", 50, 30, 90, 60), ("red", 8, 4, 30, 20)]


def test_paths_images_arrays_and_lists_agree(model, tmp_path):
    detector, image = Detector.load(model), noise()
    image.save(path := tmp_path / "a.png")
    pixels = np.asarray(image)
    reversed_twice = pixels[..., ::-1].copy()[..., ::-1]  # as when OpenCV's BGR is turned into RGB
    sources = [
        path,
        str(path),
        path.read_bytes(),
        bytearray(path.read_bytes()),
        io.BytesIO(path.read_bytes()),
        image,
        pixels,
        pixels / 255,
        reversed_twice,
        np.asarray(image.convert("RGBA")),
    ]
    wanted = detector.predict(path)

    assert isinstance(wanted, Detections) and len(wanted) > 0
    assert [found.to_dict() for found in detector.predict(sources)] == [wanted.to_dict()] * len(sources)
    assert rows_of(detector.predict((noise((33, 90)), image))[1]) == rows_of(wanted)
    assert detector.predict([]) == []


def test_detections_are_the_modules_outputs_in_pixels(model):
    detector, image = Detector.load(model, "cpu"), noise((200, 100))
    seen = np.asarray(image.resize((64, 64), Image.Resampling.BILINEAR)) / 255
    pixels = torch.tensor((seen - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).permute(2, 0, 1).float()
    with torch.no_grad():
        out = detector.module(pixels[None], torch.zeros(1, 64, 64, dtype=torch.bool))
    query, slot = divmod(out.logits.argmax().item(), 3)
    x, y, width, height = out.boxes[0, query].tolist()
    box = np.clip([x - width / 2, y - height / 2, x + width / 2, y + height / 2], 0, 1) * (200, 100, 200, 100)

    found = detector.predict(image)
    assert found.labels[0] == detector.classes[slot]
    assert found.scores[0] == pytest.approx(out.logits.max().sigmoid().item(), abs=1e-4)
    assert found.boxes_xyxy[0] == pytest.approx(box, abs=0.02)
    assert (np.diff(found.scores) <= 0).all()
    assert len(detector.predict(image, found.scores[4])) == 5


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("absent.png", {}, "absent.png: cannot be read"),
        ("clip.mp4", {}, "predict_video"),
        (None, {}, "got NoneType"),
        (np.zeros((3, 40, 40)), {}, "shape"),
        (noise(), {"threshold": "high"}, "from 0 to 1"),
        (b"GIF", {}, "not an image"),
        (noise(), {"iou": 50}, "iou is .* from 0 to 1"),
        (noise(), {"classes": "red, bleu"}, "no class 'bleu'. Did you mean 'blue'"),
        (noise(), {"classes": []}, "names no class"),
        (noise(), {"tile": 64.5}, "whole number"),
    ],
)
def test_what_cannot_be_used_is_named(finder, source, options, cause):
    with pytest.raises(InputError, match=cause):
        finder.predict(source, **options)


def test_a_folder_and_any_iterable_give_a_list_and_bytes_give_one(finder, tmp_path):
    (tmp_path / "empty").mkdir()
    for name, row in zip(("a.png", "b.png"), ROWS, strict=True):
        painted([row]).save(tmp_path / name)
    (tmp_path / "notes.txt").touch()
    paths = sorted(tmp_path.glob("*.png"))
    for source in (tmp_path, str(tmp_path), iter(paths), map(Image.open, paths), dict.fromkeys(paths).keys()):
        assert [rows_of(found) for found in finder.predict(source)] == [[row] for row in ROWS]
    assert [found.source for found in finder.predict(tmp_path)] == paths
    assert np.asarray(finder.predict(paths[0].read_bytes()).draw()).any()
    with pytest.raises(InputError, match="holds no images"):
        finder.predict(tmp_path / "empty")


@pytest.mark.parametrize("classes", ["blue", " blue, green,", ("blue",), {"green", "blue"}])
def test_classes_can_be_chosen(finder, classes):
    found = finder.predict(painted(ROWS), classes=classes)
    assert (rows_of(found), found.class_ids.tolist()) == (ROWS[:1], [2])


def test_doubles_are_suppressed_on_request_or_as_the_model_says(model, tmp_path):
    detector = Detector.load(shutil.copytree(model, tmp_path / "model"))
    every, fewer = detector.predict(noise()), detector.predict(noise(), iou=0.1)
    assert rows_of(fewer) == rows_of(every.suppressed(0.1)) != rows_of(every)

    detector.save_threshold(iou=0.1)
    for changed in (detector, Detector.load(tmp_path / "model")):
        assert (changed.iou, rows_of(changed.predict(noise()))) == (0.1, rows_of(fewer))
        assert rows_of(changed.predict(noise(), iou=1)) == rows_of(every)


def test_a_table_has_a_row_for_each_object_with_its_id(finder):
    pytest.importorskip("pandas")
    pytest.importorskip("supervision")
    found = replace(finder.predict(painted(ROWS)), ids=np.array([7, 3]))
    table = found.to_pandas()
    assert table.drop(columns="score").to_numpy().tolist() == [[*ROWS[1], 7], [*ROWS[0], 3]]
    assert list(found[[]].to_pandas()) == ["label", "score", "x1", "y1", "x2", "y2", "id"]
    assert [one["id"] for one in found.to_dict()["detections"]] == found.to_supervision().tracker_id.tolist()


def test_detections_can_be_selected(finder):
    found = finder.predict(painted(ROWS))
    assert rows_of(found[found.labels == "blue"]) == rows_of(found[-1]) == ROWS[:1]
    assert [one.class_ids.item() for one in found] == [0, 2]
    assert repr(found) == "Detections(1 red, 1 blue in 96 × 64 pixels)"
    assert repr(found[[]]) == "Detections(nothing in 96 × 64 pixels)"


def test_a_notebook_gets_a_picture_of_bounded_size(finder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    painted([("red", 500, 100, 1500, 700)], (2560, 800)).save("a.png")
    found = finder.predict("a.png")
    monkeypatch.chdir(tmp_path.parent)

    shown = Image.open(io.BytesIO(found._repr_jpeg_()))
    assert shown.size == (1280, 400)
    assert shown.getpixel((251, 200)) == pytest.approx((0x00, 0x72, 0xB2), abs=40)
    assert found.draw().size == (2560, 800)


def test_detections_without_an_image_ask_for_it():
    found = detections(ROWS, (96, 64))
    assert found._repr_jpeg_() is None
    with pytest.raises(InputError, match="draw"):
        found.draw()
    assert np.asarray(found.draw(painted([]))).any()


def test_supervision_works_with_our_detections(finder):
    supervision = pytest.importorskip("supervision")
    converted = finder.predict(painted(ROWS)).to_supervision()
    assert converted.xyxy.tolist() == [[8, 4, 30, 20], [50, 30, 90, 60]]
    assert (converted.class_id.tolist(), converted["class_name"].tolist()) == ([0, 2], ["red", "blue"])
    assert converted.confidence == pytest.approx([0.9, 0.9])
    assert finder.predict(painted([])).to_supervision().is_empty()

    zone = supervision.PolygonZone(np.array([(40, 0), (95, 0), (95, 63), (40, 63)]))
    assert zone.trigger(converted).tolist() == [False, True]
    assert supervision.BoxAnnotator().annotate(np.zeros((64, 96, 3), np.uint8), converted)[4, 20].any()


def test_without_supervision_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(InputError, match="pip install supervision"):
        detections(ROWS, (96, 64)).to_supervision()
