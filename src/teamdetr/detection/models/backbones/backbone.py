"""Any of timm's feature networks as a backbone, and the fetching of its pretrained weights."""

import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.detection.models.backbones.folded import FoldedConv2d, fold_norms
from teamdetr.errors import InputError
from teamdetr.pretrained.weights import DownloadError, fetch, read_weights

RANDOM, DEFAULT = "random", "default"
DETAIL = "+detail"  # after a DINOv2's name: team-pico's backbone runs beside it
_ANY_SIZE = {"strict_img_size": False, "dynamic_img_size": True, "dynamic_img_pad": True}  # timm's switches
_RESNET18_WORK = 2.06e9  # by the measure of ``Backbone.cost``
_WORK_PER_ACTIVATION = 100  # on a CPU, writing and reading a value takes as long as so many multiply-adds


@dataclass(frozen=True, kw_only=True)
class BackboneConfig:
    name: str = "resnet50"  # a timm architecture, or its name on the hub: timm/NAME.TAG
    weights: str = "tv_in1k"  # a tag, "default" for timm's choice, the path of a weights file, or "random"
    norms: Literal["frozen", "trainable"] = "frozen"  # frozen batch norms are fixed affine maps
    frozen_stride: int = 4  # the layers up to this stride are not trained: 4 is a ResNet's stem and layer1
    frozen_depthwise: bool = False  # nor are depthwise kernels, whose gradients are slow on a CPU
    frozen_blocks: int = 0  # nor are so many of DINOv2's first blocks

    def __post_init__(self) -> None:
        if self.norms not in ("frozen", "trainable"):
            raise InputError(f"norms is 'frozen' or 'trainable'; got {self.norms!r}.")
        if self.frozen_blocks < 0:
            raise InputError(f"frozen_blocks cannot be negative; got {self.frozen_blocks}.")
        name, _, tag = self.name.removeprefix("hf-hub:").removeprefix("timm/").partition(".")
        object.__setattr__(self, "name", name)
        if self.weights.lower() in (RANDOM, DEFAULT):
            object.__setattr__(self, "weights", self.weights.lower())
        if tag and self.weights != RANDOM and self.file is None:
            object.__setattr__(self, "weights", tag)

    @property
    def timm_name(self) -> str:
        return self.name.replace(f"dinov2{DETAIL}", "dinov2")

    @property
    def file(self) -> Path | None:
        """The weights, if they are given as a path."""
        path = Path(self.weights).expanduser()
        return path if path.suffix in (".safetensors", ".pth", ".pt", ".bin") or len(path.parts) > 1 else None

    @property
    def card(self) -> Any:
        """What timm knows of these weights or, failing that, of the architecture's default ones."""
        # Only registered names: timm would treat "hf-hub:..." as an address to fetch from.
        if (name := self.timm_name) not in timm.list_models(name):
            raise InputError(
                f"timm has no backbone '{self.name}'. Name an architecture, such as resnet18, or give its "
                "name on the hub, such as timm/efficientnet_b0.ra_in1k."
            )
        tagged = f"{name}.{self.weights}"
        is_known = tagged in timm.list_pretrained(f"{name}.*")
        card = timm.get_pretrained_cfg(tagged if is_known else name)
        return card or timm.models.PretrainedCfg()

    @property
    def mean(self) -> tuple[float, ...]:
        return tuple(self.card.mean)

    @property
    def std(self) -> tuple[float, ...]:
        return tuple(self.card.std)

    @property
    def hub_name(self) -> str:
        return f"timm/{self.timm_name}.{self.card.tag if self.weights == DEFAULT else self.weights}"


PICO_BACKBONE = BackboneConfig(name="mobilenetv4_conv_small", weights="e2400_r224_in1k")


