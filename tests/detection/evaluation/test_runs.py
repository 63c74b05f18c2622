import json
import os

import pytest

from teamdetr.detection.evaluation.runs import list_runs
from tests.detection.predicting.stand_ins import assert_refused

SETTINGS = "model: team-nano\narchitecture: {width: 96}\nteam: {tau: 5}\ntrain: {lr: %s, seed: 0}\n"


def write_run(folder, settings, *ap, provenance=None):
    (folder / "model").mkdir(parents=True)
    (folder / "config.yaml").write_text(settings, encoding="utf-8")
    lines = [{"epoch": n, "seconds": 45 * n, "AP": value, "AP50": 2 * value} for n, value in enumerate(ap, 1)]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (folder / "model/config.json").write_text(json.dumps({"provenance": provenance} if provenance else {}))


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """One of version 0.1, which has no provenance, and two later ones."""
    monkeypatch.chdir(tmp_path)
    old = "data: 'C:\\me\\chess\\data.yaml'\nweights: /home/me/runs/first/model\nretired: 1\n"
    write_run(tmp_path / "runs/old", old + SETTINGS % 0.01, 0.1, 0.3, 0.2)
    os.utime(tmp_path / "runs/old/config.yaml", (1_700_000_000,) * 2)
    for name, lr, day in (("猫", 0.01, 2), ("ablation/S1/seed-0", 0.002, 1)):
        known = {"date": f"2026-01-0{day}T10:00:00+00:00", "data": "chess", "fingerprint": "abcdef0123456789"}
        write_run(tmp_path / "runs" / name, SETTINGS % lr, 0.25, provenance=known | {"parent": "old"})
    write_run(tmp_path / "runs/translator", "width: 3\n", 0.0)


def test_runs_are_listed_by_date_with_the_settings_that_differ(runs, run_cli):
    old, seed, last = json.loads(run_cli("runs", "--json")[1])

    assert old == {
        "run": os.path.join("runs", "old"),  # noqa: PTH118
        "date": "2023-11-14T22:13:20+00:00",
        "data": "chess",
        "fingerprint": None,
        "parent": "first",
        "model": "team-nano",
        "minutes": 2.25,
        "epochs": 3,
        "AP": 0.3,
        "AP50": 0.6,
        "settings": {"train.lr": 0.01},
    }
    assert (seed["settings"], last["fingerprint"], last["parent"]) == (
        {"train.lr": 0.002},
        "abcdef0123456789",
        "old",
    )
    assert [run["settings"] for run in list_runs("runs/old", "runs/old/")] == [{}]
    assert [line.split()[-6:] for line in run_cli("runs")[1].splitlines()[1:]] == [
        ["-", "first", "team-nano", "2.2", "30.0", "-"],
        ["abcdef", "old", "team-nano", "0.8", "25.0", "train.lr=0.002"],
        ["abcdef", "old", "team-nano", "0.8", "25.0", "-"],
    ]


@pytest.mark.parametrize("file", ["config.yaml", "metrics.jsonl", "model/config.json"])
def test_a_damaged_run_costs_only_its_own_row(runs, run_cli, tmp_path, file):
    (tmp_path / "runs/old" / file).write_text("{[")
    status, out, err = run_cli("runs", "--json")
    assert (status, len(json.loads(out))) == (0, 2) and "old is left out" in err


def test_no_runs_and_no_such_folder(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_cli("runs", "--json")[:2] == (0, "[]\n")
    assert_refused(run_cli("runs", "absent"), "absent", "no such folder")
