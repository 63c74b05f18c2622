import json
import os
import re
import struct
import subprocess
import sys

import pytest

from teamdetr.detection.converting import convert_dataset
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.summary import short_summary, short_warnings
from teamdetr.detection.data.synthetic import SceneConfig, generate_dataset
from tests.detection.data.builders import Photo, build, contents, expected, orchard, put, replace_in, voc_text


def test_the_json_report(tmp_path, run_cli):
    data = orchard()
    data["val"][1].boxes.append(("pear", 1, 1, 9, 9))
    build(tmp_path, "yolo", data)
    status, output, errors = run_cli("data", "check", tmp_path, "--json", "--boxes")
    report = json.loads(output)
    assert (status, errors, report["format"], report["warnings"]) == (0, "", "yolo", [])
    assert report["splits"]["train"]["per_scale"] == {"small": 0, "medium": 2, "large": 4}
    assert report["splits"]["val"]["per_class"] == {"pear": 1, "apple": 1, "fig": 1}
    assert report["splits"]["val"]["items"][0] == {
        "file": "images/val/d.jpg",
        "width": 60,
        "height": 40,
        "boxes": [[4, 4, 24, 34]],
        "labels": ["apple"],
    }
    assert "items" not in run_cli("data", "check", tmp_path, "--json")[1]


def test_the_report_for_a_person(tmp_path, run_cli):
    data = orchard()
    data["train"][0].boxes = [("fig", x, y, x + 2, y + 2) for x in range(0, 60, 4) for y in range(0, 40, 4)]
    build(tmp_path, "voc", data)
    replace_in(tmp_path / "Annotations/c.xml", "pear", "[bold]pear")
    (tmp_path / "JPEGImages/e.jpg").unlink()
    status, output, errors = run_cli("data", "check", tmp_path)
    assert status == 0 and "e.xml" in errors
    for line in (
        r"Images +3 +1",
        r"\[bold\]pear +1 +0",
        r"small: 0 to 0.2 +97% +0% +65%",
        "One image has 150 objects",
    ):
        assert re.search(line, output)


def test_a_refusal_is_one_line_and_status_2(tmp_path, run_cli):
    status, output, errors = run_cli("data", "check", tmp_path)
    assert (status, output, errors.count("\n")) == (2, "", 1)


def test_the_summary_before_training_stays_short(tmp_path):
    photos = [Photo(f"{n}.jpg", [("fig", 1, 1, 9, 9), ("fig", 5, 5, 5, 5)]) for n in range(30)]
    build(tmp_path, "coco", {"train": photos})
    dataset = read_dataset(tmp_path)
    assert short_summary(dataset).endswith("COCO, 3 classes (pear, apple, fig); train 30 images, 30 objects.")
    assert len(short_warnings(dataset)) == 6 and "25 more" in short_warnings(dataset)[-1]


