"""``teamdetr data select``."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageDraw, ImageOps

import teamdetr
from teamdetr.detection.data.image_checks import check_image
from teamdetr.detection.labelling.selection import choose
from teamdetr.detection.labelling.selection_order import ORDER_FILE, read_order
from tests.detection.data.pictures import BOX, picture
from tests.detection.predicting.stand_ins import ColourFinder, assert_refused, save_tiny_model, stand_in


def scene(seed, has_object=True):
    image = picture(seed).point(lambda level: level // 2)
    if has_object:
        ImageDraw.Draw(image).rectangle((10 + 15 * seed, 40, 30 + 15 * seed, 60), "red")
    return image


@pytest.fixture
def card(tmp_path):
    """Six scenes with an object, three of them many times, among empty ones."""
    images = {f"day/scene{seed}-0.png": scene(seed) for seed in range(6)}
    for seed in range(3):
        images[f"scene{seed}-mirrored.png"] = ImageOps.mirror(scene(seed))
        images |= {f"scene{seed}-{cut}.png": scene(seed).crop((cut, cut, 160, 120)) for cut in range(1, 6)}
    images |= {f"empty-{seed}.png": scene(seed, False) for seed in range(10, 30)}
    (tmp_path / "card" / "day").mkdir(parents=True)
    for name, image in images.items():
        image.save(tmp_path / "card" / name)
    (tmp_path / "card" / "broken.jpg").write_text("no image")
    return tmp_path / "card"


def scenes_of(files):
    return sorted(Path(file).name.split("-")[0] for file in files)


def test_each_scene_with_an_object_is_chosen_once_unless_it_is_known(card, tmp_path, run_cli, monkeypatch):
    stand_in(monkeypatch, ColourFinder())
    known = teamdetr.Dataset.from_arrays([scene(0), scene(4).reduce(2)], [[BOX], []], [["red"], []])
    options = ["--model", "any", "--count", 4, "--known", known.save(tmp_path / "known"), "--json"]
    status, out, errors = run_cli("data", "select", card, *options, "--out", tmp_path / "batch")
    files = [Path(choice["file"]) for choice in json.loads(out)]
    assert status == 0 and "broken.jpg" in errors
    assert scenes_of(files) == ["scene1", "scene2", "scene3", "scene5"]
    copies = [tmp_path / "batch" / file.relative_to(card) for file in files]
    assert list(read_order(tmp_path / "batch")) == [check_image(copy).digest for copy in copies]

    _, out, _ = run_cli("data", "select", card, "--model", "any", "--count", 6)
    assert scenes_of(out.splitlines()) == [f"scene{seed}" for seed in range(6)] and len(read_order(card)) == 6
    assert_refused(run_cli("data", "select", card, *options, "--out", tmp_path / "batch"), "already exists")
    assert_refused(run_cli("data", "select", card, "--model", "any", "--count", 0), "1 or more")
    assert_refused(run_cli("data", "select", card / "lost", *options), "not a folder")


def test_a_pytorch_model_gives_embeddings_and_no_file_comes_twice(tmp_path):
    (tmp_path / "new").mkdir()
    for name, seed in {"a": 0, "b": 0, "c": 1, "d": 2}.items():
        scene(seed).save(tmp_path / "new" / f"{name}.png")
    known = teamdetr.Dataset.from_arrays([tmp_path / "new" / "d.png"], [[BOX]], [["red"]])
    chosen = teamdetr.select_images(
        tmp_path / "new", save_tiny_model(tmp_path / "model", ["red"]), 9, known=known
    )
    assert scenes_of(choice["file"] for choice in chosen) == ["a.png", "c.png"]


def test_images_like_a_known_or_chosen_one_come_last():
    angles = np.radians([5, 85, 90, 45, 0])  # the last is known
    vectors = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    assert [row for row, _ in choose(vectors, np.arange(5), np.ones(4, np.float32), 2)] == [1, 3]


def test_version_1_of_the_order_is_read(tmp_path):
    assert read_order(tmp_path) == {}
    (tmp_path / ORDER_FILE).parent.mkdir()
    shutil.copy(Path(__file__).parents[1] / "fixtures/selection-v1.json", tmp_path / ORDER_FILE)
    assert list(read_order(tmp_path).items()) == [("b" * 32, 900), ("a" * 32, 70)]
