from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from teamdetr.detection.data.dataset import dataset_of, new_sample
from teamdetr.detection.data.merging import merge, with_classes

LEFT, RIGHT, NEARLY_LEFT = [0, 0, 20, 20], [30, 0, 50, 20], [1, 0, 21, 21]


def image(digest, boxes, labels, path=None, **marks):
    sample = new_sample(path or Path(f"{digest}.jpg"), (64, 48), boxes, labels)
    return replace(sample, digest=digest, **marks)


def contents(dataset):
    return {
        (split, sample.digest): (
            sorted(
                (dataset.classes[label], box)
                for label, box in zip(sample.objects.labels, sample.objects.boxes_xyxy.tolist(), strict=True)
            ),
            set(sample.unlabelled_classes),
        )
        for split, samples in dataset.splits.items()
        for sample in samples
    }


def test_one_picture_gets_the_labels_of_all_and_others_say_what_they_lack():
    helmets = dataset_of({"train": [image("a", [LEFT], [0]), image("b", [LEFT], [0])]}, ["helmet"])
    people = dataset_of({"train": [image("c", [], [])], "val": [image("a", [LEFT], [0])]}, ["person"])
    merged = merge([helmets, people])
    assert contents(merged) == {
        ("val", "a"): ([("helmet", LEFT), ("person", LEFT)], set()),
        ("train", "b"): ([("helmet", LEFT)], {"person"}),
        ("train", "c"): ([], {"helmet"}),
    }
    assert contents(merge([merged, people, helmets])) == contents(merged)
    assert contents(with_classes(merged, {"person": "worker"})) == {
        ("val", "a"): ([("worker", LEFT)], set()),
        ("train", "b"): ([], {"worker"}),
        ("train", "c"): ([], set()),
    }


def test_an_object_that_two_people_drew_comes_once_and_a_person_overrules_a_model():
    first = dataset_of({"train": [image("a", [LEFT], [0], is_accepted=True)]}, ["cat"])
    second = dataset_of({"train": [image("a", [NEARLY_LEFT, RIGHT], [0, 0])]}, ["cat"])
    assert contents(merge([first, second])) == {("train", "a"): ([("cat", LEFT), ("cat", RIGHT)], set())}

    guessed = image("a", [RIGHT, RIGHT], [0, 1], is_model_labelled=True)
    model = dataset_of({"train": [guessed]}, ["cat", "dog"])
    assert contents(merge([model, first])) == {("train", "a"): ([("cat", LEFT), ("dog", RIGHT)], set())}
    assert merge([model, first]).samples[0].is_model_labelled
    (sample,) = merge([with_classes(model, {"cat": "cat"}), first]).samples
    assert sample.is_accepted and not sample.is_model_labelled


def test_a_model_that_finds_none_of_its_other_classes_leaves_an_image_accepted():
    checked = dataset_of({"train": [image("a", [LEFT], [0], is_accepted=True)]}, ["cat"])
    model = dataset_of({"train": [image("a", [RIGHT], [0], is_model_labelled=True)]}, ["cat", "dog"])
    assert contents(merge([model, checked])) == {("train", "a"): ([("cat", LEFT)], {"dog"})}
    assert merge([model, checked]).samples[0].is_accepted


def test_a_picture_that_a_tool_saved_again_is_the_same_but_the_next_frame_is_not(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (6, 8, 3), np.uint8)
    picture = Image.fromarray(pixels).resize((64, 48), Image.Resampling.BICUBIC)
    paths = [tmp_path / name for name in ("x.jpg", "x_jpg.rf.0a1b.jpg", "x.png")]
    picture.save(paths[0], quality=95)
    picture.save(paths[1], quality=75)
    picture.paste("white", (8, 8, 14, 14))
    picture.save(paths[2])
    datasets = [
        dataset_of({"train": [image(name, [LEFT], [0], path)]}, [name])
        for name, path in zip("abc", paths, strict=True)
    ]
    assert [len(sample.objects) for sample in merge(datasets).samples] == [2, 1]