LAUGHS = '<!ENTITY e0 "x">' + "".join(f'<!ENTITY e{n + 1} "&e{n};&e{n};&e{n};">' for n in range(40))
ALIASES = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))
OVERSIZED = {
    "pixels": ("a.jpg", b"BM" + struct.pack("<IIIIiiHH24x", 0, 0, 54, 40, 13_000, 13_000, 1, 24), "pixels"),
    "bytes": ("x.json", None, "the limit is"),
    "json depth": ("x.json", '{"images": ' + "[" * 10**7, "nested"),
    "xml depth": ("a.xml", "<annotation>" + "<a>" * 5 * 10**6, "nested"),
    "entities": ("a.xml", f"<!DOCTYPE a [{LAUGHS}]><annotation>&e40;</annotation>", "entities"),
    "attributes": (
        "a.xml",
        f'<!DOCTYPE a [<!ATTLIST a b CDATA "{"x" * 10**5}">]><annotation>{"<a/>" * 10**5}</annotation>',
        "attributes",
    ),
    "aliases": ("data.yaml", f"a0: &a0 [x]\n{ALIASES}names: *a40", "aliases"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
@pytest.mark.parametrize("kind", OVERSIZED)
def test_past_a_limit_the_refusal_needs_little_memory_and_work(tmp_path, monkeypatch, kind):
    name, content, cause = OVERSIZED[kind]
    Photo("a.jpg").save(tmp_path)
    put(tmp_path / "a.xml", voc_text(Photo("a.jpg", [("fig", 1, 1, 9, 9)])))
    file = put(tmp_path / name, content or "")
    if content is None:
        os.truncate(file, 3 * 2**30)  # a sparse file, which takes no room
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # each thread reserves memory
        monkeypatch.setenv(variable, "1")
    capped = ["sh", "-c", 'ulimit -v 800000; ulimit -t 10; exec "$@"', "sh", sys.executable, "-m", "teamdetr"]
    data = tmp_path if name.startswith("a.") else file
    run = subprocess.run([*capped, "data", "check", data], capture_output=True, text=True)
    assert run.returncode == 2 and re.search(f"{name}.*{cause}", run.stderr), run.stderr


@pytest.mark.slow
def test_the_reference_cases(shared, tmp_path):
    python = [sys.executable, "-B"]
    subprocess.run([*python, shared / "inputs/make_cases.py", tmp_path], check=True)
    command = ["--command", f"'{sys.executable}' -m teamdetr"]
    run = subprocess.run(
        [*python, shared / "inputs/check_cases.py", tmp_path, *command], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout


def test_convert_joins_datasets_by_the_names_of_their_classes(tmp_path, run_cli):
    first, second = orchard(), {"train": [Photo("a.jpg", [("Fig", 3, 3, 9, 9), ("plum, red", 9, 9, 20, 20)])]}
    first["val"][0].crowds = [("fig", 30, 0, 60, 40)]
    build(tmp_path / "first", "coco", first)
    build(tmp_path / "second", "voc", second)
    options = [
        "--rename",
        "Fig=fig,pear=apple",
        "--drop",
        "plum, red",
        "--format",
        "yolo",
        "--out",
        tmp_path / "out",
    ]
    status, output, errors = run_cli("data", "convert", tmp_path / "first", tmp_path / "second", *options)
    assert (status, output) == (0, f"{tmp_path / 'out'}\n") and "loses 1 crowd" in errors

    for photo in first["train"]:
        photo.boxes = [(name.replace("pear", "apple"), *box) for name, *box in photo.boxes]
    first["train"].append(Photo("a-2.jpg", [("fig", 3, 3, 9, 9)]))
    dataset = read_dataset(tmp_path / "out")
    assert (dataset.classes, contents(dataset)) == (("apple", "fig"), expected(first))


def test_convert_keeps_chosen_classes_with_their_masks_unless_told_not_to(tmp_path):
    source = read_dataset(
        generate_dataset(tmp_path / "set", SceneConfig(size=(64, 64)), train=4, val=0, masks=True)
    )
    kept = read_dataset(convert_dataset(source.path, tmp_path / "a", keep="star,orb", rename={"ball": "orb"}))
    assert kept.classes == ("orb", "star")
    for before, after in zip(source.splits["train"], kept.splits["train"], strict=True):
        wanted = before.objects[before.objects.labels < 2].masks.rles()
        assert (after.objects.masks.rles() if wanted else []) == wanted
    plain = read_dataset(convert_dataset(source.path, tmp_path / "b", "yolo", masks=False))
    assert contents(plain) == contents(source) and plain.splits["train"][0].objects.masks is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--keep", "figs"], "Did you mean 'fig'"),
        (["--rename", "fig"], "OLD=NEW"),
        (["--rename", "fig="], "is empty"),
        (["--drop", "fig,pear,apple"], "No object is left"),
        (["--format", "voc", "--masks"], "no place for masks"),
        (["--format", "kitti"], "coco, voc, yolo"),
    ],
)
def test_convert_refuses_without_writing(tmp_path, run_cli, options, message):
    build(tmp_path / "set", "coco")
    status, _, errors = run_cli("data", "convert", tmp_path / "set", "--out", tmp_path / "out", *options)
    assert status == 2 and message in errors and not (tmp_path / "out").exists()
