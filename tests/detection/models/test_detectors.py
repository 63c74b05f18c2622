"""What every one of the paper's detectors must do, shrunk."""

import copy
import json

import pytest
import torch
from torchvision.ops import box_iou

from teamdetr.detection.core.boxes import to_xyxy
from teamdetr.detection.models.paper.config import DetrConfig
from teamdetr.detection.models.paper.denoising import DenoisingConfig, corrupt
from teamdetr.detection.models.presets import PRESETS, create_model, outline, preset
from teamdetr.detection.models.structures import Targets
from teamdetr.errors import InputError
from tests.detection.tiny import random_targets, shaken, tiny_model

PAPER = [name for name, config in PRESETS.items() if isinstance(config, DetrConfig)]
DISTINCT = [name for name in PAPER if "r101" not in name]  # shrunk, R101 is R50
FAMILIES = [*PAPER[:3], "team-dab-detr-r50", "team-dn-detr-r50", "team-dino-4scale-1stage-r50"]


def scenes():
    """Three images with an object of each scale between them; an object's colour is its class."""
    objects = [[(0, 4, 4, 15, 15), (1, 28, 24, 60, 60)], [(2, 36, 6, 56, 26)], [(1, 6, 30, 26, 50)]]
    pixels, targets = torch.zeros(3, 3, 64, 64), []
    for image, rows in zip(pixels, objects, strict=True):
        for label, x1, y1, x2, y2 in rows:
            image[label, y1:y2, x1:x2] = 2
        boxes = torch.tensor([[(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1] for _, x1, y1, x2, y2 in rows])
        targets.append(
            Targets(boxes=boxes / 64, labels=torch.tensor([row[0] for row in rows]), size=(64, 64))
        )
    return pixels, targets


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in FAMILIES else pytest.mark.slow) for n in DISTINCT]
)
def test_overfits_a_few_images(name):
    model, (pixels, targets), steps = tiny_model(name), scenes(), 120
    maps = [(level - level.mean()) / level.std() for level in model.backbone.requires_grad_(False)(pixels)]
    model.backbone.forward = lambda _: maps  # frozen, so computed once
    optimiser = torch.optim.AdamW(model.parameters(), lr=4e-3, betas=(0.8, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    for _ in range(steps):
        optimiser.zero_grad()
        model.loss(model(pixels, None, targets), targets)["loss"].backward()
        optimiser.step()
        schedule.step()

    found = model.postprocess(model.eval()(pixels))
    for image, truth in enumerate(targets):
        count = len(truth.labels)
        overlap, best = box_iou(to_xyxy(truth.boxes), found.boxes_xyxy[image, :count]).max(1)
        assert overlap.min() > 0.7
        assert torch.equal(found.labels[image, best], truth.labels)


@pytest.mark.parametrize("name", DISTINCT)
@pytest.mark.parametrize("counts", [(0, 0), (0, 15)], ids=["no objects", "more objects than queries"])
def test_every_parameter_gets_a_finite_gradient(name, counts):
    model, targets = tiny_model(name), random_targets(counts)
    terms = model.loss(model(torch.randn(2, 3, 64, 64), None, targets), targets)
    terms["loss"].backward()
    assert terms["loss"] > 0
    assert (terms["l1"] > 0) == any(counts)
    assert terms["surplus"] >= sum(counts) - 12
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_tracing_an_empty_padding_mask_and_batch_mates_change_nothing(name):
    model, pixels = shaken(tiny_model(name)).eval(), torch.randn(2, 3, 70, 100)
    plain = model(pixels)
    traced = copy.deepcopy(model)(pixels[1:], torch.zeros(1, 70, 100, dtype=torch.bool), trace=True)
    torch.testing.assert_close(traced.layer_logits, plain.layer_logits[:, 1:], atol=1e-4, rtol=0)
    torch.testing.assert_close(traced.layer_boxes, plain.layer_boxes[:, 1:], atol=1e-4, rtol=0)
    assert (len(plain.traces), len(traced.traces)) == (0, 2)
    for look in traced.traces:
        torch.testing.assert_close(look.weights.sum(-1), torch.ones(1, 12))
        assert look.points.shape == (*look.weights.shape, 2)


@pytest.mark.parametrize("name", FAMILIES[:4])
@torch.no_grad()
def test_no_query_looks_at_padding(name):
    padding = torch.zeros(1, 64, 128, dtype=torch.bool)
    padding[..., 64:] = True
    look = tiny_model(name).eval()(torch.randn(1, 3, 64, 128), padding, trace=True).traces[-1]
    assert look.grid == (2, 4)
    assert torch.equal(look.weights > 0, look.points[..., 0] < 0.5)


@pytest.mark.parametrize("name", FAMILIES)
def test_boxes_and_losses_stay_float32_under_autocast(name):
    model, targets = shaken(tiny_model(name)), random_targets([2, 1])
    with torch.autocast("cpu", torch.bfloat16):
        outputs = model(torch.randn(2, 3, 64, 64), torch.zeros(2, 64, 64, dtype=torch.bool), targets)
        terms = model.loss(outputs, targets)
    assert {tensor.dtype for tensor in [outputs.boxes, *terms.values()]} == {torch.float32}
    assert terms["loss"].isfinite()


@pytest.mark.parametrize("name", ["team-dn-detr-r50", "dino-4scale-1stage-r50"])
@torch.no_grad()
def test_denoising_queries_leave_the_ordinary_ones_unchanged(name):
    model, pixels = shaken(tiny_model(name)), torch.randn(2, 3, 64, 64)
    with_copies, without = model(pixels, None, random_targets([3, 1])), model(pixels)
    assert with_copies.denoised.layer_boxes.shape[2] > 0
    torch.testing.assert_close(with_copies.layer_logits, without.layer_logits, atol=1e-4, rtol=0)


def test_denoising_noise_has_the_published_distribution():
    torch.manual_seed(0)
    box = Targets(boxes=torch.tensor([[0.5, 0.5, 0.2, 0.2]]), labels=torch.tensor([7]), size=(1, 1))
    copies = corrupt([box], DenoisingConfig(slots=8000), num_classes=91)
    moves = (to_xyxy(copies.boxes[0]) - to_xyxy(box.boxes)) / 0.1
    for distances, low in ((moves[::2].abs(), 0), (moves[1::2].abs(), 1)):  # positives, then negatives
        quantiles = torch.linspace(0, 1, 5)
        torch.testing.assert_close(distances.quantile(quantiles), low + quantiles, atol=0.02, rtol=0)
    assert moves.sign().mean().abs() < 0.02
    assert (copies.labels != 7).float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert copies.labels.unique().tolist() == list(range(91))


@torch.no_grad()
def test_moving_one_teams_anchor_leaves_the_other_teams_alone():
    model, pixels = shaken(tiny_model("team-dab-detr-r50")).eval(), torch.randn(1, 3, 64, 64)
    before, anchors = model(pixels).logits[0], model.get_anchors()
    anchors[0] = 0.9
    model.set_anchors(anchors)
    assert torch.equal((model(pixels).logits[0] != before).any(-1), model.teams.of_query == 0)


@pytest.mark.parametrize("name", ["dab-detr-r50", "team-dab-detr-r50"])
def test_an_untrained_model_predicts_the_anchors_that_it_was_given(name):
    model, anchors = tiny_model(name), 0.1 + 0.8 * torch.rand(12, 4)
    model.set_anchors(anchors)
    torch.testing.assert_close(model(torch.randn(1, 3, 64, 64)).boxes[0], anchors)


@pytest.mark.parametrize("name", [name for name in PAPER if name.startswith("team-")])
def test_a_team_model_has_exactly_its_baselines_parameters(name):
    baseline = preset(name, team=False)
    assert baseline == preset(name.removeprefix("team-"))
    shapes = [{k: p.shape for k, p in outline(c).named_parameters()} for c in (preset(name), baseline)]
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("team-dab-r50", {}, "Did you mean 'team-dab-detr-r50'"),
        ("detr-r50", {"team.grouping": True}, "anchor boxes"),
        ("dab-detr-r50", {"width": 100}, "multiple"),
        ("team-dab-detr-r50", {"num_queries": 2}, "at least as many queries"),
        ("anchor-detr-r50", {"num_queries": 100}, "multiple"),
    ],
)
def test_impossible_models_are_refused(name, overrides, message):
    with pytest.raises(InputError, match=message):
        create_model(name, 3, overrides, pretrained=False)


