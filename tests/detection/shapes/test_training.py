from dataclasses import replace

import pytest
import torch

import teamdetr
from teamdetr.detection.training.shapes import suited_settings
from tests.detection import quick
from tests.detection.export.models import shrunk
from tests.detection.predicting.stand_ins import assert_refused
from tests.detection.shapes.darts import dart_samples, objects_of, write_darts
from tests.detection.tiny import random_targets
from tests.detection.training import commands


def test_without_the_flag_a_line_names_it_and_without_the_shapes_the_flag_is_refused(tmp_path, run_cli):
    data = write_darts(tmp_path / "data", train=4, val=2)
    status, _, said = run_cli(
        *commands.words(data, "--epochs", 1, "--out", tmp_path / "run", settings=commands.NANO)
    )
    assert status == 0 and "add --rotated" in said and "add --keypoints" in said
    assert teamdetr.Detector.load(tmp_path / "run").info.columns == ()

    boxes = quick.scenes(tmp_path / "boxes")
    for flag in ("--rotated", "--keypoints"):
        status, _, said = run_cli("train", boxes, flag, "--out", tmp_path / "none")
        assert status == 2 and f"train without {flag}" in said
        assert_refused(
            run_cli("train", data, flag, "--model", "dab-detr-r50", "--out", tmp_path / "x"), "boxes only"
        )


def test_an_interrupted_run_ends_as_an_unbroken_one(tmp_path):
    class Interrupt(teamdetr.Callback):
        def on_validation(self, *_):
            raise KeyboardInterrupt

    data = write_darts(tmp_path / "data", train=8, val=2)
    options = {
        "rotated": True,
        "keypoints": True,
        "epochs": 2,
        "set": commands.NANO | {"train.validations": 2},
    }
    teamdetr.train(data, out=tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        teamdetr.train(data, out=tmp_path / "broken", callbacks=[Interrupt()], **options)
    teamdetr.train(resume=tmp_path / "broken")
    commands.assert_identical(tmp_path / "broken", tmp_path / "whole")


def test_images_take_quarter_turns_only_if_the_points_head_any_way(tmp_path):
    any_way = dart_samples(tmp_path, 20)
    level = [
        s.with_objects(objects_of([(48, 32, 40, 12, 180 * (n % 2) + n)], (96, 64)))
        for n, s in enumerate(any_way)
    ]
    assert suited_settings(any_way, ["rotated"])["augment"] == {"rotate": 10}
    assert [bool(suited_settings(data, ["keypoints"])) for data in (any_way, level)] == [True, False]


@pytest.mark.slow
def test_a_box_model_goes_on_to_learn_both(tmp_path):
    data = write_darts(tmp_path / "data", train=64, val=8, test=16)
    teamdetr.train(data, epochs=4, out=tmp_path / "boxes", set=quick.NANO | {"train.validations": 1})
    settings = {"report": False, "train.validations": 1}
    detector = teamdetr.train(
        data,
        weights=tmp_path / "boxes",
        rotated=True,
        keypoints=True,
        epochs=14,
        out=tmp_path / "both",
        set=settings,
    )
    scores = detector.evaluate(data, "test")
    assert scores["rotated"]["AP75"] > 0.5 and scores["keypoints"]["median_pixel_error"] < 2.5


def test_a_batch_without_objects_gives_every_weight_of_the_heads_a_finite_gradient():
    model = shrunk("shapes")[0].train()
    columns = {"rotated": torch.zeros(0, 3, 2), "keypoints": torch.zeros(0, 3, 3)}
    targets = [replace(nothing, columns=columns) for nothing in random_targets([0, 0])]
    terms = model.loss(model(torch.randn(2, 3, 64, 96)), targets)
    terms["loss"].backward()
    assert terms["rotated"] == terms["keypoints"] == 0
    assert all(p.grad.isfinite().all() for head in model.heads.values() for p in head.parameters())
