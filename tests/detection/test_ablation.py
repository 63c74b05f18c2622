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
from teamdetr.detection.ablation.running import ablate
from teamdetr.detection.ablation.summary import write_summary
from teamdetr.detection.ablation.variants import PAPER_SETTINGS, Result, Variant, parse_variant
from teamdetr.detection.models.paper.encoders import DenseEncoder
from teamdetr.engine.folder import read_history
from teamdetr.errors import InputError
from tests.detection.quick import DAB, as_flags, scenes


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return scenes(tmp_path_factory.mktemp("scenes"), train=4, val=2, test=2)


def rows_of(folder):
    return list(csv.DictReader((folder / "results.csv").read_text().splitlines()))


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
    plan = json.loads((tmp_path / "ablation.json").read_text())
    (tmp_path / "ablation.json").write_text(json.dumps({"format_version": 1, "settings": plan["settings"]}))
    assert run_cli(*command, "--seeds", 2, "--settings", "S1,S2")[0] == 0
    rows = rows_of(tmp_path)
    assert len(rows) == 4
    assert rows[0]["AP"] == "0.5"
    assert (cut_short / "model").is_dir()

    status, _, error = run_cli(*command, "--batch-size", 2)
    assert status == 2
    assert "train.batch_size" in error


def test_a_variants_text_may_hold_lists():
    variant = parse_variant(" two teams : team.cuts=[0.3], team.shares=[0.5, 0.5],model=team-pico,")
    assert variant == Variant("two teams", ["team.cuts=[0.3]", "team.shares=[0.5, 0.5]", "model=team-pico"])


def test_variants_change_a_setting_the_loss_or_the_model_and_nothing_else(data, tmp_path):
    def same_loss(model, outputs, targets, terms):
        return terms | {"mine": outputs.boxes.mean()}

    def wide_boxes(model, outputs, targets, terms):
        return terms | {"loss": terms["loss"] - 100 * outputs.boxes[..., 2].mean()}

    def with_gain(model):
        model.decoder.norm = torch.nn.Sequential(model.decoder.norm, torch.nn.PReLU())
        return model

    variants = [
        "fast:train.lr=0.01,team.position=false",
        Variant("same", loss=same_loss),
        Variant("wide", loss=wide_boxes),
        Variant("gain", model=with_gain),
    ]
    options = {"seeds": 1, "epochs": 1, "set": DAB}
    table = ablate(data, tmp_path, variants=variants, **options)

    names = ["baseline", "fast", "same", "wide", "gain"]
    weights = {name: load_file(tmp_path / name / "seed-0/model/model.safetensors") for name in names}
    key = next(key for key in weights["baseline"] if key.startswith("decoder.layers"))
    assert [row["setting"] for row in rows_of(tmp_path)] == names
    assert "AP over baseline" in table and "Paper" not in table
    assert [name for name in names if weights[name][key].equal(weights["baseline"][key])] == [
        "baseline",
        "same",
    ]
    assert "mine" in read_history(tmp_path / "same/seed-0")[0]["losses"]
    assert weights["gain"]["decoder.norm.1.weight"] != 0.25  # as PReLU starts
    assert ablate(data, tmp_path, variants=variants, **options) == table
    with pytest.raises(InputError, match=r"a variant fast whose team\.position is False"):
        ablate(data, tmp_path, variants=["fast:train.lr=0.01"], **options)


def test_the_table_gives_means_deviations_and_gains_paired_by_seed(tmp_path):
    results = [
        Result(setting, seed, dict.fromkeys(("AP", "AP50", "AP75", "APs", "APm"), ap) | {"APl": None})
        for seed in range(3)
        for place, setting in enumerate(PAPER_SETTINGS)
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
        (["--variant", "train.lr=1"], "NAME:KEY=VALUE"),
        (["--variant", "../up:train.lr=1"], "cannot name"),
        (["--variant", "a:train.lr=1", "--variant", "A:train.lr=2"], "Two variants"),
        (["--variant", "a:train.lr=1", "--variant", "b:train.rl=1"], "variant b: 'train.rl' is not"),
        (["--variant", "a:train.seed=1"], "same for all variants"),
        (["--variant", "a:architecture.loss_weights.label=2"], "setting of other models"),
        (["--weights", "runs/absent"], "no such"),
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
        return Result(PAPER_SETTINGS[place], seed, scores, [(100, ap - 0.1), (200, ap)])

    results = [
        result(place, seed, 0.2 + 0.01 * (seed + 1) * (place > 0)) for seed in range(3) for place in (0, 4)
    ]
    low, high = stats.ttest_rel([21, 22, 23], [20] * 3).confidence_interval()
    assert (
        f"| S5 | {low:+.1f} to {high:+.1f} | {low:+.1f} to {high:+.1f} | {low:+.1f} to {high:+.1f} | 180 |"
        in write_summary(results, "title", tmp_path)
    )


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
    frozen |= {"train.epochs": 4, "train.validations": 2}
    options = {"weights": tmp_path / "source", "set": DAB | frozen, "seeds": 1, "last_validation": True}
    ablate(data, tmp_path / "runs", settings=["S1"], **options)
    first, calls[:] = len(calls), []
    table = ablate(data, tmp_path / "runs", settings=["S1", "s5"], **options)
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
