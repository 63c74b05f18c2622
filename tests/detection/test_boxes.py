import torch
from torchvision import ops

from teamdetr.detection.core.boxes import giou, iou, logit, to_cxcywh, to_xyxy


def test_box_arithmetic_equals_torchvision():
    torch.manual_seed(0)
    boxes = torch.rand(30, 4) + 0.01
    corners = to_xyxy(boxes)
    torch.testing.assert_close(corners, ops.box_convert(boxes, "cxcywh", "xyxy"))
    torch.testing.assert_close(to_cxcywh(corners), boxes)
    torch.testing.assert_close(iou(corners[:, None], corners, 0), ops.box_iou(corners, corners))
    torch.testing.assert_close(giou(corners[:, None], corners, 0), ops.generalized_box_iou(corners, corners))


def test_logit_inverts_the_sigmoid_and_stays_finite():
    values = torch.linspace(-5, 5, 11)
    torch.testing.assert_close(logit(values.sigmoid()), values, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        logit(torch.tensor([-0.1, 0, 1, 1.2])).exp(), torch.tensor([1e-3, 1e-3, 1e3, 1e3])
    )