class Backbone(nn.Module):
    """Pixels (B, 3, H, W), normalised as the config says, to a map (B, C, h, w) for each of ``strides``.

    Deeper layers are left out. Where the network has no map at a stride, its nearest one is resized.
    """

    channels: list[int]
    is_transformer = False  # pretrained attention needs a far lower learning rate
    _has_plain_depthwise = False

    def __init__(self, config: BackboneConfig, strides: Sequence[int]) -> None:
        super().__init__()
        self.config, self.strides = config, tuple(strides)
        self._card = config.card
        self.body: Any = self._build()
        self.train()

    def _build(self) -> nn.Module:
        name = self.config.name
        switches = _any_size_switches(name) if self._card.fixed_input_size else {}
        try:
            with torch.device("meta"):
                reductions = timm.create_model(name, features_only=True).feature_info.reduction()  # type: ignore[union-attr, operator]
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"The backbone '{name}' gives no feature maps. Try a ResNet.") from error
        is_flat = len(set(reductions)) == 1  # a plain vision Transformer, whose last blocks are read
        places = [
            max(0, len(reductions) - len(self.strides) + level)
            if is_flat
            else min(range(len(reductions)), key=lambda place: abs(math.log(reductions[place] / stride)))
            for level, stride in enumerate(self.strides)
        ]
        kept = list(range(len(reductions))) if is_flat else sorted(set(places))
        choice: dict[str, Any] = {} if is_flat else {"out_indices": kept}
        body: Any = timm.create_model(name, features_only=True, **choice, **switches)
        body.to(memory_format=torch.channels_last)
        self._levels = [kept.index(place) for place in places]
        self._input_size = self._card.input_size[1:] if self._card.fixed_input_size and not switches else None
        self._resizes = bool(self._input_size) or tuple(reductions[place] for place in places) != self.strides
        self.channels = [body.feature_info.channels()[level] for level in self._levels]
        self.is_transformer = any("Attention" in type(module).__name__ for module in body.modules())
        if self.config.norms == "frozen":
            for norm in _batch_norms(body):
                _freeze(norm)
        _freeze_stages(body, min(self.config.frozen_stride, max(self.strides)))
        for layer in body.modules() if self.config.frozen_depthwise else ():
            if isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1:
                layer.requires_grad_(False)
        fold_norms(body)
        self._has_plain_depthwise = any(
            layer.groups > 1 and type(layer) is not FoldedConv2d
            for layer in body.modules()
            if isinstance(layer, nn.Conv2d)
        )
        return body

    def forward(self, pixels: Tensor) -> list[Tensor]:
        height, width = pixels.shape[2:]
        pixels = resized(pixels, self._input_size) if self._input_size else pixels
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        if torch.is_autocast_enabled("cpu") and torch.is_grad_enabled() and self._has_plain_depthwise:
            with torch.autocast("cpu", enabled=False):  # a depthwise kernel's gradients would be far slower
                maps = self.body(pixels)
        else:
            maps = self.body(pixels)
        if getattr(self.body, "output_fmt", None) == "NHWC":
            maps = [level.permute(0, 3, 1, 2) for level in maps]
        maps = [maps[level] for level in self._levels]
        if self._resizes:
            sizes = [(-(-height // stride), -(-width // stride)) for stride in self.strides]
            maps = list(map(resized, maps, sizes))
        return maps

    def train(self, mode: bool = True) -> "Backbone":
        super().train(mode)
        if self.config.norms == "frozen":
            for norm in _batch_norms(self.body):
                norm.eval()
        return self

    @torch.no_grad()
    def cost(self) -> float:
        """Its time on a CPU as a multiple of ResNet-18's, counted from its products and its activations."""
        work = []

        def count(layer: Any, _: Any, output: Tensor) -> None:
            work.append(output.numel() * (layer.weight[0].numel() + _WORK_PER_ACTIVATION))

        layers = [layer for layer in self.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
        hooks, mode = [layer.register_forward_hook(count) for layer in layers], self.training
        self.eval()(torch.zeros(1, 3, 224, 224))
        self.train(mode)
        for hook in hooks:
            hook.remove()
        return sum(work) / _RESNET18_WORK

    def load_pretrained(self) -> None:
        """Load ``config.weights``, downloading them if they are not in the cache."""
        if self.config.weights == RANDOM:
            return
        try:
            path = self._weights_file()
        except DownloadError as error:
            raise DownloadError(
                f"{error} Set architecture.backbone.weights to another of timm's tags for "
                f"{self.config.name}, to '{DEFAULT}', to a weights file, or to '{RANDOM}'."
            ) from error
        stored = read_weights(path).tensors
        try:
            self.body.load_state_dict(self._own_tensors(stored))
        except (KeyError, RuntimeError) as error:
            fault = f"{error} is missing" if isinstance(error, KeyError) else "they have other shapes"
            raise InputError(
                f"{path}: these are not weights of a {self.config.name}: {fault}. "
                "Check architecture.backbone.name and architecture.backbone.weights."
            ) from error

    def _weights_file(self) -> Path:
        return self.config.file or fetch(self.config.hub_name, "model.safetensors")

    def _own_tensors(self, stored: dict[str, Tensor]) -> dict[str, Tensor]:
        # timm's feature extractors may spell "stages.0" as "stages_0", or wrap the network as "model".
        found = {key.replace("_", "."): tensor for key, tensor in stored.items()}
        return {
            key: own
            if key.endswith("num_batches_tracked")
            else found[key.removeprefix("model.").replace("_", ".")]
            for key, own in self.body.state_dict().items()
        }


def resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    return maps if maps.shape[2:] == tuple(size) else F.interpolate(maps, tuple(size), mode="bilinear")


def _any_size_switches(name: str) -> dict[str, Any]:
    """Those that the architecture's class takes."""
    with torch.device("meta"):
        kind = type(timm.create_model(name))
    return {key: value for key, value in _ANY_SIZE.items() if key in inspect.signature(kind).parameters}


def _batch_norms(body: nn.Module) -> list[nn.BatchNorm2d]:
    return [module for module in body.modules() if isinstance(module, nn.BatchNorm2d)]


def _freeze(norm: nn.BatchNorm2d) -> None:
    """Turn the scale and shift into buffers, which no optimiser sees."""
    if not norm.affine:
        return
    weight, bias = norm.weight.detach(), norm.bias.detach()
    del norm.weight, norm.bias
    # timm starts each residual branch at scale 0; frozen there, a random branch could never learn.
    norm.register_buffer("weight", weight.clamp(min=0.25))
    norm.register_buffer("bias", bias)


def _freeze_stages(body: Any, stride: int) -> None:
    """Stop the training of every layer up to the last one that gives a map at ``stride``."""
    stages = [stage["module"] for stage in body.feature_info.info if stage["reduction"] <= stride]
    names = [name for name, _ in body.named_modules()]
    spellings = (stages[-1], stages[-1].replace(".", "_"), f"model.{stages[-1]}") if stages else ()
    last = next((names.index(name) for name in spellings if name in names), 0)
    for name in names[1 : last + 1]:
        if name == names[last] or not names[last].startswith(f"{name}."):
            body.get_submodule(name).requires_grad_(False)
