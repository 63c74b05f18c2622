import numpy as np
import pytest
import torch
from torch.nn import functional as F

from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.models.nano.prototypes import AXES, Prototypes, box_means
from teamdetr.detection.models.presets import create_model
from teamdetr.detection.models.structures import Targets
from teamdetr.detection.storage.importers import transfer_weights
from tests.detection.tiny import random_targets

CHANNELS = 960
WHOLE = torch.ones(1, 1, 4)
LEFT, RIGHT = [0.25, 0.5, 0.5, 1.0], [0.75, 0.5, 0.5, 1.0]
SMALL = {"backbone.name": "test_resnet", "width": 16, "num_queries": 10, "prototypes": True}


def halves(left, right):
    """A map of two cells, each of which is a direction with a little noise."""
    return torch.stack([left, right], dim=1)[None, :, None] + 0.2 * torch.randn(1, CHANNELS, 1, 2)


def test_a_boxs_mean_is_that_of_its_pixels_in_the_enlarged_map():
    maps = torch.randn(2, 5, 3, 4, generator=torch.Generator().manual_seed(0))
    pixels = F.interpolate(maps, scale_factor=10)
    boxes = torch.tensor([[17 / 40, 14 / 30, 20 / 40, 18 / 30], [1.0, 0.0, 24 / 40, 8 / 30]])
    means = box_means(maps, boxes[:, None])[:, 0]
    torch.testing.assert_close(means[0], pixels[0, :, 5:23, 7:27].mean(dim=(1, 2)))
    torch.testing.assert_close(means[1], pixels[1, :, :4, 28:].mean(dim=(1, 2)))  # partly outside


def test_only_what_is_unlike_a_class_loses_score_and_an_unseen_class_loses_none():
    torch.manual_seed(0)
    cat, dog, hammer = torch.randn(3, CHANNELS)
    prototypes, boxes = Prototypes(3), torch.tensor([LEFT, RIGHT])
    targets = [Targets(boxes=boxes, labels=torch.tensor([0, 1]), size=(32, 64))]
    prototypes.examples.fill_(50)
    for _ in range(50):
        prototypes.observe(halves(cat, dog), targets, WHOLE)
    of_cat, of_hammer = prototypes.penalty(halves(cat, hammer), boxes[None], WHOLE)[0]
    assert of_cat[0] == 0 and of_cat[1] > 1
    assert (of_hammer[:2] > 1).all()
    assert of_cat[2] == of_hammer[2] == 0


@pytest.mark.parametrize("examples", [1, 2, 5, 30])
def test_new_objects_of_a_class_with_few_examples_lose_hardly_any_score(examples):
    torch.manual_seed(0)
    kind, prototypes = 0.8 * torch.randn(CHANNELS), Prototypes(1)
    prototypes.examples.fill_(examples)
    objects = kind + torch.randn(examples + 20, CHANNELS)
    targets = [Targets(boxes=torch.tensor([LEFT]), labels=torch.tensor([0]), size=(32, 64))]
    for own in objects[:examples].repeat(60 // examples, 1):
        prototypes.observe(halves(own, own) + 0.5 * torch.randn(1, CHANNELS, 1, 1), targets, WHOLE)
    lost = [prototypes.penalty(halves(new, new), torch.tensor([[LEFT]]), WHOLE) for new in objects[examples:]]
    assert torch.stack(lost).mean() < 1


def test_the_reference_is_the_pretrained_backbone_and_never_trains():
    model = create_model("team-pico", 2, {"prototypes": True}).train()
    pixels = torch.randn(1, 3, 64, 64)
    enlarged = F.interpolate(pixels, scale_factor=2)
    torch.testing.assert_close(model.prototypes.features(enlarged), model.backbone(pixels)[-1])
    assert not any(parameter.requires_grad for parameter in model.prototypes.parameters())


def test_whitening_evens_out_the_strongest_directions():
    torch.manual_seed(0)
    features = 5 + torch.randn(2000, CHANNELS) + torch.randn(2000, 8) @ torch.randn(8, CHANNELS)
    prototypes = Prototypes(1)
    prototypes.fit_whitening(features)
    centred = (features - prototypes.centre) * prototypes.scale
    variances = np.linalg.eigvalsh(np.cov(centred.T))
    shrunk = variances + variances.mean()
    expected = variances * (shrunk[-AXES - 1] / shrunk).clip(max=1)
    whitened = centred - centred @ prototypes.axes @ prototypes.axes.T
    np.testing.assert_allclose(np.linalg.eigvalsh(np.cov(whitened.T)), expected, rtol=1e-2)


@pytest.mark.parametrize("counts", [(3, 2), (0, 0)])
def test_they_change_in_training_alone_and_act_in_evaluation_alone(counts):
    torch.manual_seed(0)
    model = create_model("team-nano", 3, SMALL, pretrained=False)
    pixels, targets = torch.randn(2, 3, 64, 64), random_targets(counts)
    model.eval()(pixels, targets=targets)
    assert not model.prototypes.means.any()
    before = model.train()(pixels, targets=targets).logits
    assert model.prototypes.means.any() == any(counts)

    model.prototypes.means.normal_()
    torch.testing.assert_close(model.train()(pixels).logits, before)
    assert (model.eval()(pixels).logits < before - 0.1).any()


def test_a_class_keeps_its_prototype_in_a_new_model():
    source, target = (create_model("team-nano", 2, SMALL, pretrained=False) for _ in range(2))
    source.prototypes.means.normal_()
    info = ModelInfo(name="old", classes=("cat", "dog"), category_ids=(1, 2), preprocessing=Preprocessing())
    transfer_weights(source, info, target, ("dog", "hen"))
    assert torch.equal(target.prototypes.means[0], source.prototypes.means[1])
    assert not target.prototypes.means[1].any()
