import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from torchvision import tv_tensors
from torchvision.transforms import v2

from teamdetr.detection.core.instances import Instances
from teamdetr.detection.training.own_transform import apply_transform
from teamdetr.errors import InputError

COLOURS = [(255, 0, 0), (0, 255, 0)]


@pytest.fixture
def scene():
    boxes = np.array([[2, 4, 14, 20], [40, 10, 60, 30]], np.float32)
    image = Image.new("RGB", (64, 48))
    for box, colour in zip(boxes, COLOURS, strict=True):
        ImageDraw.Draw(image).rectangle((box - [0, 0, 1, 1]).tolist(), colour)
    return image, Instances(boxes_xyxy=boxes, labels=np.arange(2), width=64, height=48)


def with_torchvision(pipeline):
    def transform(image, boxes):
        boxes = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(image.height, image.width))
        image, target = pipeline(image, {"boxes": boxes, "labels": torch.arange(len(boxes))})
        return image, target["boxes"], target["labels"]

    return transform


@pytest.mark.parametrize(
    ("steps", "labels"),
    [
        ([v2.RandomHorizontalFlip(1), v2.Pad(8), v2.PILToTensor()], [0, 1]),
        ([v2.CenterCrop((48, 32)), v2.SanitizeBoundingBoxes()], [1]),
    ],
)
def test_boxes_follow_the_pixels_through_torchvision(scene, steps, labels):
    image, objects = apply_transform(with_torchvision(v2.Compose(steps)), *scene)
    assert image.size == (64, 48) and objects.labels.tolist() == labels
    for box, label in zip(objects.boxes_xyxy, labels, strict=True):
        painted = image.getchannel(int(label)).point(lambda level: 255 * (level > 127)).getbbox()
        np.testing.assert_allclose(box, painted, atol=1)


def test_an_image_alone_leaves_the_objects_as_they_were(scene):
    image, objects = apply_transform(lambda image, boxes: 255 - np.asarray(image), *scene)
    assert image.getpixel((0, 0)) == (255, 255, 255)
    np.testing.assert_array_equal(objects.boxes_xyxy, scene[1].boxes_xyxy)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda image, boxes: image.crop((0, 0, 9, 9)), "must return the moved boxes"),
        (lambda image, boxes: (image, boxes[:1]), "the row that each had"),
        (lambda image, boxes: np.asarray(image) / 255, "Leave out Normalize"),
        (lambda image, boxes: None, "must return a PIL image"),
        (lambda image, boxes: (image, boxes + 3), "masks cannot follow"),
    ],
)
def test_a_result_that_would_teach_wrong_labels_is_refused(scene, transform, message):
    image, objects = scene
    with pytest.raises(InputError, match=message):
        apply_transform(transform, image, objects.with_columns(masks=objects.column("masks")))
