"""Masks from label files to samples, tiles and back. pycocotools draws the right pixels."""

import base64
import io
import json
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from teamdetr.detection.core.masks import Mask
from teamdetr.detection.data.outlines import joined, parse_mask, to_one_polygon, to_polygons
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.summary import describe
from teamdetr.detection.data.synthetic import SceneConfig, draw_scene, generate_dataset
from teamdetr.detection.data.tiles import cut_samples
from teamdetr.imaging.images import load_image
from tests.detection.data.builders import Photo, build, coco_document, contents, put

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
TRIANGLE = [10, 5, 40, 5, 25.5, 30]


def drawn(polygons, width=60, height=40):
    return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(polygons, height, width))).astype(bool)


def rle_of(pixels):
    rle = coco_mask.encode(np.asfortranarray(pixels, np.uint8))
    return rle | {"counts": rle["counts"].decode()}


def coco_with(root, masks, photo=None, indent=None, **fields):
    """One image, with a box around TRIANGLE for each mask."""
    photo = photo or Photo("a.png")
    photo.boxes = [("fig", 10, 5, 40, 30 + number / 100) for number in range(len(masks))]
    photo.save(root)
    document = coco_document([photo])
    for annotation, mask in zip(document["annotations"], masks, strict=True):
        annotation.update(segmentation=mask)
    document["annotations"][-1].update(fields)
    return put(root / "train.json", json.dumps(document, indent=indent))


@pytest.mark.parametrize("indent", [None, 1])
def test_coco_polygons_rle_and_crowds_have_the_pixels_of_pycocotools(tmp_path, indent):
    runs = {"size": [40, 60], "counts": [405, 20, 20, 20, 1935]}
    masks = [[TRIANGLE], [TRIANGLE, [12, 20, 15, 20, 15, 29]], rle_of(drawn([TRIANGLE])), runs]
    coco = COCO(coco_with(tmp_path, masks, indent=indent, iscrowd=1))
    (sample,) = read_dataset(tmp_path).splits["train"]
    wanted = np.stack([coco.annToMask(annotation) for annotation in coco.anns.values()])
    assert (np.asarray(sample.truth.masks) == wanted).all()
    assert (np.asarray(sample.objects.masks) == wanted[:3]).all()


@pytest.mark.parametrize(
    "mask", [[TRIANGLE], TRIANGLE, [[10, 5], [40, 5], [25.5, 30]], rle_of(drawn([TRIANGLE]))]
)
def test_a_mask_without_a_box_gives_the_box(tmp_path, mask):
    (sample,) = read_dataset(coco_with(tmp_path, [mask], bbox=[])).splits["train"]
    assert (sample.objects.masks[0] == drawn([TRIANGLE])).all()
    np.testing.assert_allclose(sample.objects.boxes_xyxy, [[10, 5, 40, 30]], atol=1)


@pytest.mark.parametrize(
    ("mask", "fault"),
    [
        ([[1, 2, 3, 4]], "no sound polygon"),
        ([[1, 2, 3, 4, 5]], "no sound polygon"),
        ({"size": [40, 60], "counts": "o" * 50}, "no sound polygon or RLE"),
        ({"size": [80, 120], "counts": [5, 5]}, "another size"),
        ([[0, 0, 1e12, 0, 5, 5]], "another size"),
        ([[0, 0, 59, 39] * 20_000], "outline is longer"),
        ({"size": [40, 60], "counts": rle_of(drawn([TRIANGLE]))["counts"][:9]}, "no sound polygon or RLE"),
        ([[1, 1, 2, 2, 3, 3]], "without a pixel"),
        ([[45, 5, 58, 5, 50, 30]], "at odds with the box"),
        ([], "only a box"),
    ],
)
def test_a_bad_mask_is_reported_by_the_check_and_never_costs_its_box(tmp_path, mask, fault):
    dataset = read_dataset(coco_with(tmp_path, [[TRIANGLE], mask]))
    objects = dataset.splits["train"][0].objects
    assert (len(objects), dataset.warnings) == (2, ()) and np.asarray(objects.masks).shape == (2, 40, 60)
    report = describe(dataset)
    (warning,) = report["warnings"]
    assert "a.png" in warning and fault in warning and report["splits"]["train"]["masks"] == 1


def test_whoever_uses_an_unreadable_mask_is_told_once(tmp_path, messages):
    (sample,) = read_dataset(coco_with(tmp_path, [[TRIANGLE], [[1, 2, 3]]])).splits["train"]
    assert sample.regions.masks.items[1] is None and sample.truth.masks.items[1] is None
    assert messages.text.count("a.png: dropped a mask") == 1


def runs_in(pixels):
    return np.diff([0, *np.flatnonzero(np.diff(pixels.T.ravel(), prepend=False)), pixels.size]).tolist()


