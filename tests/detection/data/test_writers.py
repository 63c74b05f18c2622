import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO

from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.writers import write_dataset
from teamdetr.errors import InputError
from tests.detection.data.builders import FORMATS, Photo, build, orchard

CLASS_NAMES = ["no", "007", "null", "a: b", "<b>&", "#1", "vélo", "卡车", "two words", "it's", "1e3", "[x]"]
STEMS = ["a", "A", "a-2", "a.png", "train", "classes", "街 1", ".hidden", "x.rf.0"]
corner = st.floats(0, 0.8)
boxes = st.lists(
    st.tuples(corner, corner, st.floats(0.05, 0.2), st.integers(0, 2)),
    max_size=4,
    unique_by=lambda b: round(b[0], 1),
)
images = st.tuples(
    st.sampled_from(STEMS), st.sampled_from(["jpg", "png"]), st.integers(8, 50), st.integers(8, 50), boxes
)


@given(
    classes=st.lists(st.sampled_from(CLASS_NAMES), min_size=3, max_size=3, unique=True),
    splits=st.dictionaries(
        st.sampled_from(["train", "val", "test"]), st.lists(images, min_size=1, max_size=3), min_size=1
    ),
)
def test_any_dataset_reads_back_the_same_in_every_format(tmp_path_factory, classes, splits):
    root = tmp_path_factory.mktemp("round")
    samples = {}
    for split, drawn in splits.items():
        for number, (stem, suffix, width, height, objects) in enumerate(drawn):
            photo, folder = Photo(f"{stem}.{suffix}", size=(width, height)), root / f"{split}{number}"
            photo.save(folder)
            objects = [(0, 0, 1, 0), *objects] if number == 0 else objects
            corners = [np.array([x, y, x + side, y + side]) * (photo.size * 2) for x, y, side, _ in objects]
            sample = new_sample(folder / photo.name, photo.size, corners, [each[3] for each in objects])
            samples.setdefault(split, []).append(sample)

    for format in FORMATS:
        dataset = read_dataset(write_dataset(root / format, samples, classes, format))
        assert dataset.format == format and dataset.splits.keys() == samples.keys()
        for split, written in samples.items():
            by_content = {sample.path.read_bytes(): sample for sample in dataset.splits[split]}
            assert len(by_content) == len(written)
            for sample in written:
                read = by_content[sample.path.read_bytes()]
                assert [dataset.classes[k] for k in read.objects.labels] == [
                    classes[k] for k in sample.objects.labels
                ]
                tolerance = 1 if format == "voc" else 2e-3  # VOC has whole pixels
                np.testing.assert_allclose(read.objects.boxes_xyxy, sample.objects.boxes_xyxy, atol=tolerance)


def test_pycocotools_reads_what_is_written_with_its_crowds(tmp_path):
    data = orchard()
    data["val"][0].crowds = [("pear", 30, 0, 60, 40)]
    build(tmp_path / "voc", "voc", data)
    dataset = read_dataset(tmp_path / "voc")
    folder = write_dataset(tmp_path / "coco", dataset.splits, dataset.classes)
    coco = COCO(folder / "annotations" / "instances_val.json")
    found = [(coco.cats[a["category_id"]]["name"], a["bbox"], a["iscrowd"]) for a in coco.imgToAnns[1]]
    assert found == [("apple", [4, 4, 20, 30], 0), ("pear", [30, 0, 30, 40], 1)]


def test_nothing_is_overwritten(tmp_path):
    build(tmp_path, "yolo")
    dataset = read_dataset(tmp_path)
    with pytest.raises(InputError, match="not an empty folder"):
        write_dataset(tmp_path, dataset.splits, dataset.classes)
    with pytest.raises(InputError, match="Did you mean 'yolo'"):
        write_dataset(tmp_path / "new", dataset.splits, dataset.classes, "yolov8")
