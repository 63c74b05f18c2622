import csv
import json
import shutil

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from safetensors.torch import load_file
from scipy import stats

import teamdetr
from teamdetr.detection.ablation.roles import measure
from teamdetr.detection.ablation.running import run_ablation
from teamdetr.detection.ablation.settings import SETTINGS, Result
from teamdetr.detection.ablation.summary import write_summary
from teamdetr.detection.models.paper.encoders import DenseEncoder
from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.engine.folder import read_history
from teamdetr.settings import collect
from tests.detection.quick import DAB, as_flags, scenes


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return scenes(tmp_path_factory.mktemp("scenes"), train=4, val=2, test=2)


def test_an_ablation_runs_the_papers_five_settings_and_continues_where_it_stopped(data, run_cli, tmp_path):
    command = ["ablate", data, "--epochs", 1, "--out", tmp_path, *as_flags(DAB)]
    status, out, _ = run_cli(*command, "--seeds", 1)
    assert status == 0
    assert "team-dab-detr-r50, test split; one seed" in out
    parts = []
    for name in ("S1", "S2", "S3", "S4", "S5"):
        team = yaml.safe_load((tmp_path / name / "seed-0" / "config.yaml").read_text("utf-8"))["team"]
        parts.append((team["grouping"] and team["scale"], team["position"], team["preference"]))
    assert parts == [
        (False, False, False),
        ("absolute", False, False),
        ("relative", False, False),
        ("relative", True, False),
        ("relative", True, True),
    ]

    finished = tmp_path / "S1" / "seed-0" / "scores.json"
    finished.write_text(json.dumps(json.loads(finished.read_text()) | {"AP": 0.5}))
    cut_short = tmp_path / "S2" / "seed-0"
    (cut_short / "scores.json").unlink()
    for name in ("model", "checkpoint"):
        shutil.rmtree(cut_short / name)
    assert run_cli(*command, "--seeds", 2)[0] == 0
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert len(rows) == 10
    assert rows[0]["AP"] == "0.5"
    assert (cut_short / "model").is_dir()

    status, _, error = run_cli(*command, "--batch-size", 2)
    assert status == 2
    assert "train.batch_size" in error


def test_the_table_gives_means_deviations_and_gains_paired_by_seed(tmp_path):
    results = [
        Result(setting, seed, dict.fromkeys(("AP", "AP50", "AP75", "APs", "APm"), ap) | {"APl": None})
        for seed in range(3)
        for place, setting in enumerate(SETTINGS)
        for ap in [0.20 + 0.02 * seed + 0.01 * place]
    ]
    last_row = write_summary(results, "title", tmp_path).splitlines()[-1].split(" | ")
    assert last_row[1] == "26.0 ± 2.0"
    assert last_row[-3:] == ["-", "+4.0 ± 0.0", "35.3 (+1.6) |"]
    with Image.open(tmp_path / "plot.png") as plot:
        assert len(plot.getcolors(10**6)) > 10


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--model", "detr-r50"], "has no teams"),
        (["--model", "team-nan"], "team-nano"),
        (["--set", "team.position=false"], "team.position"),
    ],
)
def test_what_cannot_be_ablated_is_refused(arguments, named, data, run_cli, tmp_path):
    status, _, error = run_cli("ablate", data, "--out", tmp_path / "out", *arguments)
    assert status == 2
    assert named in error
    assert not (tmp_path / "out").exists()


def test_a_gain_gets_students_interval_and_the_step_at_which_it_passes_the_baseline(tmp_path):
    def result(place, seed, ap):
        scores = dict.fromkeys(("AP", "AP50", "AP75", "APs", "APm", "APl"), ap)
        return Result(SETTINGS[place], seed, scores, [(100, ap - 0.1), (200, ap)])

    results = [
        result(place, seed, 0.2 + 0.01 * (seed + 1) * (place > 0)) for seed in range(3) for place in (0, 4)
    ]
    low, high = stats.ttest_rel([21, 22, 23], [20] * 3).confidence_interval()
    assert f"| S5 | {low:+.1f} to {high:+.1f} | 180 |" in write_summary(results, "title", tmp_path)


def test_roles_are_spreads_within_queries_and_the_share_of_objects_that_switch():
    boxes = np.array([[0.1, 0.5, 0.1, 0.1], [0.3, 0.5, 0.4, 0.4], [0.9, 0.9, 0.8, 0.8], [0.5, 0.5, 0.1, 0.1]])
    logged = [{"object_boxes": boxes, "object_queries": np.array(q)} for q in ([0, 1, 2, -1], [0, 0, 2, -1])]
    spreads = {"scale_spread": np.std([0, 2], ddof=1), "centre_spread": np.std([0.1, 0.3], ddof=1)}
    assert measure(logged) == pytest.approx(spreads | {"switching": 0.25})


def test_runs_on_a_frozen_encoder_share_its_cached_output_and_train_only_the_decoder(
    data, tmp_path, monkeypatch
):
    teamdetr.train(data, epochs=1, out=tmp_path / "source", set=DAB)
    calls, encode = [], DenseEncoder.forward
    monkeypatch.setattr(DenseEncoder, "forward", lambda *given: calls.append(1) or encode(*given))
    frozen = {"architecture.frozen_encoder": True, "cached_views": 2, "log_assignments": True}
    frozen |= {"data": data, "weights": tmp_path / "source", "train.epochs": 4, "train.validations": 2}
    common = collect(DetectionSettings, DAB | frozen)
    table = run_ablation(common, 1, tmp_path / "runs", ["S1"], last_validation=True)
    first, calls[:] = len(calls), []
    table = run_ablation(common, 1, tmp_path / "runs", ["S1", "s5"], last_validation=True)
    assert first - len(calls) == 4 * 2 + 2  # the views and the validation images, once
    assert "change query" in table and "S3" not in table

    source, trained = (
        load_file(tmp_path / run / "model/model.safetensors") for run in ("source", "runs/S5/seed-0")
    )
    assert {key.split(".")[0] for key in source if not torch.equal(source[key], trained[key])} == {"decoder"}
    scores = teamdetr.Detector.load(tmp_path / "runs/S5/seed-0").evaluate(data, "val")
    assert scores["AP"] == pytest.approx(
        max(x["AP"] for x in read_history(tmp_path / "runs/S5/seed-0")), abs=0.01
    )