@pytest.mark.parametrize(
    "spelt",
    [
        lambda runs, text: [float(run) for run in runs],
        lambda runs, text: [str(run) for run in runs],
        lambda runs, text: runs[:-1],
        lambda runs, text: " ".join(map(str, runs)),
        lambda runs, text: str(runs),
        lambda runs, text: [text],
        lambda runs, text: f"{text[:20]}\r\n{text[20:]}\n",
        lambda runs, text: str(text.encode()),
        lambda runs, text: base64.encodebytes(text.encode()).decode(),
        lambda runs, text: base64.b64encode(zlib.compress(text.encode())).decode(),
    ],
)
def test_ways_to_write_the_runs_of_an_rle(spelt):
    pixels = drawn([TRIANGLE])
    rle = {"size": [40.0, "60"], "counts": spelt(runs_in(pixels), rle_of(pixels)["counts"])}
    assert parse_mask(rle, 60, 40).rle(60, 40) == rle_of(pixels)


@pytest.mark.parametrize(
    ("fields", "parent", "objects"),
    [({}, "", 1), ({"attributes": {"occluded": False}}, "", 2), ({}, "common-objects", 2)],
)
def test_only_a_real_crowd_is_one(tmp_path, fields, parent, objects):
    file = coco_with(tmp_path, [[TRIANGLE], rle_of(drawn([TRIANGLE]))], iscrowd=1, **fields)
    document = json.loads(file.read_text())
    document["categories"][2]["supercategory"] = parent
    assert len(read_dataset(put(file, json.dumps(document))).splits["train"][0].objects) == objects


def test_masks_that_share_a_box_are_repeats_only_if_they_are_equal(tmp_path):
    other = [10, 30, 40, 30, 25, 5]
    file = coco_with(tmp_path, [[], [TRIANGLE], [other], rle_of(drawn([TRIANGLE]))])
    document = json.loads(file.read_text())
    for annotation in document["annotations"]:
        annotation["bbox"] = [10, 5, 30, 25]
    (sample,) = read_dataset(put(file, json.dumps(document))).splits["train"]
    assert (np.asarray(sample.objects.masks) == [drawn([TRIANGLE]), drawn([other])]).all()


def test_overlapping_parts_are_one_polygon_without_a_hole():
    bars = [[5, 15, 55, 15, 55, 25, 5, 25], [25, 2, 35, 2, 35, 38, 25, 38]]
    assert (drawn([to_one_polygon(Mask.from_polygons(bars), 60, 40).ravel().tolist()]) == drawn(bars)).all()


def test_many_holes_are_joined_by_short_bridges():
    pixels = np.ones((121, 121), bool)
    pixels[1::2, 1::2] = False
    (polygon,) = to_polygons(Mask.from_rle(rle_of(pixels)), 121, 121)
    assert (drawn([polygon.ravel().tolist()], 121, 121) == pixels).all()
    assert np.abs(np.diff(polygon, axis=0)).sum() < 20 * 60**2


@given(
    arrays(bool, (9, 11), elements=st.booleans(), fill=st.nothing()), st.integers(-3, 9), st.integers(-3, 7)
)
def test_any_part_of_an_rle_has_the_pixels_of_the_whole(pixels, x, y):
    part = Mask.from_rle(rle_of(pixels)).render((x, y, x + 5, y + 4), (5, 4))
    assert (part == np.pad(pixels, 5)[y + 5 : y + 9, x + 5 : x + 10]).all()


def test_a_mask_costs_what_is_seen_of_it_and_not_its_image():
    side = 12_000
    small = Mask.from_rle({"size": [side, side], "counts": [side * 50 + 7, 3, side * (side - 50) - 10]})
    large = Mask.from_polygons([[0, 0, 4000, 0, 0, 4000]])
    tracemalloc.start()
    assert small.render((50, 6, 51, 11), (1, 5)).ravel().tolist() == [False, True, True, True, False]
    assert large.render((9, 9, 9.02, 9.02), (40, 40)).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**21


def test_data_without_masks_has_none(tmp_path):
    (sample,) = read_dataset(coco_with(tmp_path, [[], None, [[]]])).splits["train"]
    assert sample.objects.masks is sample.truth.masks is sample.objects.scores is None


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_masks_drawn_on_the_sideways_image_turn_with_it(tmp_path, orientation):
    coco_with(tmp_path, [[TRIANGLE], rle_of(drawn([TRIANGLE]))], Photo("a.png", orientation=orientation))
    with Image.open(tmp_path / "a.png") as original:
        exif = original.getexif()
    Image.fromarray(drawn([TRIANGLE])).save(tmp_path / "a.png", exif=exif)
    (sample,) = read_dataset(tmp_path).splits["train"]
    assert (np.asarray(sample.objects.masks) == np.asarray(load_image(sample.path)).any(axis=2)).all()


