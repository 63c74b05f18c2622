import csv
import json
import shutil

import pytest
import yaml
from PIL import Image

from teamdetr.detection.ablation.settings import SETTINGS, Result
from teamdetr.detection.ablation.summary import write_summary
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