def test_the_models_command_counts_parameters_and_products(run_cli):
    status, out, _ = run_cli("models", "--json")
    listed = {entry["name"]: entry for entry in json.loads(out)}
    assert (status, list(listed)) == (0, list(PRESETS))
    for name in PAPER:  # the paper states no image size, so its figures are only a rough oracle
        if listed[name]["paper_gflops"]:
            assert listed[name]["gflops"] == pytest.approx(listed[name]["paper_gflops"], rel=0.15)
    assert listed["detr-r50"]["parameters"] == 41_524_768
    assert listed["team-dab-detr-r50"]["parameters"] == 43_671_517


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_exports_to_onnx_at_any_batch_size(name):
    pytest.importorskip("onnxruntime")

    class Plain(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = shaken(tiny_model(name))

        def forward(self, pixels, padding):
            outputs = self.model(pixels, padding)
            return outputs.logits, outputs.boxes

    plain, pixels, padding = (
        Plain().eval(),
        torch.randn(3, 3, 64, 96),
        torch.zeros(3, 64, 96, dtype=torch.bool),
    )
    padding[0, :, 60:] = True
    shapes = [{0: torch.export.Dim.DYNAMIC}] * 2
    program = torch.onnx.export(plain, (pixels[:2], padding[:2]), dynamic_shapes=shapes, verbose=False)
    for count in (1, 3):
        batch = pixels[:count], padding[:count]
        torch.testing.assert_close(tuple(program(*batch)), plain(*batch), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("stride", "grid"), [(8, (8, 12)), (16, (4, 6)), (32, (2, 3))])
def test_stride_chooses_the_map_that_queries_read(stride, grid):
    settings = {"backbone.name": "test_resnet", "encoder_layers": 1, "decoder_layers": 1, "stride": stride}
    model = create_model("dab-detr-r50", 2, settings, pretrained=False).eval()
    assert model(torch.rand(1, 3, 64, 96), trace=True).traces[0].grid == grid


@pytest.mark.parametrize(("name", "stride"), [("dab-detr-r50", 4), ("dino-4scale-1stage-r50", 16)])
def test_a_stride_that_the_model_cannot_read_is_refused(name, stride):
    with pytest.raises(InputError, match="stride is 8, 16 or 32"):
        create_model(name, 2, {"stride": stride}, pretrained=False)


@pytest.mark.parametrize(
    "name", ["detr-r50", "conditional-detr-r50", "team-dab-detr-r50", "team-dn-detr-r50"]
)
def test_a_narrow_decoder_reads_a_frozen_encoder_or_its_cached_output_alike(name):
    model = shaken(tiny_model(name, frozen_encoder=True, decoder_width=16)).eval()
    pixels = torch.randn(2, 3, 64, 96)
    direct, cached = model(pixels), model(model.features(pixels))
    torch.testing.assert_close(direct.logits, cached.logits)
    assert model.decoder.class_head.in_features == 16
    trained = {key.split(".")[0] for key, weights in model.named_parameters() if weights.requires_grad}
    assert trained == {"narrowing", "decoder"}
    for wrong in {"decoder_width": 16}, {"decoder_width": 24, "frozen_encoder": True}:
        with pytest.raises(InputError, match="needs frozen_encoder, and is a multiple of 16"):
            tiny_model(name, **wrong)
