"""The reference's small cases, which hold outputs of the published Team DETR code."""

import json
from dataclasses import replace

import pytest
import torch

from teamdetr.detection.core.model_info import resized_size
from teamdetr.detection.models.matching import matching_cost
from teamdetr.detection.models.paper import criterion
from teamdetr.detection.models.paper.denoising import corrupt
from teamdetr.detection.models.presets import preset
from teamdetr.detection.models.structures import Outputs, Targets, rank
from teamdetr.detection.teams import PreferenceTracker, TeamConfig, Teams, position_loss
from tests.detection.reference import matched_queries
from tests.detection.tiny import random_targets

TEAMS = Teams(TeamConfig(), 20)


@pytest.fixture(scope="module")
def parts(shared):
    return json.loads((shared / "reference" / "expected" / "team_parts.json").read_text())


def assert_same(found, wanted):
    torch.testing.assert_close(found, torch.tensor(wanted).to(found).view_as(found), atol=1e-5, rtol=1e-5)


def read_inputs(parts, label_shift=0):
    given = parts["inputs"]
    logits, boxes, anchors = (
        torch.tensor(given[k], requires_grad=True) for k in ("logits", "boxes", "anchors")
    )
    targets = [
        Targets(
            boxes=torch.tensor(t["boxes"]).view(-1, 4),
            labels=torch.tensor(t["labels"]).long() + label_shift,
            size=(1, 1),
        )
        for t in given["targets"]
    ]
    return Outputs(layer_logits=logits, layer_boxes=boxes, anchors=anchors), targets


def test_groups_and_first_anchors(parts):
    assert list(TEAMS.sizes) == parts["initial_anchors"]["group_sizes"]
    assert_same(TEAMS.initial_anchors()[:, 2:], parts["initial_anchors"]["sides"])
    case = parts["scale_groups"]
    assert TEAMS.of_objects(torch.tensor(case["boxes"])).tolist() == case["groups"]


def test_matching_cost(parts):
    outputs, targets = read_inputs(parts)
    costs = matching_cost(outputs.layer_logits, outputs.layer_boxes, targets)[-1]
    per_image = costs.split([len(t.labels) for t in targets])
    for cost, wanted in zip(per_image, parts["matching"]["cost_last_layer"], strict=True):
        assert_same(cost.T, wanted)


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("loss_team", "team-dab-detr-r50"),
        ("loss_team_no_objects", "team-dab-detr-r50"),
        ("loss_plain", "dab-detr-r50"),
        ("loss_softmax", "detr-r50"),
    ],
)
def test_matches_losses_and_gradients(parts, key, name):
    case, config = parts[key], preset(name)
    outputs, targets = read_inputs(parts, case.get("label_shift", 0))
    if key.endswith("no_objects"):
        targets = [replace(t, boxes=t.boxes[:0], labels=t.labels[:0]) for t in targets]
    matches = criterion.match_layers(outputs, targets, config, Teams(config.team, 20))
    if layers := case.get("matching") or parts["matching"].get(key.removeprefix("loss_")):
        wanted = [[query for image in layer for query in image] for layer in layers]
        assert matched_queries(matches, len(wanted[0])).tolist() == wanted
        assert matches.surplus == wanted[0].count(-1)

    terms = criterion.layer_terms(outputs, targets, matches, config)
    assert terms.keys() == case["terms"].keys()
    for term, values in terms.items():
        assert_same(values, case["terms"][term])
    total = criterion.weighted_total(terms, config)
    assert_same(total, case["total"])
    if "grad_logits" in case:
        total.backward()
        assert_same(outputs.layer_logits.grad, case["grad_logits"])
        assert_same(outputs.layer_boxes.grad, case["grad_boxes"])
        assert_same(outputs.anchors.grad, case["grad_anchors"])


def test_position_loss(parts):
    for case in parts["position_loss"]["cases"]:
        boxes, anchors = (torch.tensor(case[key], requires_grad=True) for key in ("boxes", "anchors"))
        loss = position_loss(boxes, anchors, parts["position_loss"]["threshold"])
        loss.backward()
        assert_same(loss, case["loss"])
        assert_same(boxes.grad, case["grad_boxes"])
        assert_same(anchors.grad, case["grad_anchors"])


def test_preference(parts):
    case = parts["preference"]
    logits, boxes = torch.tensor(case["logits"]), torch.tensor(case["boxes"])
    for tau, wanted in case["anchors_by_tau"].items():
        tracker = PreferenceTracker(int(tau))
        for batch in zip(logits.amax(-1).split(2), boxes.split(2), strict=True):
            tracker.update(*batch)
        assert_same(tracker.anchors(boxes[0]), wanted)


def test_postprocess(parts):
    outputs, case = read_inputs(parts)[0], parts["postprocess"]
    found = rank(outputs.logits, outputs.boxes, case["keep"])
    for image, (wanted, size) in enumerate(zip(case["detections"], case["original_sizes"], strict=True)):
        assert_same(found.scores[image], wanted["scores"])
        assert found.labels[image].tolist() == wanted["labels"]
        assert_same(found.boxes_xyxy[image] * torch.tensor(size[::-1] * 2), wanted["boxes"])


def test_resize(parts):
    for case in parts["resize"]:
        assert list(resized_size(*case["size"], case["short"], case["cap"])) == case["result"]


def test_masks(parts):
    for case in parts["masks"]:
        mask = TEAMS.mask if case["group_sizes"] else None
        if case["object_counts"]:
            config = preset("dn-detr-r50" if case["family"] == "dn" else "dino-4scale-1stage-r50")
            copies = corrupt(random_targets(case["object_counts"]), config.denoising, 3)
            mask = copies.attention_mask(case["num_queries"], mask)
        assert ["".join(map(str, row)) for row in mask.int().tolist()] == case["rows"]


def test_dino_denoising_groups(parts):
    for case in parts["dino_denoising_groups"]:
        copies = corrupt(random_targets([case["max_objects"]]), preset("dino-4scale-1stage-r50").denoising, 3)
        assert (copies.groups, copies.slots) == (case["groups"], case["slots"])
