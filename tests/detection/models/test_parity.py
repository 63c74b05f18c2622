"""Every detector of the paper against the published programs, through the real importer."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from teamdetr.detection.models.paper import criterion, denoising
from teamdetr.detection.models.presets import preset
from teamdetr.detection.storage.importers import open_model
from teamdetr.detection.storage.importers.published import own_keys
from tests.detection.reference import NAMES, Vector, matched_queries


@pytest.fixture(scope="module", params=NAMES)
def case(request, shared, tmp_path_factory):
    vector = Vector(shared, request.param)
    path = vector.write_checkpoint(tmp_path_factory.mktemp("published") / "checkpoint.pth")
    model, info = open_model(path)
    path.unlink()
    assert (info.name, model.config) == (request.param, preset(request.param))
    return vector, model


def assert_near(found, wanted, tolerance):
    np.testing.assert_allclose(found.detach().numpy(), wanted, atol=tolerance, rtol=0)


def test_parameters_are_those_of_the_published_model(case):
    vector, model = case
    assert vector.manifest["parameters"] == {
        "total": sum(p.numel() for p in model.parameters()),
        "trained": sum(p.numel() for p in model.parameters() if p.requires_grad),
    }


@torch.no_grad()
def test_outputs(case):
    vector, model = case
    want, seen = vector.want, {}
    with model.encoder.register_forward_hook(
        lambda _, given, memory: seen.update(maps=given[0], memory=memory)
    ):
        outputs = model.eval()(*vector.batch())

    memory = seen["memory"]
    is_grid = model.config.family == "anchor"
    cells, padding = (memory.grid, memory.is_padding) if is_grid else (memory.cells, memory.padding)
    assert_near(seen["maps"][-1][:, ::128], want["features"], 1e-3)
    assert_near(cells.flatten(1, -2)[..., ::32], want["memory"], 1e-3)
    assert np.array_equal(padding.flatten(1), want["memory_padding"])
    assert_near(outputs.layer_boxes[0], want["boxes_first"], 2e-4)
    assert_near(outputs.boxes, want["boxes"], 2e-4)
    assert_near(outputs.logits[..., ::13], want["logits"], 3e-3)
    assert_near(outputs.logits.amax(-1), want["logits_max"], 3e-3)

    found = model.postprocess(outputs)
    scale = torch.tensor(want["original_sizes"]).flip(1).repeat(1, 2)[:, None]
    assert_near(found.scores, want["det_scores"], 3e-4)
    assert np.array_equal(found.labels[:, :5], want["det_labels"])
    assert_near(found.boxes_xyxy[:, :5] * scale, want["det_boxes"], 0.1)


def test_training_step(case, monkeypatch):
    vector, model = case
    want, targets, config = vector.want, vector.targets(), model.config
    if "dn_labels" in want:
        monkeypatch.setattr(denoising, "corrupt", recorded_noise(want, denoising.corrupt))
    switch_dropout_off(model.train())

    outputs = model(*vector.batch(), targets)
    matches = criterion.match_layers(outputs, targets, config, model.teams)
    assert np.array_equal(matched_queries(matches, len(want["target_labels"])), want["matches"])
    terms = criterion.layer_terms(outputs, targets, matches, config)
    assert {f"loss_{name}" for name in [*terms, "total"]} == {key for key in want if key.startswith("loss_")}
    for name, term in terms.items():
        np.testing.assert_allclose(term.detach(), want[f"loss_{name}"], rtol=1e-3, err_msg=name)
    total = model.loss(outputs, targets)["loss"]
    assert total.item() == pytest.approx(want["loss_total"], rel=1e-3)

    total.backward()
    gradients = {key: p.grad for key, p in model.named_parameters() if p.requires_grad}
    if "grad_anchors" in want:
        found = gradients["decoder.points" if config.family == "anchor" else "decoder.anchors"].numpy()
        assert np.linalg.norm(found - want["grad_anchors"]) <= 0.01 * np.linalg.norm(want["grad_anchors"])
    floor = 1e-5 * np.linalg.norm(want["grad_norms"])
    for key, wanted in zip(want["grad_keys"], want["grad_norms"], strict=True):
        norm = torch.cat([gradients.pop(own).flatten() for own in own_keys(key, config.family)]).norm()
        assert abs(norm.item() - wanted) <= 0.05 * wanted + floor, key
    assert not gradients


def recorded_noise(want, corrupt):
    """``corrupt``, with the reference's labels and draws for its own. Layout and arithmetic remain ours."""

    def replay(targets, config, num_classes):
        labels, draws = torch.tensor(want["dn_labels"]).long(), torch.tensor(want["dn_draws"])
        move = denoising.move_boxes
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(denoising, "move_boxes", lambda boxes, _, config: move(boxes, draws, config))
            copies = corrupt(targets, config, num_classes)
        assert torch.equal(copies.labels >= 0, labels >= 0)
        assert_near(copies.boxes[labels >= 0], want["dn_boxes"][want["dn_labels"] >= 0], 1e-6)
        return replace(copies, labels=labels)

    return replay


def switch_dropout_off(model):
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        elif isinstance(getattr(module, "dropout", None), float):
            module.dropout = 0.0
