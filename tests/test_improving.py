"""The guide "Improve a model", followed as it is written, but with shorter training and no browser."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import teamdetr
from teamdetr.detection.data.synthetic import generate_dataset
from tests.detection import quick
from tests.detection.labelling.reviewing import box, opened, save

PAGE = (Path(__file__).parents[1] / "docs" / "improving.md").read_text(encoding="utf-8")


def accept_all(data):
    review, images = opened(data)
    for image in images:
        suggested = review.view(image)["suggestions"]
        objects = {key: box(row["label"], row["box"]) for key, row in suggested.items()}
        save(review, image, objects=objects, accepted=True)


@pytest.mark.slow
def test_the_loop_ends_by_comparing_both_models_on_old_and_new_images(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generate_dataset("my-dataset", quick.SCENES, train=30, val=0)
    shutil.move(
        generate_dataset("new", quick.SCENES, train=12, val=0, seed=1) / "images" / "train", "new-photos"
    )
    tiny = quick.as_flags(quick.NANO | {"report": False})
    extras = {"train": ["--epochs", 1, *tiny], "audit": ["--minutes", 1, *tiny, "--set", "train.epochs=1"]}
    extras["label"] = ["--threshold", 0.05]
    printed = {}
    for line in re.findall(r"^teamdetr (.+)", PAGE, re.MULTILINE):
        words = shlex.split(line.replace("--minutes 5", ""))
        if words[0] == "review":
            accept_all(words[1])
            continue
        command = words[words[0] == "data"]
        status, printed[command], errors = run_cli(*words, *extras.get(command, ()))
        assert status == 0, f"{line}\n{errors}"

    first, second = (teamdetr.Dataset.load(name)["test"] for name in ("data-1", "data-2"))
    assert {sample.digest for sample in first} < {sample.digest for sample in second}
    assert f"{len(second)} images" in printed["eval"] and "interval" in printed["eval"]
    assert len(Path("counts.csv").read_text().splitlines()) == 1 + 12
