import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as oracle

from teamdetr.detection.core.instances import Instances, concatenate
from teamdetr.detection.core.masks import Mask, Masks

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
PIXELS = arrays(np.bool_, (7, 9))
TRIANGLE = [2.3, 1.2, 30.7, 4.1, 11.5, 18.9]


def encode(pixels):
    rle = oracle.encode(np.asfortranarray(pixels, np.uint8))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def one_object(mask, width=9, height=7):
    return Instances(
        boxes_xyxy=np.array([[1, 2, 5, 6]], np.float32),
        labels=np.array([3]),
        width=width,
        height=height,
        masks=Masks((mask,), width, height),
    )


@given(PIXELS, st.booleans())
def test_masks_move_as_their_pixels_do(pixels, as_rle):
    objects = one_object(Mask.from_rle(encode(pixels)) if as_rle else Mask.from_array(pixels))
    for changed, wanted in [
        (objects, pixels),
        (objects.flipped(horizontally=True), pixels[:, ::-1]),
        (objects.flipped(vertically=True).cropped((2, 1, 8, 5)), pixels[::-1][1:5, 2:8]),
        (objects.cropped((2, 1, 8, 5)).moved((8, 6), offset=1), np.pad(pixels[1:5, 2:8], 1)),
    ]:
        assert np.array_equal(np.asarray(changed.masks), wanted[None])
        assert changed.masks.rles() == [encode(wanted)]
        assert changed.masks.areas.tolist() == [wanted.sum()]


def test_boxes_move_with_the_image():
    objects = one_object(None)
    assert objects.flipped(horizontally=True).boxes_xyxy.tolist() == [[4, 2, 8, 6]]
    assert objects.resized((18, 21)).boxes_xyxy.tolist() == [[2, 6, 10, 18]]
    assert objects.cropped((2, 1, 8, 5)).boxes_xyxy.tolist() == [[0, 1, 3, 4]]


def test_polygons_have_the_pixels_of_pycocotools():
    wanted = oracle.decode(oracle.frPyObjects([TRIANGLE], 20, 32))[..., 0]
    masks = one_object(Mask.from_polygons([TRIANGLE]), 32, 20).masks
    assert masks.rles() == [encode(wanted)]
    assert np.array_equal(masks[0], wanted)


def test_a_grid_of_probabilities_is_stretched_over_its_box():
    masks = one_object(Mask.from_array(np.array([[0.9, 0.1]]), (1, 2, 7, 5))).masks
    wanted = np.zeros((7, 9), bool)
    wanted[2:5, 1:4] = True
    assert np.array_equal(masks[0], wanted)


def test_columns_are_joined_and_selected_together():
    full = Mask.from_array(np.ones((7, 9), bool))
    joined = concatenate([one_object(None), one_object(full).flipped(horizontally=True)])
    assert joined.masks.areas.tolist() == [0, 63]
    assert (joined[1].boxes_xyxy.tolist(), joined[1].masks.areas.tolist()) == ([[4, 2, 8, 6]], [63])
