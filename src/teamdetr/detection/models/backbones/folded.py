"""A faster way through timm's ResNets, EfficientNets and MobileNets, with the same results up to rounding.

A batch norm that uses its stored statistics is an affine map, so it is folded into the convolution before
it. ``convolutions`` then computes that convolution, the sum with the shortcut and the activation together.
The modules are only read. Whatever is not recognised, or is being watched, runs as timm wrote it.
"""

import os
from operator import attrgetter
from typing import Any

import torch
from timm.layers import BatchNormAct2d
from timm.models._efficientnet_blocks import (
    ConvBnAct,
    DepthwiseSeparableConv,
    InvertedResidual,
    SqueezeExcite,
    UniversalInvertedResidual,
)
from timm.models.efficientnet import EfficientNetFeatures
from timm.models.mobilenetv3 import MobileNetV3Features
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules import module as torch_modules

from teamdetr.detection.models.backbones.convolutions import convolve

_STEM = {"conv1": nn.Conv2d, "bn1": nn.BatchNorm2d, "act1": nn.ReLU, "maxpool": nn.MaxPool2d}
_BLOCK_PARTS = {"conv": nn.Conv2d, "bn": nn.BatchNorm2d, "act": nn.ReLU, "downsample": nn.Sequential}
_KNOWN = {*_STEM.values(), nn.Identity, nn.Sequential, BasicBlock, Bottleneck}
_MOBILE_UNITS = {
    DepthwiseSeparableConv: (("conv_dw", "bn1"), ("conv_pw", "bn2")),
    InvertedResidual: (("conv_pw", "bn1"), ("conv_dw", "bn2"), ("conv_pwl", "bn3")),
    UniversalInvertedResidual: tuple(
        (f"{part}.conv", f"{part}.bn") for part in ("dw_start", "pw_exp", "dw_mid", "pw_proj")
    ),
    ConvBnAct: (("conv", "bn1"),),
}
_MOBILE_EXTRAS = ("conv_s2d", "aa", "dw_start.aa", "dw_mid.aa", "dw_end", "layer_scale", "drop_path")
_FUSED = {nn.Identity: "none", nn.ReLU: "relu", nn.SiLU: "swish", nn.Hardswish: "hardswish"}


def applies(body: Any, pixels: Tensor) -> bool:
    """Whether ``run`` may stand in for ``body(pixels)``. TEAMDETR_PLAIN=1 in the environment says no."""
    try:
        return (
            os.environ.get("TEAMDETR_PLAIN") != "1" and not _is_recorded(pixels) and _is_known(body, pixels)
        )
    except AttributeError:  # these checks read private names of PyTorch and timm, which a version may lack
        return False


def _is_known(body: Any, pixels: Tensor) -> bool:
    # Gradients in evaluation mode are for analysis, which is best served by the graph as it is written.
    is_analysed = torch.is_grad_enabled() and not body.training
    if is_analysed and (pixels.requires_grad or any(p.requires_grad for p in body.parameters())):
        return False
    if type(body) in (EfficientNetFeatures, MobileNetV3Features):
        is_plain = pixels.is_cpu and body.feature_hooks is None and not body.grad_checkpointing
        return (
            is_plain and not any(map(_is_hooked, body.modules())) and _is_foldable(body.conv_stem, body.bn1)
        )
    if any(type(getattr(body, name, None)) is not kind for name, kind in _STEM.items()):
        return False
    if getattr(body, "grad_checkpointing", True) or {"conv1", "bn1"} & set(body.return_layers):
        return False
    return not _is_hooked(body) and all(map(_is_ordinary, body.children()))


def run(body: Any, pixels: Tensor) -> list[Tensor]:
    if hasattr(body, "conv_stem"):
        return _run_mobile(body, pixels)
    x, maps = pixels, []
    for name, stage in body.items():
        if name == "act1":
            x = convolve(x, body.conv1, body.bn1)
        elif name == "maxpool":
            x = stage(x)
        elif name not in _STEM:
            for index, block in enumerate(stage):
                x = _block(block, x, is_spare=index > 0)
        if name in body.return_layers:
            maps.append(x)
    return maps


