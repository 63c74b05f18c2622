import pytest
import torch
from safetensors.torch import save_file
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.ops import nms

from teamdetr.detection.core.boxes import to_xyxy
from teamdetr.detection.models.backbones.backbone import Backbone, BackboneConfig
from teamdetr.detection.models.backbones.dinov2 import Dinov2
from teamdetr.detection.models.matching import match, matching_cost
from teamdetr.detection.models.nano.proposals import Proposals, choose_distinct
from teamdetr.detection.models.nano.pyramid import fold_finest
from teamdetr.detection.models.presets import create_model
from teamdetr.errors import InputError
from tests.detection.tiny import random_targets

SMALL = {"backbone.name": "test_resnet", "width": 16, "num_queries": 10}


@pytest.fixture
def model():
    torch.manual_seed(0)
    model = create_model("team-nano", 3, SMALL, pretrained=False)
    for name, parameter in model.named_parameters():
        if "backbone" not in name:  # several layers start at zero, which would hide what they are given
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize("seed", range(4))
def test_the_chosen_proposals_are_those_that_suppression_keeps(seed):
    generator = torch.Generator().manual_seed(seed)
    places = torch.rand(10, 2, generator=generator).repeat(4, 1) + 0.01 * torch.randn(
        40, 2, generator=generator
    )
    boxes, logits = torch.cat([places, torch.full((40, 2), 0.15)], 1), torch.randn(40, 2, generator=generator)
    chosen, overlap_ahead = choose_distinct(
        Proposals(logits=logits[None], boxes=boxes[None], priors=boxes), 20, 0.5
    )
    kept = nms(to_xyxy(boxes), logits.amax(1), 0.5)
    assert chosen[0, : len(kept)].tolist() == kept.tolist()
    assert (overlap_ahead[0] > 0.5).tolist() == [False] * len(kept) + [True] * (20 - len(kept))


def test_denoising_queries_leave_the_real_queries_unchanged(model):
    pixels = torch.randn(2, 3, 64, 96)
    training, evaluation = model.train()(pixels), model.eval()(pixels)
    assert training.denoised_boxes.shape[2] == model.config.denoising_queries
    torch.testing.assert_close(training.logits, evaluation.logits)
    torch.testing.assert_close(training.boxes, evaluation.boxes)


def test_an_image_gives_the_same_alone_and_in_a_batch(model):
    pixels = torch.randn(3, 3, 72, 100)
    torch.testing.assert_close(model.eval()(pixels).boxes[1:2], model(pixels[1:2]).boxes, atol=1e-4, rtol=0)


def test_territories_deal_out_the_same_proposals_in_another_order(model):
    pixels = torch.randn(1, 3, 64, 64)
    before = model.eval()(pixels).starts[0].tolist()
    model.set_anchors(model.get_anchors().flip(0))
    after = model(pixels).starts[0].tolist()
    assert before != after
    assert sorted(before) == sorted(after)


def test_dinov2_computes_what_transformers_does_from_the_same_file(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    peer = transformers.Dinov2Model(config).eval()
    peer.save_pretrained(tmp_path)
    ours = Dinov2(
        BackboneConfig(name="vit_small_patch14_dinov2", weights=str(tmp_path / "model.safetensors")),
        (4, 8, 16, 32),
    )
    ours.load_pretrained()
    pixels = torch.randn(1, 3, 64, 96)
    with torch.no_grad():
        tokens = peer(torch.nn.functional.interpolate(pixels, (56, 84), mode="bilinear")).last_hidden_state
        late = ours.eval()(pixels)[2][:, 384:]
    torch.testing.assert_close(late.flatten(2).transpose(1, 2), tokens[:, 1:], atol=1e-4, rtol=0)

    save_file({"other": torch.zeros(1)}, tmp_path / "other.safetensors")
    ours.config = BackboneConfig(name=ours.config.name, weights=str(tmp_path / "other.safetensors"))
    with pytest.raises(InputError, match=r"other\.safetensors: these are not weights"):
        ours.load_pretrained()


@pytest.mark.parametrize("counts", [(3, 0), (0, 0)])
def test_a_step_never_asks_for_a_value_or_a_size_that_would_make_a_gpu_wait(model, counts):
    called = set()

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            name = operation.overloadpacket.__name__
            is_masked = (
                name.startswith("index")
                and isinstance(arguments[1], list)
                and any(i is not None and i.dtype == torch.bool for i in arguments[1])
            )
            called.add("masked_select" if is_masked else name)
            return operation(*arguments, **(keywords or {}))

    maps, targets = model.features(torch.randn(2, 3, 64, 64)), random_targets(counts)
    with Watching():
        loss = model.loss(model.train()(maps), targets)["loss"]
    assert loss.isfinite() and not called & {"nonzero", "masked_select", "_local_scalar_dense", "unique"}


@pytest.mark.parametrize(
    ("overrides", "fits"),
    [
        ({}, True),
        ({"decoder_layers": 3, "masks": True}, True),
        ({"width": 64}, False),
        ({"pretrained_head": False}, False),
        ({"backbone.weights": "random"}, False),
    ],
)
@pytest.mark.parametrize("name", ["team-nano", "team-pico"])
def test_the_packages_head_is_loaded_where_it_fits_and_every_class_starts_as_any_object(
    name, overrides, fits, monkeypatch
):
    monkeypatch.setattr(Backbone, "load_pretrained", lambda self: None)
    model = create_model(name, 3, overrides)
    rows = model.propose.classes.weight
    assert torch.equal(rows[0], rows[2]) == fits
    assert bool(model.propose.steps.weight.any()) == fits


def test_depthwise_kernels_can_be_left_out_of_training():
    backbone = create_model("team-pico", 3, {"backbone.frozen_depthwise": True}, pretrained=False).backbone
    trained = [kernel for kernel in backbone.parameters() if kernel.requires_grad]
    assert trained and all(kernel.shape[1] > 1 for kernel in trained)


def test_training_draws_the_matched_masks_as_prediction_draws_them():
    model = create_model("team-pico", 3, {"masks": True, "num_queries": 10}, pretrained=False).eval()
    outputs, targets = model(torch.randn(2, 3, 64, 64)), random_targets([3, 1])
    assignment = match(matching_cost(outputs.layer_logits, outputs.layer_boxes, targets), targets)
    pairs = assignment.index[1][-1], assignment.index[2][-1]
    torch.testing.assert_close(
        outputs.head_states["masks"].draw_matched(assignment, 3)[pairs], outputs.columns["masks"][pairs]
    )


@pytest.mark.parametrize("size", [(6, 10), (5, 9)], ids=["even", "odd"])
def test_the_finest_map_is_folded_in_the_order_of_pixel_unshuffle(size):
    finest, fine = torch.randn(2, 3, *size), torch.randn(2, 4, 3, 5)
    padded = torch.nn.functional.pad(finest, (0, 10 - size[1], 0, 6 - size[0]))
    assert torch.equal(fold_finest([finest, fine])[0], torch.cat([fine, torch.pixel_unshuffle(padded, 2)], 1))
