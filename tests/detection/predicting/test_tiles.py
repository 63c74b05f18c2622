import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from teamdetr import Detector
from teamdetr.detection.core.windows import always_whole_below, windows
from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.data.tiles import cut_samples
from teamdetr.detection.data.writers import write_dataset
from teamdetr.detection.inference.merging import merge
from teamdetr.imaging.images import load_image
from tests.detection.predicting.stand_ins import (
    COLOURS,
    ColourFinder,
    detections,
    json_lines,
    noise,
    painted,
    rows_of,
    save_tiny_model,
    stand_in,
)

SIZE, TILE = (500, 380), 100


def scattered(seed, sides=(5, 300)):
    """Rectangles of all sizes and shapes that do not touch."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(40):
        extent = np.exp(rng.uniform(*np.log(sides), 2)).astype(int)
        x1, y1 = rng.integers(0, SIZE - extent, endpoint=True).tolist()
        x2, y2 = (extent + np.array([x1, y1])).tolist()
        if all(x1 > c + 1 or x2 < a - 1 or y1 > d + 1 or y2 < b - 1 for _, a, b, c, d in rows):
            rows.append((str(rng.choice(list(COLOURS))), x1, y1, x2, y2))
    return sorted(rows)


def sample_of(rows, path):
    painted(rows, SIZE).save(path)
    return new_sample(path, SIZE, [row[1:] for row in rows], [list(COLOURS).index(row[0]) for row in rows])


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(32, 700), st.data())
def test_every_small_enough_box_lies_whole_in_a_window(width, height, tile, data):
    every = windows((width, height), tile)
    assert every[-1].box == (0, 0, width, height)
    assert all(max(x2 - x1, y2 - y1) <= tile for (x1, y1, x2, y2), level in every if level == 0)
    for level in range(1, every[-1].level + 1):
        side = int(always_whole_below(level, tile))
        x, y = (data.draw(st.integers(0, max(0, length - side))) for length in (width, height))
        right, bottom = min(x + side, width), min(y + side, height)
        lower = [window.box for window in every if window.level < level]
        assert any(a <= x and b <= y and right <= c and bottom <= d for a, b, c, d in lower)


@pytest.mark.parametrize("seed", range(12))
def test_every_object_is_found_once_and_whole(seed):
    rows = scattered(seed)
    assert rows_of(Detector(ColourFinder(acuity=0.03)).predict(painted(rows, SIZE), tile=TILE)) == rows


def test_tiles_find_specks_threads_and_objects_larger_than_a_tile():
    rows = [("blue", 10, 360, 490, 364), ("green", 30, 20, 400, 330), ("red", 97, 97, 103, 103)]
    image, detector = painted(rows[:2], SIZE), Detector(ColourFinder(acuity=0.03))
    image.paste(COLOURS["red"], rows[2][1:])
    assert rows_of(detector.predict(image)) == rows[1:2]
    assert rows_of(detector.predict(image, tile=TILE)) == rows


def merged(left, right, whole=()):
    """Of an image 175 wide, with tiles over 0 to 100 and 75 to 175. Rows are (name, x1, x2, score)."""
    every, found = windows((175, 100), 100), []
    for (box, _), rows in zip(every, (left, right, whole), strict=True):
        local = [(name, x1 - box[0], 30, x2 - box[0], 50) for name, x1, x2, _ in rows]
        found.append(detections(local, (box[2] - box[0], 100), [row[3] for row in rows]))
    records = merge(every, found, 100).to_dict()["detections"]
    return [(one["label"], one["box"][0], one["box"][2], round(one["score"], 3)) for one in records]


def test_objects_that_overlap_in_one_tile_stay_apart():
    pair = [("cat", 78, 94, 0.9), ("cat", 80, 96, 0.8), ("dog", 78, 94, 0.7)]
    assert merged(pair, pair) == pair


def test_the_best_view_decides_whether_an_object_has_a_twin():
    best, others = [("cat", 78, 94, 0.9)], [("cat", 78, 94, 0.8), ("cat", 80, 96, 0.7)]
    assert merged(best, others) == best
    assert merged([*best, ("cat", 80, 96, 0.2)], others) == [*best, ("cat", 80, 96, 0.2)]


def test_a_whole_view_gives_the_box_and_the_best_view_the_score():
    assert merged([("cat", 50, 92, 0.7)], [("cat", 75, 93, 0.9)]) == [("cat", 50, 92, 0.7)]  # a sliver
    assert merged([("cat", 50, 98, 0.7)], [("cat", 75, 99, 0.9)]) == [("cat", 50, 98, 0.9)]


def test_a_faint_whole_view_does_not_shape_the_box():
    found = merged([("cat", 50, 100, 0.9)], [("cat", 75, 130, 0.8)], [("cat", 60, 120, 0.1)])
    assert found == [("cat", 50, 130, 0.9)]


def test_a_sliver_of_another_class_is_dropped_and_a_lone_piece_is_doubted():
    assert merged([("dog", 90, 100, 0.9)], [("cat", 90, 130, 0.8)]) == [("cat", 90, 130, 0.8)]
    assert merged([("cat", 40, 100, 0.8)], []) == [("cat", 40, 100, 0.4)]
    assert merged([], []) == []


def test_a_leftover_piece_of_a_whole_object_is_dropped():
    whole = [("cat", 10, 160, 0.8)]
    assert merged([("cat", 62, 100, 0.9)], [], whole) == whole


def test_a_piece_of_an_object_does_not_stay_under_a_second_class():
    whole = [("cat", 40, 130, 0.9)]
    assert merged([("dog", 40, 100, 0.8), ("cat", 40, 100, 0.7)], [], whole) == whole


def test_an_image_that_fits_a_tile_is_seen_as_ever(model):
    detector = Detector.load(model)
    assert detector.predict(noise(), tile=80).to_dict() == detector.predict(noise()).to_dict()


def test_a_model_trained_on_tiles_predicts_on_tiles(run_cli, model, tmp_path):
    tiled = save_tiny_model(tmp_path / "model", ("cat", "dog", "bird"), tile=64)
    noise((100, 60)).save(path := tmp_path / "a.png")

    def found(*arguments):
        return json_lines(run_cli("predict", *arguments, path, "--json")[1])

    assert Detector.load(tiled).tile == 64
    assert found(tiled) == found(model, "--tile", 64) != found(model) == found(tiled, "--tile", 0)


def test_eval_scores_whole_images_through_tiles(run_cli, monkeypatch, tmp_path):
    stand_in(monkeypatch, ColourFinder(acuity=0.03))
    sample = sample_of(scattered(0, sides=(5, 14)), tmp_path / "a.png")
    data = write_dataset(tmp_path / "data", {"val": [sample]}, list(COLOURS))
    scores = [json.loads(run_cli("eval", "any", data, "--json", "--tile", t)[1])["AP"] for t in (0, TILE)]
    assert scores == pytest.approx([0, 1])


def test_the_boxes_of_crops_frame_their_pixels(tmp_path):
    crops = cut_samples([sample_of(scattered(1), tmp_path / "a.png")], TILE, folder=tmp_path / "tiles")
    assert len({crop.image_id for crop in crops}) == len(crops) > 20
    assert any(crop.truth.is_crowd.any() for crop in crops)  # slivers
    for crop in crops:
        image = load_image(crop.path)
        assert image.size == (crop.width, crop.height) and max(image.size) <= TILE
        (seen,) = ColourFinder().detect([image])
        for box, label in zip(crop.objects.boxes_xyxy, crop.objects.labels, strict=True):
            if (box[2:] - box[:2]).min() >= 5:
                alike = seen.boxes_xyxy[seen.labels == list(COLOURS)[label]]
                assert abs(alike - box).max(axis=1).min() <= 1.01


def test_crops_hold_a_large_object_whole_and_a_bounded_share_of_background(tmp_path):
    sample = sample_of([("red", 20, 20, 220, 120)], tmp_path / "a.png")
    crops = cut_samples([sample], TILE, folder=tmp_path)
    assert crops[-1].objects.boxes_xyxy.tolist() == [[4, 4, 44, 24]]
    assert 0.1 < np.mean([len(crop.objects) == 0 for crop in crops]) < 0.3
    assert len(cut_samples([sample], TILE, empty_share=1, folder=tmp_path)) > 35


def test_crops_are_written_once_and_small_images_not_at_all(tmp_path, monkeypatch):
    sample = sample_of(scattered(2), tmp_path / "a.png")
    first = cut_samples([sample], TILE, folder=tmp_path)
    monkeypatch.delattr(Image.Image, "save")
    assert [crop.path for crop in cut_samples([sample], TILE, folder=tmp_path)] == [c.path for c in first]
    assert [crop.path for crop in cut_samples([sample], 500, folder=tmp_path)] == [sample.path]
