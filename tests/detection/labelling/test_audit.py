"""``teamdetr data audit``: the ranking against known mistakes, and the folds against leaks."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.writers import write_dataset
from teamdetr.detection.labelling import auditing
from teamdetr.detection.labelling.findings import FINDINGS_FILE, findings_table, read_findings
from teamdetr.errors import InputError
from tests.detection import quick
from tests.detection.labelling.teachers import paint
from tests.detection.predicting.stand_ins import COLOURS, ColourFinder, assert_refused

CLASSES = list(COLOURS)
MISTAKES = {
    ("3.png", "missing", "red"): {"box": [7, 4, 33, 20], "label": "red"},
    ("5.png", "wrong_class", "green"): {"box": [9, 4, 35, 20], "label": "red"},
    ("7.png", "misplaced", "red"): {"box": [11, 4, 37, 20], "label": "red"},
    ("9.png", "spurious", "blue"): None,
}


@pytest.fixture
def spoiled(tmp_path):
    truth = paint(tmp_path / "in", range(24), CLASSES)
    truth["3.png"].pop()
    truth["5.png"][-1] = ("green", 9, 4, 35, 20)
    truth["7.png"][-1] = ("red", 23, 6, 49, 22)
    truth["9.png"].append(("blue", 66, 20, 92, 36))
    samples = [
        new_sample(
            tmp_path / "in" / file, (96, 64), [r[1:] for r in rows], [CLASSES.index(r[0]) for r in rows]
        )
        for file, rows in truth.items()
    ]
    return write_dataset(
        tmp_path / "data", {"train": samples[:8], "test": [*samples[8:], samples[0]]}, CLASSES
    )


@pytest.fixture
def runs(monkeypatch):
    """In place of training: a perfect model. Notes each run's seconds, and what it learnt from and judged."""
    noted = []

    def train(data, seconds, *_):
        noted.append((seconds, {sample.path.read_bytes() for sample in data.splits["train"]}, []))

    def predict(_, paths, threshold, real=auditing.predict):
        paths = list(paths)
        noted[-1][2].extend(path.read_bytes() for path in paths)
        return real(ColourFinder(), paths, threshold=threshold)

    monkeypatch.setattr(auditing, "train_quietly", train)
    monkeypatch.setattr(auditing, "open_predictor", lambda *_: None)
    monkeypatch.setattr(auditing, "predict", predict)
    return noted


def test_each_kind_of_mistake_comes_first_with_its_fix(run_cli, spoiled, runs):
    status, out, _ = run_cli("data", "audit", spoiled, "--json")
    findings = json.loads(out)
    first = {(Path(one["file"]).name, one["kind"], one["label"]): one for one in findings[:4]}

    assert status == 0 and {key: one["fix"] for key, one in first.items()} == MISTAKES
    assert first["7.png", "misplaced", "red"]["box"] == [23, 6, 49, 22]
    assert first["3.png", "missing", "red"]["box"] == [7, 4, 33, 20]
    assert all((spoiled / one["file"]).is_file() for one in findings) and len(findings) < 8
    assert np.all(np.diff([one["score"] for one in findings]) <= 0)
    assert read_findings(spoiled) == findings
    assert "green at [9, 4, 35, 20] looks like red" in findings_table(findings)


def test_no_image_nor_its_copy_is_judged_by_a_model_that_saw_it(spoiled, runs):
    auditing.audit(spoiled, minutes=3)
    assert len(runs) == 5 and runs[0][0] <= 180 / 5
    assert sum(len(judged) for _, _, judged in runs) == 25
    assert all(
        learnt.isdisjoint(judged) and len(learnt) + len(set(judged)) == 24 for _, learnt, judged in runs
    )


def test_an_object_in_a_crowd_region_is_not_missing(spoiled):
    dataset = read_dataset(spoiled)
    samples = list(dataset.splits["train"])
    truth, crowd = samples[3].truth, {"boxes_xywh": [[0, 0, 50, 22]], "labels": [0], "is_crowd": [True]}
    truth = replace(truth, **{key: np.concatenate([getattr(truth, key), row]) for key, row in crowd.items()})
    found = list(auditing.predict(ColourFinder(), [sample.path for sample in samples]))
    before = auditing.to_findings(dataset, samples, found)
    samples[3] = replace(samples[3], truth=truth)
    after = auditing.to_findings(dataset, samples, found)
    assert ["missing" in {one["kind"] for one in findings} for findings in (before, after)] == [True, False]


def test_real_runs_leave_only_the_findings_behind(tmp_path, monkeypatch, messages):
    monkeypatch.chdir(tmp_path)
    data = quick.scenes(tmp_path / "scenes", train=6, val=2, test=0)
    before = set(tmp_path.rglob("*"))
    findings = auditing.audit(data, minutes=1, device="cpu", set=quick.NANO | {"train.epochs": 1})
    assert set(tmp_path.rglob("*")) - before == {data / FINDINGS_FILE, data / FINDINGS_FILE.parent}
    assert read_findings(data) == findings and "weak judges" in messages.text


def test_bad_requests_are_refused(run_cli, spoiled, tmp_path):
    assert_refused(run_cli("data", "audit", spoiled, "--minutes", 0), "above 0")
    few = write_dataset(tmp_path / "few", {"train": read_dataset(spoiled).splits["train"][:3]}, CLASSES)
    assert_refused(run_cli("data", "audit", few), "at least 4")


def test_stored_findings_are_read_and_damaged_ones_named(tmp_path):
    assert read_findings(tmp_path) == []
    (file := tmp_path / FINDINGS_FILE).parent.mkdir()
    shutil.copy(Path(__file__).parents[1] / "fixtures/audit-v1.json", file)
    assert [(one["kind"], one["fix"]) for one in read_findings(tmp_path)] == [("spurious", None)]
    file.write_text('{"format_version": 1, "findings": [{"file": 3}]}')
    with pytest.raises(InputError, match=r"audit\.json"):
        read_findings(tmp_path)