def test_yolo_polygons_beside_a_box(tmp_path):
    build(tmp_path, "yolo", {"train": [Photo("a.jpg")]})
    shares = " ".join(map(str, np.divide(TRIANGLE, [60, 40] * 3)))
    put(tmp_path / "labels/train/a.txt", f"0 .5 .5 .2 .2\n1 {shares}\n")
    masks = read_dataset(tmp_path).splits["train"][0].objects.masks
    assert masks.items[0] is None and (masks[1] == drawn([TRIANGLE])).all()


def test_labelme_polygons_groups_circles_and_pictures(tmp_path):
    patch, file = np.eye(4, 6, dtype=bool), io.BytesIO()
    Image.fromarray(patch).save(file, "PNG")
    second = [45, 5, 55, 5, 50, 15]
    shapes = [
        {"label": "a", "points": np.reshape(TRIANGLE, (-1, 2)).tolist(), "group_id": 1},
        {"label": "b", "points": [[30, 20], [30, 30]], "shape_type": "circle"},
        {
            "label": "a",
            "points": np.reshape(second, (-1, 2)).tolist(),
            "group_id": 1,
            "shape_type": "polygon",
        },
        {
            "label": "c",
            "points": [[2, 3], [7, 6]],
            "shape_type": "mask",
            "mask": base64.b64encode(file.getvalue()).decode(),
        },
        {"label": "nose", "points": [[5, 5]], "shape_type": "point"},
        {"label": "stray", "points": [[2, 38]], "shape_type": "point"},
    ]
    Photo("a.jpg").save(tmp_path)
    dataset = read_dataset(put(tmp_path / "a.json", json.dumps({"shapes": shapes, "imagePath": "a.jpg"})))
    assert contents(dataset)["train"]["a.jpg"] == [
        ("a", 10, 5, 55, 30),
        ("b", 20, 10, 40, 30),
        ("c", 2, 3, 8, 7),
    ]
    masks = dataset.splits["train"][0].objects.masks
    assert (masks[0] == drawn([TRIANGLE, second])).all() and (masks[2][3:7, 2:8] == patch).all()
    assert masks.areas[1:].tolist() == pytest.approx([100 * np.pi, 4], rel=0.02)
    assert "1 shape" in dataset.warnings[0]
    assert dataset.samples[0].objects.keypoints[2].tolist() == [[5, 5, 2]]


@given(arrays(bool, (9, 11), elements=st.booleans(), fill=st.nothing()).filter(np.any))
def test_an_outline_gives_back_exactly_its_pixels_with_holes_and_in_one_piece(pixels):
    polygons = to_polygons(Mask.from_rle(rle_of(pixels)), 11, 9)
    for parts in (polygons, [joined(polygons)]):
        assert (drawn([part.ravel().tolist() for part in parts], 11, 9) == pixels).all()


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_generated_masks_are_the_visible_pixels_and_change_nothing_else(tmp_path, format):
    config = SceneConfig(size=(96, 64))
    plain, masked = (
        read_dataset(
            generate_dataset(tmp_path / str(masks), config, train=4, val=0, format=format, masks=masks)
        )
        for masks in (False, True)
    )
    assert contents(masked) == contents(plain) and describe(masked)["splits"]["train"]["masks"] > 8
    for index, (sample, twin) in enumerate(zip(masked.splits["train"], plain.splits["train"], strict=True)):
        owners = draw_scene(config, (0, 0, index)).owners
        assert sample.digest == twin.digest and twin.objects.masks is None
        assert (
            np.asarray(sample.objects.masks) == (owners == np.arange(len(sample.objects))[:, None, None])
        ).all()


def test_tiles_cut_masks_with_their_images(tmp_path):
    coco_with(tmp_path, [[TRIANGLE]])
    Image.fromarray(drawn([TRIANGLE])).save(tmp_path / "a.png")
    crops = cut_samples(read_dataset(tmp_path).splits["train"], 32, folder=tmp_path / ".tiles")
    assert len(crops) > 4
    for crop in (crop for crop in crops if crop.truth.masks):
        white = np.asarray(load_image(crop.path))[..., 0] > 127
        assert (crop.truth.masks[0] != white).sum() <= 0.1 * white.sum()


def test_real_masks_equal_those_of_pycocotools(shared):
    folder = shared / "data" / "coco_val2017_subset"
    coco = COCO(next(folder.rglob("instances_*.json")))
    for sample in read_dataset(folder).splits["val"]:
        wanted = [coco.annToRLE(annotation)["counts"] for annotation in coco.imgToAnns[sample.image_id]]
        found = [rle["counts"].encode() for rle in sample.truth.masks.rles()] if wanted else []
        assert found == [counts.encode() if isinstance(counts, str) else counts for counts in wanted]
