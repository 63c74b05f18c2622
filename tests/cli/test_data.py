import json
import re
import subprocess
import sys

import pytest

from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.summary import short_summary, short_warnings
from tests.detection.data.builders import Photo, build, orchard, replace_in


def test_the_json_report(tmp_path, run_cli):
    build(tmp_path, "yolo")
    status, output, errors = run_cli("data", "check", tmp_path, "--json", "--boxes")
    report = json.loads(output)
    assert (status, errors, report["format"], report["warnings"]) == (0, "", "yolo", [])
    assert report["splits"]["train"]["per_scale"] == {"small": 0, "medium": 2, "large": 4}
    assert report["splits"]["val"]["per_class"] == {"pear": 0, "apple": 1, "fig": 1}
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


@pytest.mark.slow
def test_the_reference_cases(shared, tmp_path):
    python = [sys.executable, "-B"]
    subprocess.run([*python, shared / "inputs/make_cases.py", tmp_path], check=True)
    command = ["--command", f"'{sys.executable}' -m teamdetr"]
    run = subprocess.run(
        [*python, shared / "inputs/check_cases.py", tmp_path, *command], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout
