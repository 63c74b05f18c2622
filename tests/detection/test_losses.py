import pytest
import torch
from torch.nn import functional as F
from torchvision.ops import generalized_box_iou_loss, sigmoid_focal_loss

from teamdetr.detection.core.boxes import to_xyxy
from teamdetr.detection.models import losses
from teamdetr.detection.models.structures import Assignment
from tests.detection.tiny import random_targets

IMAGES, QUERIES = [0, 0, 1], [4, 1, 2]


@pytest.fixture
def matches():
    torch.manual_seed(0)
    return Assignment.of(torch.tensor([IMAGES, QUERIES, [0, 1, 2]])[:, None], random_targets([2, 1]))


def test_focal_loss_equals_torchvision_even_on_extreme_logits(matches):
    logits = 30 * torch.randn(2, 6, 3)
    truth = torch.zeros_like(logits)
    truth[IMAGES, QUERIES, matches.labels[0]] = 1
    expected = sigmoid_focal_loss(logits, truth, reduction="sum")
    torch.testing.assert_close(losses.focal_loss(logits[None], matches)[0], expected)


def test_softmax_loss_equals_weighted_cross_entropy(matches):
    logits, truth = torch.randn(2, 6, 4), torch.full((2, 6), 3)
    truth[IMAGES, QUERIES] = matches.labels[0]
    expected = F.cross_entropy(logits.transpose(1, 2), truth, torch.tensor([1, 1, 1, 0.1]))
    torch.testing.assert_close(losses.softmax_loss(logits[None], matches)[0], expected)


def test_box_losses_equal_torchvision(matches):
    boxes = torch.rand(2, 6, 4)
    l1, giou = losses.box_losses(boxes[None], matches, 1e-7)
    pairs = boxes[IMAGES, QUERIES], matches.boxes[0]
    torch.testing.assert_close(l1[0], F.l1_loss(*pairs, reduction="sum"))
    torch.testing.assert_close(giou[0], generalized_box_iou_loss(*map(to_xyxy, pairs), reduction="sum"))
