import shutil
from dataclasses import replace

import pytest
import torch

import teamdetr
from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.data.dataset import dataset_of
from teamdetr.detection.data.synthetic import SceneConfig, generate_dataset
from teamdetr.detection.models.presets import create_model
from teamdetr.detection.training import planning
from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.errors import InputError
from tests.detection import quick
from tests.detection.tiny import random_targets, shaken, tiny_model

OLD, NEW = SceneConfig().classes[:2]
QUIET = {"report": False, "train.validations": 2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a dataset of each class, and a run that knows the old one."""
    folder = tmp_path_factory.mktemp("classes")
    for seed, name in enumerate((OLD, NEW)):
        generate_dataset(folder / name, replace(quick.SCENES, classes=(name,)), train=32, val=8, seed=seed)
    teamdetr.train(folder / OLD, epochs=12, out=folder / "run", set=quick.NANO | QUIET)
    return folder


def stop(metrics):
    raise KeyboardInterrupt


def test_a_class_is_added_and_the_old_one_still_found(folder, tmp_path):
    before = teamdetr.Detector.load(folder / "run").evaluate(folder / OLD)["AP50"]
    options = {"weights": folder / "run", "epochs": 5, "set": QUIET, "out": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        teamdetr.train(folder / NEW, keep_classes=True, callbacks=[stop], **options)
    both = teamdetr.train(resume=tmp_path)
    assert tuple(both.classes) == (OLD, NEW)
    assert both.evaluate(folder / OLD)["AP50"] > before - 0.1 > 0.4
    assert both.evaluate(folder / NEW)["AP50"] > 0.4


def test_without_the_old_images_nothing_that_the_old_class_needs_changes(folder, tmp_path, messages):
    parent = teamdetr.Detector.load(shutil.copytree(folder / "run" / "model", tmp_path / "alone"))
    both = teamdetr.train(
        folder / NEW, weights=tmp_path / "alone", keep_classes=True, epochs=2, set=QUIET, out=tmp_path / "run"
    )
    assert "--earlier-data" in messages.text and both.info.threshold == parent.info.threshold
    for key, before in parent.module.state_dict().items():
        torch.testing.assert_close(
            both.module.state_dict()[key][: len(before)] if before.ndim else before, before
        )


@pytest.mark.parametrize(
    ("classes", "is_kept"), [("ab", True), ("ba", True), ("abc", True), ("a", False), ("c", False)]
)
def test_a_model_that_keeps_its_classes_keeps_its_image_size_and_tiles(folder, classes, is_kept):
    seen = Preprocessing(mode="stretch", size=(96, 96), tile=320)
    info = ModelInfo(name="team-nano", classes=("a", "b"), category_ids=(1, 2), preprocessing=seen)
    parent = planning.Parent(teamdetr.Detector.load(folder / "run").module, info, "first")
    asked = DetectionSettings()
    settings = planning.inherited(asked, planning.choose_model(asked, parent), dataset_of({}, classes), None)
    assert (settings.image_size, settings.tile) == (((96, 96), 320) if is_kept else (None, None))


def test_the_kept_threshold_survives_resuming(folder, tmp_path):
    alone = shutil.copytree(folder / "run" / "model", tmp_path / "alone")
    teamdetr.Detector.load(alone).save_threshold(0.123, iou=0.456)
    options = {"weights": alone, "keep_classes": True, "epochs": 2, "set": QUIET, "out": tmp_path / "run"}
    with pytest.raises(KeyboardInterrupt):
        teamdetr.train(folder / NEW, callbacks=[stop], **options)
    both = teamdetr.train(resume=tmp_path / "run")
    assert (both.threshold, both.iou) == (0.123, 0.456)


def test_dropping_a_class_is_a_warning_that_names_the_flag(folder, tmp_path, messages):
    teamdetr.train(folder / NEW, weights=folder / "run", epochs=0.25, set=QUIET, out=tmp_path)
    (warning,) = [record.message for record in messages.records if "--keep-classes" in record.message]
    assert OLD in warning
    with pytest.raises(InputError, match="--weights"):
        teamdetr.train(folder / NEW, keep_classes=True, out=tmp_path / "other")


@pytest.mark.parametrize("name", ["team-nano", "team-dn-detr-r50", "detr-r50"])
def test_a_class_that_an_image_does_not_label_is_not_taught_as_background(name):
    torch.manual_seed(0)
    shrunk = {"backbone.name": "test_resnet", "width": 32, "num_queries": 12}
    model = shaken(
        create_model(name, 3, shrunk, pretrained=False) if name == "team-nano" else tiny_model(name)
    )
    masks = [torch.tensor([True, True, True]), torch.tensor([True, True, False])]
    targets = [replace(t, is_labelled=mask) for t, mask in zip(random_targets([2, 0], 2), masks, strict=True)]
    outputs = model.train()(torch.randn(2, 3, 64, 64), None, targets)
    (gradient,) = torch.autograd.grad(model.loss(outputs, targets)["loss"], outputs.layer_logits)
    pushed_down = gradient[..., 2] > 0
    assert pushed_down[:, 0].all() and not pushed_down[:, 1].any()
    assert (gradient[:, 1, :, :2] > 0).all()
