import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from teamdetr.detection.training.augment import AugmentConfig, Scene, augment

COLOURS = np.array([(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)])


def scene(label, rng):
    """One rectangle on black, whose colour tells its label."""
    width, height = rng.integers(60, 200, 2)
    x, y = (rng.integers(0, side // 2) for side in (width, height))
    box = np.array([x, y, x + rng.integers(20, width // 2), y + rng.integers(20, height // 2)])
    image = Image.new("RGB", (width, height))
    image.paste(tuple(COLOURS[label].tolist()), box.tolist())
    return Scene(image, (box / ([width, height] * 2)).astype(np.float32)[None], np.array([label]))


@given(seed=st.integers(0, 10**6), mosaic=st.sampled_from([0.0, 1.0]))
def test_boxes_frame_their_pixels_and_no_visible_object_loses_its_box(seed, mosaic):
    rng = np.random.default_rng(seed)
    others = (scene(label, rng) for label in (1, 2, 3))
    config = AugmentConfig(mosaic=mosaic, flip=0.5, colour=0, min_visible=0)
    view = augment(scene(0, rng), others.__next__, (96, 128), config, rng)

    assert view.image.size == (128, 96)
    boxes = dict(zip(view.labels.tolist(), view.boxes_xyxy * [128, 96, 128, 96], strict=True))
    for label, colour in enumerate(COLOURS):
        rows, columns = (np.abs(np.asarray(view.image) - colour).max(axis=2) < 100).nonzero()
        if len(rows):
            frame = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            np.testing.assert_allclose(boxes[label], frame, atol=1.5)
        elif label in boxes:
            assert (boxes[label][2:] - boxes[label][:2]).min() < 2


def test_with_everything_off_a_view_is_the_resized_image():
    source = scene(0, np.random.default_rng(0))
    config = AugmentConfig(mirror=0, zoom=1, stretch=1, mosaic=0, colour=0)
    view = augment(source, None, (64, 96), config, np.random.default_rng(0))
    assert view.image == source.image.resize((96, 64), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(view.boxes_xyxy, source.boxes_xyxy, atol=1e-6)
