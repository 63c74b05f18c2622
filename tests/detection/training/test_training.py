import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
import yaml
from safetensors.torch import load_file

import teamdetr
from teamdetr.detection.models.paper.detr import Detr
from teamdetr.detection.teams import PreferenceTracker, TeamConfig
from teamdetr.engine.folder import read_history
from teamdetr.pretrained.weights import DownloadError
from tests.detection.quick import DAB, NANO, as_flags, scenes


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return scenes(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run long enough to learn, and its data."""
    folder = tmp_path_factory.mktemp("learned")
    data = scenes(folder / "data", train=64, val=12, test=12)
    teamdetr.train(data, epochs=10, out=folder / "run", set=NANO | {"train.validations": 3})
    return folder / "run", data


def settings_of(run):
    return yaml.safe_load((run / "config.yaml").read_text(encoding="utf-8"))


def weights_of(run):
    return load_file(run / "model" / "model.safetensors")


def test_a_run_learns_to_find_objects_in_scenes_that_it_never_saw(run):
    folder, data = run
    assert teamdetr.Detector.load(folder).evaluate(data, "test")["AP50"] > 0.6


def test_the_default_model_learns_from_two_hundred_samples(run, tmp_path):
    _, data = run
    try:
        detector = teamdetr.train(data, epochs=3, out=tmp_path, set={"report": False, "train.validations": 1})
    except DownloadError:
        pytest.skip("needs the default backbone from the Hugging Face hub")
    assert detector.evaluate(data, "test")["AP"] > 0.55


def test_a_moved_model_reproduces_its_logged_score_and_threshold(run, tmp_path):
    folder, data = run
    best = max(read_history(folder), key=lambda line: line["AP"])
    detector = teamdetr.Detector.load(shutil.copytree(folder / "model", tmp_path / "moved"), "cpu")
    scores = detector.evaluate(data, "val")
    assert scores["AP"] == pytest.approx(best["AP"], abs=1e-6)
    assert scores["per_class"] == pytest.approx(best["per_class"], abs=1e-6)
    assert detector.threshold == pytest.approx(best["threshold"])


def test_the_kept_model_has_the_anchors_that_it_scored_with_and_they_move_between_validations(run):
    folder, _ = run
    history = read_history(folder)
    anchors = [load_file(folder / line["arrays"])["anchors"] for line in history]
    best = max(range(len(history)), key=lambda index: history[index]["AP"])
    assert torch.equal(weights_of(folder)["anchors"], anchors[best])
    assert not torch.allclose(anchors[0], anchors[1])


def test_carrying_on_from_a_run_starts_at_its_score(run, tmp_path):
    folder, data = run
    still = {"train.lr": 1e-9, "report": False}
    teamdetr.train(data, weights=folder, epochs=0.1, out=tmp_path, set=still, device="cpu")
    assert read_history(tmp_path)[0]["AP"] == pytest.approx(
        max(x["AP"] for x in read_history(folder)), abs=0.01
    )


def test_a_runs_config_repeats_the_run(data, tmp_path):
    teamdetr.train(data, epochs=1, out=tmp_path / "first", set=NANO)
    teamdetr.train(config=tmp_path / "first" / "config.yaml", out=tmp_path / "second")
    torch.testing.assert_close(
        weights_of(tmp_path / "first"), weights_of(tmp_path / "second"), rtol=0, atol=0
    )


@pytest.mark.parametrize("settings", [NANO, DAB | {"team.position_radius": 1e-5}], ids=["nano", "dab"])
def test_switching_off_any_part_of_the_team_changes_training(settings, data, tmp_path):
    learned = []
    settings = settings | {"team.preference": True}
    for part in (None, "grouping", "position", "preference"):
        off = {f"team.{part}": False} if part else {}
        out = tmp_path / str(part)
        teamdetr.train(data, epochs=2, out=out, set=settings | off)
        learned.append(read_history(out)[-1]["loss"])
    assert len(set(learned)) == 4


@pytest.mark.parametrize(("settings", "name"), [(NANO, "team-nano"), (DAB, "dab-detr-r50")])
def test_no_team_trains_the_baseline(settings, name, data, tmp_path):
    detector = teamdetr.train(data, epochs=1, no_team=True, out=tmp_path, set=settings)
    assert not detector.module.config.team.enabled
    assert settings_of(tmp_path)["model"] == name


@pytest.mark.parametrize(("thaw", "changes"), [(1, False), (0.5, True)])
def test_the_backbone_trains_only_once_thawed(thaw, changes, data, tmp_path):
    for epochs in (1, 2):
        settings = NANO | {"thaw": thaw, "train.validations": 1}
        teamdetr.train(data, epochs=epochs, out=tmp_path / str(epochs), set=settings)
    short, long = weights_of(tmp_path / "1"), weights_of(tmp_path / "2")
    assert any(not torch.equal(short[key], long[key]) for key in short if "backbone" in key) == changes


def test_data_with_one_split_gets_a_validation_split_that_eval_honours(run_cli, tmp_path, messages):
    data = scenes(tmp_path / "data", train=12, val=0, test=0, format="yolo")
    status, out, _ = run_cli("train", data, "--epochs", 1, "--out", tmp_path / "run", *as_flags(NANO))
    assert status == 0
    assert "ball" in out and "AP50" in out
    assert "validation" in messages.text
    assert (tmp_path / "run" / "split.json").is_file()
    status, out, _ = run_cli("eval", tmp_path / "run", data, "--json")
    assert json.loads(out)["AP"] == pytest.approx(read_history(tmp_path / "run")[-1]["AP"], abs=1e-6)


def test_more_objects_than_queries_train_with_advice(data, tmp_path, messages):
    few = {"architecture.num_queries": 1, "team.grouping": False}
    teamdetr.train(data, epochs=1, out=tmp_path, set=NANO | few)
    assert "architecture.num_queries" in messages.text
    assert read_history(tmp_path)[-1]["skipped_steps"] == 0


def test_a_full_team_of_the_papers_model_is_reported(data, tmp_path, messages):
    settings = DAB | {"architecture.num_queries": 3, "team.overflow_cost": None}
    teamdetr.train(data, epochs=1, out=tmp_path, set=settings)
    assert "more objects of one scale" in messages.text


def test_a_model_that_learns_from_tiles_keeps_them(data, tmp_path):
    teamdetr.train(data, epochs=0.25, tile=48, out=tmp_path / "first", set=NANO)
    assert read_history(tmp_path / "first")[-1]["step"] > 1  # a quarter of the whole images is half a step
    teamdetr.train(data, weights=tmp_path / "first", epochs=0.1, out=tmp_path / "next", set={"report": False})
    assert settings_of(tmp_path / "next")["tile"] == 48
    whole = teamdetr.train(
        data, weights=tmp_path / "first", tile=0, epochs=0.1, out=tmp_path / "off", set={"report": False}
    )
    assert whole.tile is None


def test_a_tiled_model_is_validated_on_whole_images_as_eval_sees_them(run, tmp_path):
    folder, data = run
    detector = teamdetr.train(data, weights=folder, tile=56, epochs=0.05, out=tmp_path, set={"report": False})
    best = max(read_history(tmp_path), key=lambda line: line["AP"])
    scores = detector.evaluate(data)
    assert best["AP"] > 0.01 and (scores["AP"], scores["threshold"]) == pytest.approx(
        (best["AP"], best["threshold"]), abs=1e-6
    )


def test_weights_of_another_backbone_bring_nothing_that_reads_its_channels(run, tmp_path):
    folder, data = run
    other = NANO | {"architecture.backbone.name": "resnet10t", "train.lr": 1e-9}
    for name, weights in ("alone", None), ("started", folder):
        teamdetr.train(
            data, weights=weights, epochs=0.05, out=tmp_path / name, set=other | {"image_size": [64, 96]}
        )
    started, source = weights_of(tmp_path / "started"), weights_of(folder)
    torch.testing.assert_close(started["propose.hidden.weight"], source["propose.hidden.weight"])
    assert settings_of(tmp_path / "started")["preprocessing"]["mean"] == [0.485, 0.456, 0.406]
    source_model = teamdetr.Detector.load(folder).module
    assert not "standardise.0.mean".startswith(
        teamdetr.Detector.load(tmp_path / "alone").module.inherit(source_model)
    )


@pytest.mark.parametrize("name", ["swin_tiny_patch4_window7_224", "timm/test_efficientnet.r160_in1k"])
def test_a_backbone_by_name_trains_and_keeps_its_own_normalisation(name, data, tmp_path):
    settings = NANO | {"architecture.backbone.name": name, "thaw": 0.5, "train.validations": 1}
    detector = teamdetr.train(data, epochs=1, image_size=64, out=tmp_path, set=settings)
    assert read_history(tmp_path)[-1]["skipped_steps"] == 0
    assert detector.info.preprocessing.mean == timm.get_pretrained_cfg(name.removeprefix("timm/")).mean


def test_a_run_by_the_clock_scores_as_eval_does(data, tmp_path):
    detector = teamdetr.train(data, minutes=0.05, out=tmp_path, set=NANO)
    best = max(line["AP"] for line in read_history(tmp_path))
    assert detector.evaluate(data)["AP"] == pytest.approx(best, abs=1e-6)
    assert settings_of(tmp_path)["train"]["minutes"] == 0.05


def test_the_papers_anchors_are_not_extracted_before_an_epoch_is_done(data, tmp_path, monkeypatch):
    moved = []
    monkeypatch.setattr(Detr, "set_anchors", lambda self, boxes: moved.append(boxes))
    for batch_size in (1, 8):  # such a short run takes one step, and there are eight images
        teamdetr.train(
            data,
            minutes=1e-4,
            batch_size=batch_size,
            out=tmp_path / str(batch_size),
            set=DAB | {"preference_until": 1},
        )
        assert bool(moved) == (batch_size == 8)


@pytest.mark.parametrize(
    ("settings", "count"),
    [({}, 0), ({"team.preference": True}, 2), ({"preference_until": 0.75}, 3), ({"recipe": "paper"}, 4)],
)
def test_anchors_stay_where_they_are_after_preference_until(data, tmp_path, monkeypatch, settings, count):
    extractions = []
    monkeypatch.setattr(PreferenceTracker, "anchors", lambda self, anchors: extractions.append(anchors))
    settings = DAB | settings | {"train.validations": 4}
    teamdetr.train(data, epochs=4, batch_size=4, image_size=64, out=tmp_path, set=settings)
    assert len(extractions) == count


@pytest.mark.parametrize(("recipe", "overflows"), [("default", True), ("paper", False)])
def test_only_the_default_recipe_fits_the_papers_teams_and_lets_them_overflow(
    data, tmp_path, recipe, overflows
):
    team = teamdetr.train(
        data, epochs=1, image_size=64, recipe=recipe, out=tmp_path, set=DAB
    ).module.config.team
    assert (team == TeamConfig()) != overflows
    assert (team.overflow_cost is not None) == (team.cuts is not None) == overflows


def test_a_run_in_bfloat16_thaws_and_keeps_float32_weights(data, tmp_path):
    settings = NANO | {"train.precision": "bfloat16", "thaw": 0.5}
    teamdetr.train(data, epochs=2, out=tmp_path, set=settings)
    assert not any(line["skipped_steps"] for line in read_history(tmp_path))
    weights = load_file(tmp_path / "model" / "model.safetensors").values()
    assert {tensor.dtype for tensor in weights if tensor.is_floating_point()} == {torch.float32}


def test_a_run_ends_with_a_report(data, tmp_path):
    detector = teamdetr.train(data, epochs=1, out=tmp_path, set=NANO | {"report": True})
    assert detector.classes[0] in (tmp_path / "report" / "index.html").read_text(encoding="utf-8")


def test_default_absolute_cuts_shrink_with_the_image(data, tmp_path):
    settings = DAB | {"team.scale": "absolute"}
    teamdetr.train(
        data, epochs=0.25, recipe="paper", image_size=100, batch_size=2, out=tmp_path, set=settings
    )
    assert settings_of(tmp_path)["team"]["cuts"] == [16, 32]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["nowhere"], "nowhere"),
        (["{empty}"], "empty"),
        ([], "--resume"),
        (["{data}", "--model", "team-nanno"], "team-nano"),
        (["{data}", "--set", "train.lrr=1"], "train.lr"),
        (["{data}", "--set", "architecture.widht=8"], "width"),
        (["{data}", "--set", "team.tau=0"], "tau"),
        (["{data}", "--set", "augment.mosaic=2"], "mosaic"),
        (["{data}", "--masks"], "data convert"),
        (["{data}", "--masks", "--model", "detr-r50"], "boxes only"),
        (["{data}", "--recipe", "best"], "paper"),
        (["{data}", "--image-size", "3"], "image_size"),
        (["{data}", "--epochs", "1", "--minutes", "1"], "minutes"),
        (["{data}", "--weights", "{empty}"], "empty"),
    ],
)
def test_bad_input_gives_one_message_and_leaves_no_run(arguments, named, data, run_cli, tmp_path):
    (tmp_path / "empty").mkdir()
    words = [word.format(data=data, empty=tmp_path / "empty") for word in arguments]
    status, out, error = run_cli("train", *words, "--out", tmp_path / "run")
    assert (status, out, error.count("Error:")) == (2, "", 1)
    assert named in error
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("bccd", 0.3), ("potholes_yolo", 0.02)])
def test_the_defaults_learn_real_data_in_two_epochs(name, least, shared, tmp_path):
    detector = teamdetr.train(shared / "data" / name, epochs=2, out=tmp_path, set={"train.validations": 1})
    assert detector.evaluate(shared / "data" / name, "val")["AP"] > least


def test_a_stored_run_of_format_1_computes_the_same_and_its_config_still_trains(data, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures" / "nano-run-v1.zip", tmp_path / "old")
    pixels = torch.arange(3 * 64 * 96).remainder(251).div(60).sub(2).view(1, 3, 64, 96)
    outputs = teamdetr.Detector.load(tmp_path / "old", "cpu").module(pixels)
    wanted = torch.tensor(json.loads((tmp_path / "old" / "outputs.json").read_text()))
    torch.testing.assert_close(torch.cat([outputs.logits, outputs.boxes], -1)[0], wanted, atol=1e-3, rtol=0)

    teamdetr.train(data, config=tmp_path / "old" / "config.yaml", out=tmp_path / "new")
    assert settings_of(tmp_path / "new")["architecture"]["width"] == 8
