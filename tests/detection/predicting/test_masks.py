"""Masks from a predictor to the user: arrays, JSON, pictures, tiles and scores."""

import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pycocotools import mask as oracle_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from teamdetr import Detections, Detector, InputError
from teamdetr.detection.core.model_info import Preprocessing
from teamdetr.detection.inference.detections import from_slots
from tests.detection.predicting.stand_ins import COLOURS, ColourFinder
from tests.detection.tiny import info_for

KEYS = ("AP", "AP50", "AP75", "APs", "APm", "APl")
ROWS = [("red", 8, 4, 130, 90), ("blue", 150, 30, 190, 60), ("red", 20, 100, 44, 118)]


def ovals(rows, size=(200, 130)):
    image = Image.new("RGB", size)
    for name, x1, y1, x2, y2 in rows:
        ImageDraw.Draw(image).ellipse((x1, y1, x2 - 1, y2 - 1), COLOURS[name])
    return image


def pixels_of(row, size=(200, 130)):
    return np.asarray(ovals([row], size)).any(axis=2)


@pytest.fixture
def outliner():
    return Detector(ColourFinder(masks=True))


def test_masks_reach_arrays_json_and_tables(outliner):
    found, wanted = outliner.predict(ovals(ROWS)), [pixels_of(ROWS[row]) for row in (0, 2, 1)]
    np.testing.assert_array_equal(found.masks, wanted)
    np.testing.assert_array_equal(found[found.labels == "blue"].masks[0], wanted[2])
    records = json.loads(json.dumps(found.to_dict()))["detections"]
    np.testing.assert_array_equal([oracle_mask.decode(record["mask"]) for record in records], wanted)
    areas = [pixels.sum() for pixels in wanted]
    assert [record["area"] for record in records] == found.to_pandas()["area"].tolist() == areas
    np.testing.assert_array_equal(found.to_supervision().mask, wanted)
    assert outliner.predict(ovals([])).to_supervision().is_empty()


def test_detections_come_back_from_json_and_from_supervision(outliner):
    found = replace(outliner.predict(ovals(ROWS)), ids=np.arange(len(ROWS)))
    record = found.to_dict()
    assert Detections.from_dict(record).to_dict() == record
    theirs = found.to_supervision()
    assert Detections.from_supervision(theirs).to_dict() == record

    theirs.data, theirs.mask, theirs.confidence = {}, None, None
    ours = Detections.from_supervision(theirs, ovals(ROWS), classes=found.classes)
    assert (ours.labels.tolist(), ours.width) == (found.labels.tolist(), found.width)
    assert len(Detections.from_supervision(theirs.empty(), size=(9, 9))) == 0
    for wrong, message in (({}, "size"), ({"size": (9, 9), "classes": ["red"]}, "has no name")):
        with pytest.raises(InputError, match=message):
            Detections.from_supervision(theirs, **wrong)


def test_a_picture_is_tinted_inside_the_mask_only(outliner):
    found = outliner.predict(ovals(ROWS))
    picture = np.asarray(found.draw(Image.new("RGB", (800, 520), "white")), int)
    assert picture[190, 280, 2] > picture[190, 280, 0] + 50  # the first class is drawn in blue
    assert picture[340, 60].tolist() == [255, 255, 255]  # a corner of the same box


def test_a_grid_spans_its_box_even_where_the_border_cuts_that():
    info = replace(info_for("cat", None), preprocessing=Preprocessing(mode="stretch", size=(8, 8)))
    grids = np.zeros((2, 4, 4), np.float32)
    grids[:, :, 3] = 1
    shares = np.array([[0, 0, 1, 1], [-0.4, 0.2, 0.4, 0.8]], np.float32)
    found = from_slots(info, (100, 50), shares, np.float32([0.9, 0.8]), np.array([1, 0]), {"masks": grids})
    wanted = np.zeros((1, 50, 100), bool)
    wanted[:, 10:40, 20:40] = True
    np.testing.assert_allclose(found.boxes_xyxy, [[0, 10, 40, 40]], atol=1e-4)
    np.testing.assert_array_equal(found.masks, wanted)


def test_tiles_join_the_pieces_of_a_mask():
    rows, size = (
        [("red", 10, 20, 480, 32), ("blue", 90, 190, 110, 212), ("green", 150, 90, 400, 330)],
        (500, 380),
    )
    found = Detector(ColourFinder(acuity=0.05, masks=True)).predict(ovals(rows, size), tile=100)
    assert sorted(found.labels) == ["blue", "green", "red"]
    for row in rows:
        ours, wanted = found[found.labels == row[0]].masks[0], pixels_of(row, size)
        assert (ours & wanted).sum() / (ours | wanted).sum() > 0.97


