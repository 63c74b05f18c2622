"""activation(norm(convolution(x)) + shortcut) for a fixed norm, by the fastest kernel at hand."""

from functools import cache, cached_property
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.detection.models.backbones import winograd
from teamdetr.runtime.cpu import has_fast_bfloat16

# With fewer channels Winograd's transforms cost what it saves; with fewer tiles, reading its filters does.
_WINOGRAD_CHANNELS = 64
_WINOGRAD_TILES = 20
_WINOGRAD_TRAINING_CHANNELS = 128
_WINOGRAD_TRAINING_TILES = 40
_WINOGRAD_MAX_TILES = 40_000  # its tables take 6 kB a tile
_ACTIVATIONS: dict[str, Any] = {
    "none": lambda y, inplace: y,
    "relu": F.relu,
    "swish": F.silu,
    "hardswish": F.hardswish,
}


def convolve(
    x: Tensor,
    conv: nn.Conv2d,
    norm: Any,
    *,
    shortcut: Tensor | None = None,
    overwrite: bool = False,
    activation: str = "relu",
) -> Tensor:
    """``activation`` is named as in oneDNN. With ``overwrite``, the result may replace the shortcut."""
    inputs = (x, shortcut, conv.weight, norm.weight, norm.bias)
    needs_gradient = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in inputs)
    is_float32_cpu = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    tiles = _winograd_tiles(x, conv) if is_float32_cpu else 0
    if not needs_gradient and _is_bfloat16_cpu(x) and torch.backends.mkldnn.enabled and _has_fused_kernels():
        shortcut = None if shortcut is None else shortcut.bfloat16()
        return _prepare(conv, norm).fused(x.bfloat16(), shortcut, overwrite, activation)
    if needs_gradient or not is_float32_cpu:
        _prepared.pop(conv, None)
        weight, bias = _fold(conv, norm)
        if tiles >= _WINOGRAD_TRAINING_TILES and conv.in_channels >= _WINOGRAD_TRAINING_CHANNELS:
            y = winograd.Convolution.apply(x, weight).add_(bias[:, None, None])
        elif is_float32_cpu and conv.stride != (1, 1) and (conv.dilation, conv.groups) == ((1, 1), 1):
            y = _Strided.apply(x, weight, bias, conv.stride, conv.padding)
        elif conv.groups > 1 and needs_gradient and _is_bfloat16_cpu(x):
            with torch.autocast("cpu", enabled=False):  # its gradients are seven times slower in bfloat16
                y = F.conv2d(x.float(), weight, bias, conv.stride, conv.padding, conv.dilation, conv.groups)
            y = y.bfloat16()
        else:
            y = F.conv2d(x, weight, bias, conv.stride, conv.padding, conv.dilation, conv.groups)
    else:
        ready = _prepare(conv, norm)
        if tiles >= _WINOGRAD_TILES and conv.in_channels >= _WINOGRAD_CHANNELS:
            y = winograd.convolve(x, ready.filters).add_(ready.bias[:, None, None])
        elif torch.backends.mkldnn.enabled and _has_fused_kernels():
            return ready.fused(x, shortcut, overwrite, activation)
        else:
            y = F.conv2d(x, ready.weight, ready.bias, conv.stride, conv.padding, conv.dilation, conv.groups)
    if shortcut is not None:
        y = y.add_(shortcut)
    return _ACTIVATIONS[activation](y, inplace=True)


def _is_bfloat16_cpu(x: Tensor) -> bool:
    is_cast = x.is_cpu and torch.is_autocast_enabled("cpu")
    return is_cast and torch.get_autocast_dtype("cpu") == torch.bfloat16 and has_fast_bfloat16()


def _fold(conv: nn.Conv2d, norm: Any) -> tuple[Tensor, Tensor]:
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale


def _winograd_tiles(x: Tensor, conv: nn.Conv2d) -> int:
    """0 for a convolution that it cannot compute."""
    geometry = (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups)
    tiles = len(x) * winograd.tile_count(*x.shape[2:])
    return tiles if geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and tiles <= _WINOGRAD_MAX_TILES else 0


