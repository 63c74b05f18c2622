"""Masks from boxes and clicks: SAM against transformers' own call, and the geometry around it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageDraw
from torch.nn import functional as F
from torchvision.transforms.functional import normalize, to_tensor

from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.labelling import outlines, pipeline
from teamdetr.detection.labelling.outlines import Embedding, Outliner, outlined
from tests.detection.labelling.teachers import Watched, paint
from tests.detection.predicting.stand_ins import noise, stand_in


@pytest.fixture
def sam(tmp_path, monkeypatch):
    """A tiny SAM 2 with random weights, for images of 128 pixels."""
    widths = [8, 16, 32, 64]
    backbone = {"model_type": "sam2_hiera_det_model", "hidden_size": 8, "embed_dim_per_stage": widths}
    backbone |= {
        "blocks_per_stage": [1, 1, 1, 1],
        "global_attention_blocks": [],
        "window_size_per_stage": [8, 4, 4, 4],
    }
    vision = {"backbone_config": backbone, "backbone_channel_list": widths[::-1], "fpn_hidden_size": 32}
    config = transformers.Sam2Config(
        vision_config=vision | {"backbone_feature_sizes": [[32, 32], [16, 16], [8, 8]]},
        prompt_encoder_config={"hidden_size": 32, "image_size": 128},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 16, "num_attention_heads": 2},
    )
    torch.manual_seed(0)
    model = transformers.Sam2Model(config).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    model.save_pretrained(tmp_path / "sam")
    monkeypatch.setattr(outlines, "SAM", str(tmp_path / "sam"))
    return model


@pytest.fixture
def windows_seen(sam, monkeypatch):
    """In SAM's place, whatever is not black is the object, on a grid as coarse as SAM's."""
    seen = []

    def embed(self, image, window=None):
        seen.append(window := window or (0, 0, *image.size))
        grid = np.asarray(image.crop(window).resize((168, 168), Image.Resampling.BOX)).max(axis=2)
        return Embedding(window=window, size=image.size, features=[torch.tensor((grid / 255 - 0.5) * 20 - 1)])

    monkeypatch.setattr(Outliner, "embed", embed)
    monkeypatch.setattr(Outliner, "_logits", lambda self, embedding, *prompts: embedding.features)
    return seen


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


def test_at_sams_own_size_the_answers_are_those_of_transformers(sam):
    image, box = noise((128, 128)), (16, 24, 112, 104)
    pixels = normalize(to_tensor(image), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])[None]
    with torch.no_grad():
        prompts = {"input_boxes": torch.tensor([[box]]).float(), "multimask_output": False}
        logits = sam(pixels, **prompts).pred_masks[0]
        click = {"input_points": torch.tensor([[[[40.0, 50.0]]]]), "input_labels": torch.tensor([[[0]]])}
        refined = sam(pixels, input_masks=logits, **prompts, **click).pred_masks[0, 0, 0]
    expected = np.zeros((128, 128), bool)
    enlarged = F.interpolate(logits, (128, 128), mode="bilinear")[0, 0]
    expected[24:104, 16:112] = enlarged[24:104, 16:112] > -1

    outliner = Outliner("cpu", side=128)
    assert 0.05 < expected[24:104, 16:112].mean() < 0.95
    assert iou(outliner.outline(image, [box])[0], expected) > 0.99
    with torch.inference_mode():
        ours = outliner._logits(outliner.embed(image), ((40, 50, False),), box, 0)[0]
    torch.testing.assert_close(ours, refined, atol=1e-2, rtol=1e-3)


def test_the_encoder_runs_once_for_an_image_and_masks_stay_in_their_boxes(sam):
    outliner, image, runs = Outliner("cpu", side=64), noise((90, 60)), []
    outliner._model.vision_encoder.register_forward_hook(lambda *_: runs.append(1))
    _, second = outliner.outline(image, [[10, 10, 40, 30], [50, 20, 80, 60]])
    assert len(runs) == 1 and second[20:, 50:80].sum() == second.sum() > 0
    assert len(outliner.outline(noise(), [])) == 0


def test_a_speck_does_not_stretch_a_clicked_objects_box_unless_it_is_clicked_too(windows_seen):
    image = Image.new("RGB", (672, 336))
    image.paste("white", (100, 100, 300, 200))
    image.paste("white", (500, 20, 520, 40))
    outliner = Outliner("cpu")
    embedding = outliner.embed(image, (0, 0, 672, 336))
    clicks = [(200, 150, True), (510, 30, True)]
    assert outliner.segment(embedding, clicks[:1]).bounds == pytest.approx((100, 100, 300, 200), abs=2)
    assert outliner.segment(embedding, clicks).bounds == pytest.approx((100, 20, 520, 200), abs=2)
    assert outliner.segment(outliner.embed(image, (0, 0, 90, 90)), [(9, 9, True)]) is None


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
    stand_in(monkeypatch, Watched())
    paint(tmp_path / "in", range(2))
    data = pipeline.label(tmp_path / "in", tmp_path / "data", model="any", masks=True, format=format)
    for sample in read_dataset(data).splits["train"]:
        assert sample.objects.masks.areas.tolist() == pytest.approx([416, 416], rel=0.1)