def _block(block: Any, x: Tensor, is_spare: bool) -> Tensor:
    """``is_spare`` says that nothing reads x after this block."""
    shortcut = x
    if block.downsample is not None:
        shortcut, is_spare = convolve(x, *block.downsample, activation="none"), True
    x, last = convolve(x, block.conv1, block.bn1), (block.conv2, block.bn2)
    if type(block) is Bottleneck:
        x, last = convolve(x, *last), (block.conv3, block.bn3)
    return convolve(x, *last, shortcut=shortcut, overwrite=is_spare)


def _run_mobile(body: Any, pixels: Tensor) -> list[Tensor]:
    stem_activation = getattr(body, "act1", None)  # MobileNetV3's is not a part of its norm
    x = _unit(pixels, body.conv_stem, body.bn1)
    x = stem_activation(x) if stem_activation else x
    maps = [x] if 0 in body._stage_out_idx else []
    for number, stage in enumerate(body.blocks[: max(body._stage_out_idx)], start=1):
        for block in stage:
            x = _inverted_residual(block, x)
        if number in body._stage_out_idx:
            maps.append(x)
    return maps


def _inverted_residual(block: Any, x: Tensor) -> Tensor:
    parts = [name for name in _MOBILE_UNITS.get(type(block), ()) if _is_present(block, name[0])]
    units = [attrgetter(*names)(block) for names in parts]
    is_plain = units and not any(_is_present(block, name) for name in _MOBILE_EXTRAS)
    if not (is_plain and all(_is_foldable(*unit) for unit in units)):
        return block(x)
    y = x
    for unit in units[:-1]:
        y = _unit(y, *unit)
    if type(excite := getattr(block, "se", None)) is SqueezeExcite:
        with torch.autocast("cpu", enabled=False):  # too small to gain from it
            means = F.adaptive_avg_pool2d(y, 1).to(excite.conv_reduce.weight.dtype)
            gate = excite.gate(excite.conv_expand(excite.act1(excite.conv_reduce(means)))).to(y.dtype)
        y = y * gate if gate.requires_grad else y.mul_(gate)
    elif excite is not None:
        y = excite(y)
    y = _unit(y, *units[-1])
    return (y + x if y.requires_grad else y.add_(x)) if block.has_skip else y


def _is_present(module: nn.Module, path: str) -> bool:
    for name in path.split("."):
        module = getattr(module, name, nn.Identity())
    return module is not None and type(module) is not nn.Identity


def _unit(x: Tensor, conv: nn.Conv2d, norm: Any) -> Tensor:
    return convolve(x, conv, norm, activation=_FUSED[type(getattr(norm, "act", nn.Identity()))])


def _is_foldable(conv: nn.Module, norm: Any) -> bool:
    has_activation = type(norm) is BatchNormAct2d and type(norm.act) in _FUSED
    return _is_ordinary(conv) and (has_activation or type(norm) is nn.BatchNorm2d) and not norm.training


def _is_recorded(pixels: Tensor) -> bool:
    """Exporters, compilers, operation counters and ``torch.func`` must see the ordinary operations."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or type(pixels) is not Tensor
        or pixels.is_meta
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or bool(torch_modules._global_forward_hooks or torch_modules._global_forward_pre_hooks)
    )


def _is_hooked(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in vars(module)
    )


def _is_ordinary(module: Any) -> bool:
    kind = type(module)
    if kind not in _KNOWN or _is_hooked(module):
        return False
    if kind is nn.BatchNorm2d:
        return not module.training and module.affine and module.track_running_stats
    if kind is nn.Conv2d:
        return module.bias is None and module.padding_mode == "zeros" and not isinstance(module.padding, str)
    if kind in (BasicBlock, Bottleneck):
        shortcut = None if module.downsample is None else [type(m) for m in module.downsample.children()]
        if shortcut not in (None, [nn.Conv2d, nn.BatchNorm2d]) or not all(
            type(child) is _BLOCK_PARTS.get(name.rstrip("123"), nn.Identity)
            for name, child in module._modules.items()
        ):
            return False
    return all(map(_is_ordinary, module._modules.values()))
