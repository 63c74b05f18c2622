from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from teamdetr.detection.data import synthetic
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.shapes import CLASSES
from teamdetr.detection.data.summary import describe
from teamdetr.detection.data.synthetic import SceneConfig, draw_scene, generate_dataset

SMALL = SceneConfig(size=(96, 64), largest_size=(128, 128), classes=CLASSES)


@pytest.mark.parametrize("seed", range(6))
def test_boxes_frame_the_painted_pixels_and_no_object_is_hidden(seed, monkeypatch):
    areas = []
    monkeypatch.setattr(synthetic, "paint_backdrop", lambda w, h, _: synthetic.Image.new("RGB", (w, h)))
    monkeypatch.setattr(
        synthetic,
        "_cast_shadow",
        lambda _, sprite, __: areas.append(np.count_nonzero(sprite.getchannel("A"))),
    )
    scene = draw_scene(replace(SMALL, objects=(14, 14)), seed)

    assert (np.asarray(scene.image).any(axis=2) == (scene.owners >= 0)).all()
    frames = [[x.start, y.start, x.stop, y.stop] for y, x in ndimage.find_objects(scene.owners + 1)]
    assert scene.boxes_xyxy.tolist() == frames
    visible = np.bincount(scene.owners[scene.owners >= 0]) / areas
    assert 0.65 <= visible.min() < 1  # objects do overlap


def test_a_dataset_has_the_asked_counts_sizes_and_mix_of_scales(tmp_path):
    dataset = read_dataset(generate_dataset(tmp_path, SMALL, train=70, val=3, test=2))
    assert {name: len(split) for name, split in dataset.splits.items()} == {"train": 70, "val": 3, "test": 2}
    assert (dataset.classes, dataset.warnings) == (CLASSES, ())
    assert all(96 <= s.width <= 128 and 64 <= s.height <= 128 for s in dataset.splits["train"])
    train = describe(dataset)["splits"]["train"]
    shares = np.array(list(train["per_scale"].values())) / train["objects"]
    assert shares == pytest.approx([0.65, 0.20, 0.15], abs=0.06)


def test_the_seed_decides_the_scene():
    first, again, other = (draw_scene(SMALL, seed).image.tobytes() for seed in (1, 1, 2))
    assert first == again != other


def test_a_large_scene_of_small_objects():
    scene = draw_scene(SceneConfig(size=(1200, 800), objects=(120, 120), scale_range=(0.01, 0.03)), 0)
    sides = scene.boxes_xyxy[:, 2:] - scene.boxes_xyxy[:, :2]
    assert len(sides) == 120 and sides.min() >= 5 and sides.max() <= 42


@pytest.mark.parametrize(
    "fields",
    [
        {"size": (8, 64)},
        {"objects": (3, 2)},
        {"classes": ("cat",)},
        {"scale_mix": (0, 0, 0)},
        {"scale_range": (0, 1)},
    ],
)
def test_impossible_settings_are_refused(fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        SceneConfig(**fields)
