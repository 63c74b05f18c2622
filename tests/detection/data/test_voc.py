import pytest

from teamdetr.detection.data.reading import read_dataset
from teamdetr.errors import InputError
from tests.detection.data.builders import (
    build,
    contents,
    expected,
    orchard,
    put,
    replace_in,
    voc_text,
    warned,
)


@pytest.mark.parametrize(
    ("images", "labels"),
    [("{}", "{}"), ("{}/images", "{}/annotations"), ("images/{}", "annotations/{}"), ("images/{}", "xml")],
)
def test_folders_give_the_splits_if_no_list_does(tmp_path, images, labels):
    data = orchard()
    if "{}" in labels:
        data["val"][0].name = "a.jpg"  # as in train
    for split, photos in data.items():
        for photo in photos:
            photo.save(tmp_path / images.format(split))
            put(tmp_path / labels.format(split) / f"{photo.stem}.xml", voc_text(photo))
    dataset = read_dataset(tmp_path)
    assert (contents(dataset), dataset.warnings) == (expected(data), ())


def test_trainval_stands_in_for_train_and_lines_may_be_paths(tmp_path):
    data = build(tmp_path, "voc")
    lists = tmp_path / "ImageSets" / "Main"
    (lists / "train.txt").unlink()
    put(lists / "trainval.txt", "a.jpg\n./JPEGImages/b.jpg ./Annotations/b.xml\nc\nd\ne\n")
    put(lists / "fig_val.txt", "d -1\ne  1\n")
    assert contents(read_dataset(tmp_path)) == expected(data)


def test_files_in_no_list_are_reported_and_trainval_can_give_val(tmp_path):
    data = build(tmp_path, "voc")
    (tmp_path / "ImageSets/Main/val.txt").unlink()
    put(tmp_path / "ImageSets/Main/trainval.txt", "a\nb\nc\nd\n")
    data["val"].pop()
    dataset = read_dataset(tmp_path)
    assert contents(dataset) == expected(data) and warned(dataset, "e.xml", "unused")


def test_the_stem_pairs_a_file_with_its_image_and_filename_only_helps(tmp_path):
    data = build(tmp_path, "voc")
    replace_in(tmp_path / "Annotations/a.xml", "a.jpg", "b.jpg")
    data["train"][1].name = "renamed.jpg"
    (tmp_path / "JPEGImages/b.jpg").rename(tmp_path / "JPEGImages/renamed.jpg")
    replace_in(tmp_path / "Annotations/b.xml", "b.jpg", "Q:\\camera\\renamed.jpg")
    replace_in(tmp_path / "Annotations/e.xml", "e.jpg", "d.jpg")
    lost = data["val"].pop()
    (tmp_path / "JPEGImages/e.jpg").unlink()
    lost.save(tmp_path / "SegmentationClass")
    dataset = read_dataset(tmp_path)
    assert contents(dataset) == expected(data) and warned(dataset, "e.xml", "missing")


def test_tag_order_parts_and_absent_fields_do_not_matter(tmp_path):
    build(tmp_path, "voc")
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox>"
    part = f"<part><name>stem</name>{box}</part>"
    corners = "<ymax> 29.5 </ymax><xmax>5.5e1</xmax><ymin>9,25</ymin><xmin>\n31\n</xmin>"
    file = put(
        tmp_path / "Annotations/e.xml",
        '\n<?xml version="1.0" encoding="utf-16"?><annotation verified="yes">'
        f"<object>{part}<bndbox>{corners}</bndbox><name> fig </name></object></annotation>",
    )
    for path in (tmp_path, file):
        dataset = read_dataset(path)
        assert list(contents(dataset).values())[-1]["e.jpg"] == [("fig", 31, 9.25, 55, 29.5)]
        assert "stem" not in dataset.classes


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ('<!DOCTYPE a [<!ENTITY x "xx"><!ENTITY y "&x;&x;">]><annotation>&y;</annotation>', "entities"),
        ("<annotation>" + " " * 2**24 + "</annotation>", "the limit is"),
        ("<annotation>" + "<a>" * 20_000, "nested more than 64"),
    ],
    ids=["entities", "size", "nesting"],
)
def test_a_file_past_the_limits_costs_its_image(tmp_path, text, word):
    data = build(tmp_path, "voc")
    put(tmp_path / "Annotations" / f"{data['val'].pop().stem}.xml", text)
    dataset = read_dataset(tmp_path)
    assert contents(dataset) == expected(data) and warned(dataset, "e.xml", word)


def test_a_folder_of_several_years_is_refused(tmp_path):
    for year in ("VOC2007", "VOC2012"):
        build(tmp_path / year, "voc")
    with pytest.raises(InputError, match="several VOC datasets"):
        read_dataset(tmp_path)
