import numpy as np
from PIL import Image

from teamdetr.detection.training.paper_augment import augment


def test_boxes_follow_their_pixels_through_every_path():
    boxes = np.array([[4, 4, 24, 30], [60, 30, 110, 70]], np.float32)
    pixels = np.zeros((80, 120, 3), np.uint8)
    for channel, (x1, y1, x2, y2) in enumerate(boxes.astype(int)):
        pixels[y1:y2, x1:x2, channel] = 255
    short_sides, counts = set(), set()
    for seed in range(80):
        rng = np.random.default_rng(seed)
        image, moved, labels = augment(Image.fromarray(pixels), boxes, np.arange(2), rng, short_side=200)
        short_sides.add(min(image.size))
        counts.add(len(labels))
        for box, label in zip(moved, labels, strict=True):
            if min(box[2:] - box[:2]) > 3:
                painted = image.getchannel(int(label)).point(lambda value: value > 127).getbbox()
                np.testing.assert_allclose(box, painted, atol=2)
    assert short_sides == set(range(120, 201, 8))
    assert counts == {1, 2}  # some crops lose an object


def test_an_image_with_no_objects_gets_one_of_the_papers_sizes():
    for seed in range(4):
        empty = np.zeros((0, 4), np.float32), np.zeros(0, np.int64)
        image, boxes, _ = augment(Image.new("RGB", (64, 48)), *empty, np.random.default_rng(seed))
        assert min(image.size) in range(480, 801, 32)
        assert (boxes.shape, boxes.dtype) == ((0, 4), np.float32)
