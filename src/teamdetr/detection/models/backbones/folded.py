"""A faster way through timm's ResNets, EfficientNets and MobileNets, with the same results up to rounding.

A batch norm that uses its stored statistics is an affine map, so it is folded into the convolution before
it. That is done at every call: nothing is kept that a change of the weights could leave behind.
"""

import os
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from teamdetr.detection.models import pointwise
from teamdetr.detection.models.backbones import winograd

_POINTWISE = ((1, 1), (1, 1), (0, 0), 1)  # kernel, stride, padding and groups
# In the classes of these modules, a norm that is registered after a convolution is all that reads it.
_KNOWN_DESIGNS = (
    "timm.layers.conv_bn_act",
    "timm.models._efficientnet_blocks",
    "timm.models.efficientnet",
    "timm.models.mobilenetv3",
    "timm.models.resnet",
)


def fold_norms(body: nn.Module) -> None:
    """In place. The modules keep their names and their tensors."""
    for parent in body.modules():
        if type(parent) is not nn.Sequential and type(parent).__module__ not in _KNOWN_DESIGNS:
            continue
        for (conv_name, conv), (norm_name, norm) in pairwise(parent.named_children()):
            if type(conv) is nn.Conv2d and type(norm) in _FOLDED_NORMS and norm.affine:
                conv.__class__ = FoldedConv2d
                norm.__class__ = _FOLDED_NORMS[type(norm)]
                pair = _Pair(parent, conv_name, conv, norm_name, norm)
                vars(conv)["pair"] = vars(norm)["pair"] = pair


@dataclass(eq=False, repr=False)
class _Pair:
    parent: nn.Module
    conv_name: str
    conv: Any
    norm_name: str
    norm: Any

    def folds(self) -> bool:
        """Not if either has been replaced, or if a hook or an exporter looks at what lies between them."""
        conv = self.conv
        norm = self.norm
        children = self.parent._modules
        if (children.get(self.conv_name), children.get(self.norm_name)) != (conv, norm):
            return False
        if norm.training or conv.bias is not None or conv.padding_mode != "zeros":
            return False
        if conv._forward_hooks or conv._backward_hooks or norm._forward_pre_hooks or norm._backward_hooks:
            return False
        is_recorded = torch.compiler.is_compiling() or torch.jit.is_tracing()
        return not is_recorded and os.environ.get("TEAMDETR_PLAIN") != "1"


class FoldedConv2d(nn.Conv2d):
    pair: _Pair

    def forward(self, input: Tensor) -> Tensor:
        if not self.pair.folds():
            return self._convolve(input, self.weight, self.bias)
        norm = self.pair.norm
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight = self.weight * scale.view(-1, 1, 1, 1)
        bias = torch.addcmul(norm.bias, norm.running_mean, scale, value=-1)
        if winograd.is_faster(input, self):
            return winograd.Convolution.apply(input, weight).add_(bias[:, None, None])
        is_pointwise = (self.kernel_size, self.stride, self.padding, self.groups) == _POINTWISE
        if is_pointwise and pointwise.is_faster(cells := input.permute(0, 2, 3, 1)):
            return pointwise.product(cells, weight.flatten(1), bias).permute(0, 3, 1, 2)
        return self._convolve(input, weight, bias)

    def _convolve(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """A depthwise kernel's gradient, or that through a strided one, is many times slower in bfloat16."""
        is_slow = weight.requires_grad or (input.requires_grad and self.stride != (1, 1))
        if self.groups > 1 and is_slow and torch.is_grad_enabled() and torch.is_autocast_enabled("cpu"):
            with torch.autocast("cpu", enabled=False):
                output = self._conv_forward(input.float(), weight, bias)
            return output.to(torch.get_autocast_dtype("cpu"))
        return self._conv_forward(input, weight, bias)


class FoldedBatchNorm2d(nn.BatchNorm2d):
    pair: _Pair

    def forward(self, input: Tensor) -> Tensor:
        return input if self.pair.folds() else super().forward(input)


class FoldedBatchNormAct2d(BatchNormAct2d):
    pair: _Pair

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.drop(x)) if self.pair.folds() else super().forward(x)


_FOLDED_NORMS: dict[type, type] = {nn.BatchNorm2d: FoldedBatchNorm2d, BatchNormAct2d: FoldedBatchNormAct2d}
