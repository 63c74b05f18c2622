import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from teamdetr.detection.core.instances import Instances
from teamdetr.detection.training.augment import AugmentConfig, Scene, augment, paper_augment

COLOURS = np.array([(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)])


def scene_of(image, boxes, labels):
    boxes, labels = np.array(boxes, np.float32).reshape(-1, 4), np.array(labels, np.int64)
    return Scene(image, Instances(boxes_xyxy=boxes, labels=labels, width=image.width, height=image.height))


def scene(label, rng):
    """One rectangle on black, whose colour tells its label."""
    width, height = rng.integers(60, 200, 2)
    x, y = (rng.integers(0, side // 2) for side in (width, height))
    box = np.array([x, y, x + rng.integers(20, width // 2), y + rng.integers(20, height // 2)])
    image = Image.new("RGB", (width, height))
    image.paste(tuple(COLOURS[label].tolist()), box.tolist())
    return scene_of(image, box, [label])


@given(seed=st.integers(0, 10**6), mosaic=st.sampled_from([0.0, 1.0]), shrink=st.sampled_from([0.0, 1.0]))
def test_boxes_frame_their_pixels_and_no_visible_object_loses_its_box(seed, mosaic, shrink):
    rng = np.random.default_rng(seed)
    others = (scene(label, rng) for label in (1, 2, 3))
    config = AugmentConfig(mosaic=mosaic, shrink=shrink, flip=0.5, colour=0, min_visible=0)
    view = augment(scene(0, rng), others.__next__, (96, 128), config, rng)

    assert view.image.size == (128, 96)
    boxes = dict(zip(view.objects.labels.tolist(), view.objects.boxes_xyxy, strict=True))
    for label, colour in enumerate(COLOURS):
        rows, columns = (np.abs(np.asarray(view.image) - colour).max(axis=2) < 100).nonzero()
        if len(rows):
            frame = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            np.testing.assert_allclose(boxes[label], frame, atol=1.5)
        elif label in boxes:
            assert (boxes[label][2:] - boxes[label][:2]).min() < 2


def test_an_image_shrinks_in_width_or_height_or_both_to_about_half():
    source = scene(0, np.random.default_rng(0))
    config = AugmentConfig(mirror=0, zoom=1, stretch=1, mosaic=0, colour=0, shrink=1)
    views = [augment(source, None, (200, 200), config, np.random.default_rng(seed)) for seed in range(30)]
    whole = source.resized((200, 200)).objects.box_sizes
    factors = np.concatenate([view.objects.box_sizes / whole for view in views])
    assert {tuple(row) for row in (factors < 0.99).tolist()} == {(True, True), (True, False), (False, True)}
    assert 0.39 < factors.min() < 0.5


def test_with_everything_off_a_view_is_the_resized_image():
    source = scene(0, np.random.default_rng(0))
    config = AugmentConfig(mirror=0, zoom=1, stretch=1, mosaic=0, colour=0)
    view = augment(source, None, (64, 96), config, np.random.default_rng(0))
    assert view.image == source.image.resize((96, 64), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(view.objects.box_shares, source.objects.box_shares, atol=1e-6)


def test_boxes_follow_their_pixels_through_every_path():
    boxes = np.array([[4, 4, 24, 30], [60, 30, 110, 70]], np.float32)
    pixels = np.zeros((80, 120, 3), np.uint8)
    for channel, (x1, y1, x2, y2) in enumerate(boxes.astype(int)):
        pixels[y1:y2, x1:x2, channel] = 255
    short_sides, counts = set(), set()
    for seed in range(80):
        rng = np.random.default_rng(seed)
        seen = paper_augment(scene_of(Image.fromarray(pixels), boxes, [0, 1]), rng, short_side=200)
        image, moved, labels = seen.image, seen.objects.boxes_xyxy, seen.objects.labels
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
        seen = paper_augment(scene_of(Image.new("RGB", (64, 48)), [], []), np.random.default_rng(seed))
        image, boxes = seen.image, seen.objects.boxes_xyxy
        assert min(image.size) in range(480, 801, 32)
        assert (boxes.shape, boxes.dtype) == ((0, 4), np.float32)