def test_many_objects_in_a_large_image_take_little_memory():
    rng, info = np.random.default_rng(0), info_for("cat")
    corners = rng.uniform(0, 0.9, (300, 2)).astype(np.float32)
    grids = np.broadcast_to(np.hypot(*np.mgrid[-14:14, -14:14]) < 12, (300, 28, 28))
    shares, scores = np.hstack([corners, corners + 0.04]), np.ones(300, np.float32)
    tracemalloc.start()
    found = from_slots(info, (4000, 4000), shares, scores, np.zeros(300, int), {"masks": grids})
    areas = [record["area"] for record in found.to_dict()["detections"]]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20e6
    assert areas == pytest.approx([grids[0].mean() * 160**2] * 300, rel=0.05)
    converted = found[:20].to_supervision()
    assert not isinstance(converted.mask, np.ndarray) and converted.area.tolist() == areas[:20]


def write_masks(folder, orientation):
    """Polygons, RLE and crowds that miss the ovals by a little; perhaps in files that are stored sideways."""
    rng, images, annotations = np.random.default_rng(0), [], []
    for number in range(1, 7):
        shift = rng.integers(0, 8)
        rows = [(name, x1 + shift, y1, x2, y2 + shift) for name, x1, y1, x2, y2 in ROWS]
        exif = Image.Exif()
        exif[0x0112] = orientation
        ovals(rows[: number - 1]).save(folder / f"{number}.png", exif=exif)
        images.append({"id": 7 * number, "file_name": f"{number}.png", "width": 200, "height": 130})
        for name, *box in rows[number % 2 :]:
            x1, y1, x2, y2 = (box + rng.normal(0, 2, 4)).clip(0, (200, 130) * 2).tolist()
            turns = np.linspace(0, 2 * np.pi, 9, endpoint=False)
            points = [x1 + (x2 - x1) * (1 + np.cos(turns)) / 2, y1 + (y2 - y1) * (1 + np.sin(turns)) / 2]
            outline = [np.transpose(points).ravel().tolist()]
            rle = oracle_mask.merge(oracle_mask.frPyObjects(outline, 130, 200))
            kind = len(annotations) % 4
            annotations.append(
                {"id": len(annotations) + 1, "image_id": 7 * number, "category_id": len(name)}
                | {
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": int(oracle_mask.area(rle)),
                    "iscrowd": int(kind == 3),
                }
                | {"segmentation": outline if kind < 2 else rle | {"counts": rle["counts"].decode()}}
            )
    categories = [{"id": len(name), "name": name} for name in COLOURS]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (folder / "labels.json").write_text(json.dumps(document))
    return folder / "labels.json"


@pytest.mark.parametrize("orientation", [1, 6, 8])
def test_mask_ap_is_that_of_pycocotools_on_the_saved_predictions(outliner, tmp_path, orientation):
    labels, saved = write_masks(tmp_path, orientation), tmp_path / "results.json"
    scores = outliner.evaluate(labels, save_predictions=saved, csv=tmp_path / "scores.csv")

    truth = COCO(str(labels))
    oracle = COCOeval(truth, truth.loadRes(str(saved)), "segm")
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    ours = [-1 if scores["masks"][key] is None else scores["masks"][key] for key in KEYS]
    assert ours == pytest.approx(oracle.stats[:6], abs=1e-6)
    assert 0.05 < ours[0] < 0.9 and ours[0] != scores["AP"]
    assert (tmp_path / "scores.csv").read_text().startswith("class,objects,AP,mask_AP,")


def test_an_object_with_only_a_box_is_ignored_and_no_masks_at_all_is_said(outliner, tmp_path, messages):
    labels = write_masks(tmp_path, 1)
    document = json.loads(labels.read_text())
    for annotation in document["annotations"]:
        if annotation["category_id"] == len("blue"):
            del annotation["segmentation"]
    labels.write_text(json.dumps(document))
    scores = outliner.evaluate(labels)
    assert scores["masks"]["per_class"]["blue"] is None and scores["per_class"]["blue"] > 0

    labels.write_text(json.dumps(document).replace("segmentation", "other"))
    assert "masks" not in outliner.evaluate(labels)
    assert "no ground-truth masks" in messages.text
