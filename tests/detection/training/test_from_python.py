"""What only a Python caller can give a run, and what a model records of its training."""

from dataclasses import replace

import pytest

import teamdetr
from teamdetr.detection.data.dataset import dataset_of
from teamdetr.detection.data.reading import read_dataset
from teamdetr.engine.folder import read_history
from teamdetr.errors import InputError
from tests.detection.quick import NANO, scenes
from tests.detection.training.commands import assert_identical

SHORT = {"epochs": 2, "set": NANO}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return scenes(tmp_path_factory.mktemp("scenes"))


def in_memory(data):
    dataset = read_dataset(data)
    splits = {
        split: [replace(s, path=s.path.relative_to(data), content=s.path.read_bytes()) for s in samples]
        for split, samples in dataset.splits.items()
    }
    return dataset_of(splits, dataset.classes)


def fail(metrics):
    raise KeyboardInterrupt


def test_a_dataset_in_memory_trains_as_its_files_do_and_resumes_only_with_its_inputs(data, tmp_path):
    seen = []

    def transform(image, boxes):
        seen.append(len(boxes))
        return image

    teamdetr.train(data, out=tmp_path / "files", **SHORT)
    with pytest.raises(KeyboardInterrupt):
        teamdetr.train(
            in_memory(data), out=tmp_path / "memory", callbacks=[fail], transform=transform, **SHORT
        )
    assert sum(seen) and len(read_history(tmp_path / "memory")) == 1
    with pytest.raises(InputError, match="given its dataset and transform in Python"):
        teamdetr.train(resume=tmp_path / "memory")
    teamdetr.train(in_memory(data), resume=tmp_path / "memory", transform=transform)
    assert_identical(tmp_path / "memory", tmp_path / "files")


def test_a_model_knows_its_parents_images_even_after_resuming(data, tmp_path):
    dataset = read_dataset(data)
    train = dataset.splits["train"]
    first, second = (
        replace(dataset, splits={**dataset.splits, "train": half}) for half in (train[:4], train[4:])
    )
    teamdetr.train(first, out=tmp_path / "parent", **SHORT)
    with pytest.raises(KeyboardInterrupt):
        teamdetr.train(second, weights=tmp_path / "parent", out=tmp_path / "child", callbacks=[fail], **SHORT)
    (tmp_path / "parent").rename(tmp_path / "gone")
    known = teamdetr.train(second, resume=tmp_path / "child").info.provenance
    assert [known.has_seen(sample.digest) for sample in (*train, *dataset.splits["val"])] == [True] * 8 + [
        False
    ] * 4
    assert (known.run, known.parent, known.data) == ("child", "parent", data.name)
    assert known.scores["AP"] == max(line["AP"] for line in read_history(tmp_path / "child"))
