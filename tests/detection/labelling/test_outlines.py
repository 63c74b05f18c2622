"""Masks from boxes: SAM against transformers' own call, and the geometry around it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from torch.nn import functional as F
from torchvision.transforms.functional import normalize, to_tensor

from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.labelling import outlines, pipeline
from teamdetr.detection.labelling.outlines import Outliner, outlined
from tests.detection.labelling.teachers import Watched, paint, save_tiny_sam
from tests.detection.predicting.stand_ins import noise


@pytest.fixture
def sam(tmp_path, monkeypatch):
    monkeypatch.setattr(outlines, "SAM", str(tmp_path / "sam"))
    return save_tiny_sam(tmp_path / "sam")


@pytest.fixture
def windows_seen(sam, monkeypatch):
    """In SAM's place, whatever is not black is the object, on a grid as coarse as SAM's."""
    seen = []

    def logits(self, image, window, boxes):
        seen.append(window)
        grid = np.asarray(image.crop(window).resize((112, 112), Image.Resampling.BOX)).max(axis=2)
        return np.repeat((grid[None] / 255 - 0.5) * 20 - 1, len(boxes), axis=0)

    monkeypatch.setattr(Outliner, "_logits", logits)
    return seen


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


def test_at_sams_own_size_the_mask_is_that_of_transformers(sam):
    image, box = noise((128, 128)), [16, 24, 112, 104]
    pixels = normalize(to_tensor(image), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])[None]
    with torch.no_grad():
        logits = sam(pixels, input_boxes=torch.tensor([[box]]).float(), multimask_output=False).pred_masks
    expected = np.zeros((128, 128), bool)
    expected[24:104, 16:112] = (
        F.interpolate(logits[0], (128, 128), mode="bilinear")[0, 0, 24:104, 16:112] > -1
    )

    assert 0.05 < expected[24:104, 16:112].mean() < 0.95
    assert iou(Outliner("cpu", side=128).outline(image, [box])[0], expected) > 0.95


def test_the_encoder_runs_once_for_an_image_and_masks_stay_in_their_boxes(sam):
    outliner, image, runs = Outliner("cpu", side=64), noise((90, 60)), []
    outliner._model.vision_encoder.register_forward_hook(lambda *_: runs.append(1))
    masks = outliner.outline(image, [[10, 10, 40, 30]] * 39 + [[50, 20, 80, 60]])
    alone = outliner.outline(image, [50, 20, 80, 60])[0]
    assert len(runs) == 1 and iou(masks[39], alone) > 0.99 and alone[20:, 50:80].sum() == alone.sum() > 0
    assert len(outliner.outline(noise(), [])) == 0


def test_a_small_object_in_a_large_image_is_seen_closely_and_nothing_gives_the_box(windows_seen):
    image, boxes = (
        Image.new("L", (3000, 2000)),
        [[1710, 900, 1790, 960], [100, 100, 900, 700], [5, 1500, 405, 1900]],
    )
    for box in boxes[:2]:
        ImageDraw.Draw(image).ellipse(box, 255)
    masks = Outliner("cpu").outline(image.convert("RGB"), boxes)
    truth = np.asarray(image) > 0
    assert iou(masks[0], truth & (np.arange(3000) > 1000)) > 0.9
    assert iou(masks[1], truth & (np.arange(3000) < 1000)) > 0.97
    assert masks.areas[2] == 400 * 400 and len(windows_seen) == 2


def test_outlining_keeps_given_masks_and_resumes(tmp_path, windows_seen):
    truth = paint(tmp_path, range(3))
    samples = [new_sample(tmp_path / f, (96, 64), [r[1:] for r in rows], [0, 1]) for f, rows in truth.items()]
    given = Masks((Mask.from_polygons([[4, 24, 14, 24, 14, 34, 4, 34]]), None), 96, 64)
    samples[0] = replace(samples[0], objects=replace(samples[0].objects, masks=given))
    last = samples[-1].path.rename(tmp_path / "away")
    with pytest.raises(ValueError, match=r"2\.png"), outlined({"train": samples}):
        pass
    last.rename(samples[-1].path)

    with outlined({"train": samples}) as splits:
        areas = [sample.objects.masks.areas.tolist() for sample in splits["train"]]
    assert areas == [[100, 416], [416, 416], [416, 416]] and len(windows_seen) == 3


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_label_writes_the_masks(tmp_path, windows_seen, monkeypatch, format):
    monkeypatch.setattr(pipeline, "open_predictor", lambda *_: Watched())
    paint(tmp_path / "in", range(2))
    data = pipeline.label(tmp_path / "in", tmp_path / "data", model="any", masks=True, format=format)
    for sample in read_dataset(data).splits["train"]:
        assert sample.objects.masks.areas.tolist() == pytest.approx([416, 416], rel=0.1)