class _Strided(torch.autograd.Function):
    """``conv2d``, with the weight's gradient as one matrix product. With a stride, oneDNN's is far slower."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor, stride: Any, padding: Any) -> Tensor:
        context.save_for_backward(x, weight)
        context.geometry = stride, padding
        return F.conv2d(x, weight, bias, stride, padding)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (x, weight), (stride, padding) = context.saved_tensors, context.geometry
        wanted = (context.needs_input_grad[0], False, False)
        # torch.nn.grad.conv2d_input does not see x, so its result would not be channels-last.
        of_x, _, _ = torch.ops.aten.convolution_backward(
            gradient, x, weight, None, stride, padding, (1, 1), False, (0, 0), 1, wanted
        )
        if any(padding):
            x = F.pad(x, (padding[1], padding[1], padding[0], padding[0]))
        windows = x.unfold(2, weight.shape[2], stride[0]).unfold(3, weight.shape[3], stride[1])
        of_weight = torch.tensordot(gradient.permute(1, 0, 2, 3), windows.permute(0, 2, 3, 4, 5, 1), dims=3)
        of_bias = gradient.sum((0, 2, 3)) if context.needs_input_grad[2] else None
        return of_x, of_weight.permute(0, 3, 1, 2), of_bias, None, None


class _Prepared:
    """Folded weights, in each form that a kernel has asked for."""

    def __init__(self, conv: nn.Conv2d, norm: Any) -> None:
        self.versions, self.sample = _signature(conv, norm)
        self.weight, self.bias = _fold(conv, norm)
        self._geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        self._packed: dict[torch.dtype, tuple[int, Tensor, Tensor]] = {}

    @cached_property
    def filters(self) -> Tensor:
        return winograd.transform_filters(self.weight).contiguous()

    def fused(self, x: Tensor, shortcut: Tensor | None, overwrite: bool, activation: str) -> Tensor:
        """By oneDNN, with the weights in its own layout."""
        kernels = torch.ops.mkldnn
        # The layout depends on the input's size, and a wrong one is silently converted at every call.
        if x.dtype not in self._packed or not 1 / 3 < x.numel() / self._packed[x.dtype][0] < 3:
            weight = kernels._reorder_convolution_weight(self.weight.to(x.dtype), *self._geometry, x.shape)
            self._packed[x.dtype] = x.numel() or 1, weight, self.bias.to(x.dtype)
        convolution = (*self._packed[x.dtype][1:], *self._geometry)
        after: tuple[Any, ...] = (activation, [], "")
        if shortcut is None:
            return kernels._convolution_pointwise(x, *convolution, *after)
        if overwrite:
            return kernels._convolution_pointwise_.binary(shortcut, x, *convolution, "add", 1.0, *after)
        return kernels._convolution_pointwise.binary(x, shortcut, *convolution, "add", 1.0, *after)


# Kept outside the modules, so that copying, saving and exporting a model never meet it.
_prepared: WeakKeyDictionary[nn.Conv2d, _Prepared] = WeakKeyDictionary()


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def _prepare(conv: nn.Conv2d, norm: Any) -> _Prepared:
    ready = _prepared.get(conv)
    versions, sample = _signature(conv, norm)
    if ready is None or ready.versions != versions or not ready.sample.equal(sample):
        ready = _prepared[conv] = _Prepared(conv, norm)
    return ready


def _signature(conv: nn.Conv2d, norm: Any) -> tuple[tuple[Any, ...], Tensor]:
    """What changes when the weights do.

    Writes through ``.data`` or NumPy leave a tensor's version alone. So this also holds the whole norm, and
    a value from each input and output channel of the convolution.
    """
    weight = conv.weight
    version = None if weight.is_inference() else weight._version
    values = (
        weight[:, 0, 0, 0],
        weight[0, :, 0, 0],
        norm.weight,
        norm.bias,
        norm.running_mean,
        norm.running_var,
    )
    settings = (norm.eps, conv.stride, conv.padding, conv.dilation)
    return (weight.data_ptr(), version, *settings), torch.cat(values)


@cache
@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def _has_fused_kernels() -> bool:
    """They are private to PyTorch, and some builds lack them, so they must first pass a trial."""
    with torch.random.fork_rng([]):
        conv, norm = nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8).eval()
        x = torch.randn(1, 8, 5, 5).contiguous(memory_format=torch.channels_last)
    try:
        ready, y = _Prepared(conv, norm), norm(conv(x))
        trials = [(None, False, y), (x, False, y + x), (x.clone(), True, y + x)]
        return all(
            ready.fused(x, shortcut, overwrite, "relu").allclose(wanted.relu(), atol=1e-4)
            for shortcut, overwrite, wanted in trials
        )
    except (AttributeError, RuntimeError, TypeError):
        return False
