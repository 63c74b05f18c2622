import json

import numpy as np
import pytest
import torch
from PIL import Image

from teamdetr import pointclouds
from teamdetr.errors import InputError
from teamdetr.pointclouds.data import open_dataset
from teamdetr.pointclouds.model import Architecture, PointNetwork, find_neighbourhoods

SIZES = {"ball": (1, 1, 1), "disc": (1, 1, 0.05), "$rod": (0.1, 0.1, 1)}
SMALL = {"points": 48, "neighbourhoods": 6, "neighbours": 8, "local_width": 8, "width": 16, "layers": 1}


def shape(label, seed, count=60):
    return np.random.default_rng(seed).normal(size=(count, 3)) * SIZES[label]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    for label in SIZES:
        for seed in range(14):
            path = folder / label / ("train" if seed < 11 else "test") / f"{seed}.xyz"
            path.parent.mkdir(parents=True, exist_ok=True)
            np.savetxt(path, shape(label, seed, 40 + 10 * seed))
    return folder


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "shapes"
    settings = {"architecture": SMALL, "rotate": True, "train.lr": 0.01, "train.validations": 2}
    pointclouds.train(data, out=folder, epochs=30, set=settings)
    return folder


def test_the_commands_name_unseen_shapes_and_draw_them(run, data, run_cli, tmp_path):
    scores = json.loads(run_cli("points", "eval", run, data, "--split", "test", "--json")[1])
    assert scores == {"accuracy": 100, "per_class": dict.fromkeys(SIZES, 100), "split": "test", "clouds": 9}
    file = data / "$rod" / "test" / "12.xyz"
    status, out, _ = run_cli("points", "run", run, file, "--attention-maps", tmp_path)
    assert (status, out.split("\t")[:2]) == (0, [str(file), "$rod"])
    assert np.asarray(Image.open(tmp_path / "001-12.png")).std() > 0


@pytest.mark.parametrize("count", [1, 5, 48, 3000])
def test_order_place_and_size_change_nothing(run, count):
    classifier = pointclouds.PointClassifier.load(run)
    cloud = np.round(shape("disc", 99, count) * 8) / 8  # on a grid, so that many distances tie
    found = classifier.classify(cloud)
    assert (
        classifier.classify(np.random.default_rng(0).permutation(cloud)).probabilities == found.probabilities
    )
    assert classifier.classify(cloud * 1024 + 2**20).probabilities == pytest.approx(
        found.probabilities, abs=1e-3
    )
    assert found.attention.sum() == pytest.approx(1)


def test_the_network_itself_ignores_the_order_of_the_points():
    torch.manual_seed(0)
    network, points, order = (
        PointNetwork(Architecture(**SMALL), 3).eval(),
        torch.randn(2, 70, 3),
        torch.randperm(70),
    )
    logits, attention = network(points)
    torch.testing.assert_close(network(points[:, order]), (logits, attention[:, order]))


def test_neighbourhoods_surround_the_farthest_points():
    line = torch.tensor([0.0, 1, 2.5, 5, 6, 9, 10])[None, :, None] * torch.tensor([1.0, 0, 0])
    assert find_neighbourhoods(line, 3, 2).sort().values.tolist() == [[[5, 6], [0, 1], [3, 4]]]


def test_arrays_train_from_the_command_line_and_classes_are_matched_by_name(run, tmp_path, run_cli, messages):
    points = np.stack([shape(label, seed) for label in ("disc", "ball") for seed in range(3)])
    np.savez(tmp_path / "train.npz", points=points, labels=[0, 0, 0, 1, 1, 1], classes=["disc", "egg"])
    scores = pointclouds.PointClassifier.load(run).evaluate(tmp_path)
    assert scores["per_class"] == {"disc": 100, "egg": 0}
    assert "does not know egg" in messages.text

    options = ["--epochs", 1, "--set", "architecture.neighbourhoods=2", "--out", tmp_path / "run"]
    assert run_cli("points", "train", tmp_path, *options)[0] == 0
    assert pointclouds.PointClassifier.load(tmp_path / "run").classes == ("disc", "egg")
    np.savez(tmp_path / "train.npz", points=points, labels=np.arange(6))
    assert "none of its classes" in run_cli("points", "eval", run, tmp_path)[2]


@pytest.mark.parametrize("layout", ["{split}/{label}", "{label}/{split}", "{label}"])
def test_classes_and_splits_may_nest_either_way(tmp_path, layout):
    for label in ("cup", "jug"):
        folder = tmp_path / layout.format(split="train", label=label)
        folder.mkdir(parents=True)
        for name in ("a.ply", "._a.ply", "notes.txt"):
            (folder / name).touch()
    assert [x.key for x in open_dataset(tmp_path).for_evaluation("train")[1]] == [
        ("cup", "a.ply"),
        ("jug", "a.ply"),
    ]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"points": np.full((2, 4, 3), np.nan), "labels": [0, 1]}, "cloud 0: .*NaN"),
        ({"points": np.zeros((2, 0, 3)), "labels": [0, 1]}, "cloud 0: the cloud is empty"),
        ({"points": np.zeros((2, 3, 9)), "labels": [0, 1]}, r"shape \(points, 3\)"),
        ({"points": np.zeros((2, 4, 3)), "labels": [0]}, "1 labels"),
        ({"points": np.zeros((2, 4, 3)), "labels": [1, 2], "classes": ["a", "b"]}, "from 0 to 1"),
        ({"points": np.zeros((2, 4, 3)), "labels": [0, 0]}, "only the class"),
        ({"points": np.array([None]), "labels": [0]}, "plain arrays"),
        ({"clouds": np.zeros(1)}, "needs the arrays"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "train.npz", **arrays)
    with pytest.raises(InputError, match=message):
        pointclouds.train(tmp_path, out=tmp_path / "run", epochs=1)
