import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from torchvision.ops import roi_align

import teamdetr
from teamdetr.detection.core.boxes import to_xyxy
from teamdetr.detection.core.instances import Instances
from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.data.dataset import sample_of
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.synthetic import generate_dataset
from teamdetr.detection.models.masks import mask_loss
from teamdetr.detection.models.structures import Assignment
from teamdetr.detection.training.augment import AugmentConfig
from teamdetr.detection.training.views import AugmentedImages
from teamdetr.engine.folder import read_history
from tests.detection.quick import NANO, SCENES


@pytest.mark.parametrize("number", range(6))
def test_the_loss_asks_for_the_pixels_that_the_augmented_image_shows(number, tmp_path):
    corners, image = [10, 10, 110, 20, 30, 80], Image.new("RGB", (128, 96))
    ImageDraw.Draw(image).polygon(corners, "white")
    image.save(tmp_path / "triangle.png")
    masks = Masks([Mask.from_polygons([corners])], 128, 96)
    objects = Instances(
        boxes_xyxy=np.float32([[10, 10, 110, 80]]), labels=np.array([0]), width=128, height=96, masks=masks
    )
    info = ModelInfo(
        name="",
        classes=("a",),
        category_ids=(0,),
        preprocessing=Preprocessing(mode="stretch", size=(160, 192)),
        columns=("masks",),
    )
    config = AugmentConfig(flip=0.5, colour=0, min_visible=0.1)
    batch = AugmentedImages([sample_of(tmp_path / "triangle.png", objects)], ["a"], info, config, 0).batch(
        [number]
    )

    boxes = batch.targets[0].boxes
    shown = roi_align(
        (batch.pixels[:, :1] > 0.5).float(), [to_xyxy(boxes) * torch.tensor([192, 160] * 2)], 16, aligned=True
    )
    logits, own = 8 * (shown.transpose(0, 1) - 0.5), torch.arange(len(boxes))
    assignment = Assignment.of(torch.stack([0 * own, own, own])[:, None], batch.targets)
    right, mirrored = (
        mask_loss(x, boxes[None], assignment, batch.targets) / len(boxes)
        for x in (logits, logits.flip(-1, -2))
    )
    assert right < 0.25 and mirrored > 3 * right


@pytest.mark.slow
def test_a_box_model_goes_on_to_learn_masks_that_beat_its_filled_boxes(tmp_path):
    data = generate_dataset(tmp_path / "data", SCENES, train=48, val=8, test=12, masks=True)
    teamdetr.train(data, epochs=5, out=tmp_path / "boxes", set=NANO | {"train.validations": 1})
    settings = {"report": False, "train.validations": 1}
    detector = teamdetr.train(
        data, weights=tmp_path / "boxes", masks=True, epochs=7, out=tmp_path / "masks", set=settings
    )
    logged = read_history(tmp_path / "masks")[-1]["masks"]
    assert detector.evaluate(data)["masks"]["AP"] == pytest.approx(logged["AP"], abs=1e-6)

    outlined, filled = [], []
    for sample in read_dataset(data).splits["test"]:
        best, truth = detector.predict(sample.path, threshold=0)[0], np.asarray(sample.objects.masks)
        box = Masks([Mask.from_array(np.ones((8, 8)), best.boxes_xyxy[0])], best.width, best.height)
        for ious, pixels in (outlined, best.masks[0]), (filled, box[0]):
            ious.append(((truth & pixels).sum((1, 2)) / (truth | pixels).sum((1, 2))).max())
    assert np.mean(outlined) > np.mean(filled) + 0.05
