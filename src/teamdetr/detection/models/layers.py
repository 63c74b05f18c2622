"""Small parts that several detectors share."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from teamdetr.attention import sine

CLASS_PRIOR = 0.01  # every class score's first value, under the focal loss


class MLP(nn.Module):
    """Linear layers from the first of ``widths`` to the last, with ReLU between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            x = layer(x).relu()
        return last(x)


class AddNorm(nn.LayerNorm):
    """The end of a post-norm sublayer: norm(x + dropout(update))."""

    def __init__(self, width: int, dropout: float = 0.0) -> None:
        super().__init__(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, update: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x + self.dropout(update))


def class_head(width: int, num_classes: int) -> nn.Linear:
    """For the focal loss: it starts by calling nearly everything background."""
    head = nn.Linear(width, num_classes)
    nn.init.constant_(head.bias, math.log(CLASS_PRIOR / (1 - CLASS_PRIOR)))
    return head


def box_head(width: int, size_bias: float = 0.0) -> MLP:
    """Gives a correction to a reference box's logits, which starts at (0, 0, size_bias, size_bias)."""
    head = MLP(width, width, width, 4)
    weight, bias = head.layers[-1].parameters()
    nn.init.zeros_(weight)
    nn.init.zeros_(bias[:2])
    nn.init.constant_(bias[2:], size_bias)
    return head


def encode_place(places: Tensor, width: int, temperature: float = 10000.0) -> Tensor:
    """Sines of points (..., 2) or boxes (..., 4), width / 2 per coordinate, in the order y, x, w, h."""
    ordered = torch.cat([places[..., 1:2], places[..., :1], places[..., 2:]], dim=-1)
    return sine(ordered, width // 2, temperature).flatten(-2)


def xavier(module: nn.Module) -> None:
    """Draw every linear map inside ``module`` anew, as DETR does. Attention layers keep their own rules."""
    if isinstance(module, nn.Linear):
        nn.init.xavier_uniform_(module.weight)
    elif not hasattr(module, "reset_parameters"):
        for child in module.children():
            xavier(child)


def projection(channels: int, width: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    """A convolution to the model's width, and a norm of 32 groups whose statistics include padding."""
    convolution = nn.Conv2d(channels, width, kernel, stride, padding=kernel // 2)
    weight, bias = convolution.parameters()
    nn.init.xavier_uniform_(weight)
    nn.init.zeros_(bias)
    return nn.Sequential(convolution, nn.GroupNorm(math.gcd(32, width // 2), width))
