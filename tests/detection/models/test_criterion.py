"""What the loss of a step costs, counted in operations, and the precision that it keeps."""

from dataclasses import replace

import pytest
import torch
from torch.overrides import TorchFunctionMode

from tests.detection.tiny import random_targets, shaken, tiny_model

TO_HOST = {"cpu", "item", "tolist", "nonzero", "__bool__", "__int__", "__float__"}


class Work(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.numbers, self.transfers = 0, []

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **(keywords or {}))
        self.numbers += result.numel() if isinstance(result, torch.Tensor) else 0
        self.transfers += TO_HOST & {getattr(function, "__name__", "")}
        return result


@pytest.mark.parametrize("name", ["detr-r50", "team-dab-detr-r50"])
def test_the_loss_grows_in_proportion_to_the_batch_and_reaches_the_host_once(name):
    model, numbers = tiny_model(name), []
    for images in (2, 16):
        outputs, targets = model(torch.randn(images, 3, 32, 32)), random_targets([3] * images)
        with Work() as work:
            model.loss(outputs, targets)
        assert work.transfers == ["cpu"]
        numbers.append(work.numbers)
    assert 7 < numbers[1] / numbers[0] <= 8


@pytest.mark.parametrize("name", ["detr-r50", "team-dab-detr-r50"])
def test_autocast_leaves_matching_and_losses_in_float32(name):
    model, targets = shaken(tiny_model(name)), random_targets([4, 0, 7])
    outputs = model(torch.randn(3, 3, 32, 32))
    logits, boxes = outputs.layer_logits.bfloat16(), outputs.layer_boxes.bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        found = model.loss(replace(outputs, layer_logits=logits, layer_boxes=boxes), targets)
    wanted = model.loss(replace(outputs, layer_logits=logits.float(), layer_boxes=boxes.float()), targets)
    torch.testing.assert_close(found, wanted, atol=0, rtol=0)
