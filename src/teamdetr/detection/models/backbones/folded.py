"""A faster way through timm's ResNets, with the same results up to rounding.

A batch norm that uses its stored statistics is an affine map, so it is folded into the convolution before
it. ``convolutions`` then computes that convolution, the sum with the shortcut and the ReLU together. The
modules are only read. Whatever is not recognised, or is being watched, runs as timm wrote it.
"""

import os
from typing import Any

import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torch.nn.modules import module as torch_modules

from teamdetr.detection.models.backbones.convolutions import convolve

_STEM = {"conv1": nn.Conv2d, "bn1": nn.BatchNorm2d, "act1": nn.ReLU, "maxpool": nn.MaxPool2d}
_BLOCK_PARTS = {"conv": nn.Conv2d, "bn": nn.BatchNorm2d, "act": nn.ReLU, "downsample": nn.Sequential}
_KNOWN = {*_STEM.values(), nn.Identity, nn.Sequential, BasicBlock, Bottleneck}


def applies(body: Any, pixels: Tensor) -> bool:
    """Whether ``run`` may stand in for ``body(pixels)``. TEAMDETR_PLAIN=1 in the environment says no."""
    if os.environ.get("TEAMDETR_PLAIN") == "1" or _is_recorded(pixels):
        return False
    if any(type(getattr(body, name, None)) is not kind for name, kind in _STEM.items()):
        return False
    if getattr(body, "grad_checkpointing", True) or {"conv1", "bn1"} & set(body.return_layers):
        return False
    # Gradients in evaluation mode are for analysis, which is best served by the graph as it is written.
    is_analysed = torch.is_grad_enabled() and not body.training
    if is_analysed and (pixels.requires_grad or any(p.requires_grad for p in body.parameters())):
        return False
    return not _is_hooked(body) and all(map(_is_ordinary, body.children()))


def run(body: Any, pixels: Tensor) -> list[Tensor]:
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
        shortcut, is_spare = convolve(x, *block.downsample, relu=False), True
    x, last = convolve(x, block.conv1, block.bn1), (block.conv2, block.bn2)
    if type(block) is Bottleneck:
        x, last = convolve(x, *last), (block.conv3, block.bn3)
    return convolve(x, *last, shortcut=shortcut, overwrite=is_spare)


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
