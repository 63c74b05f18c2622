"""A convolutional backbone from timm, and the fetching of its pretrained weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import timm
import torch
from torch import Tensor, nn

from teamdetr.detection.models.backbones import folded
from teamdetr.errors import InputError
from teamdetr.pretrained.weights import DownloadError, fetch, read_weights

RANDOM = "random"


@dataclass(frozen=True, kw_only=True)
class BackboneConfig:
    name: str = "resnet50"  # a timm architecture that gives feature maps
    weights: str = "tv_in1k"  # a tag (the hub's timm/NAME.TAG), the path of a weights file, or "random"
    norms: Literal["frozen", "trainable"] = "frozen"  # frozen batch norms are fixed affine maps
    frozen_stride: int = 4  # the layers up to this stride are not trained: 4 is a ResNet's stem and layer1

    def __post_init__(self) -> None:
        if self.norms not in ("frozen", "trainable"):
            raise InputError(f"norms is 'frozen' or 'trainable'; got {self.norms!r}.")


class Backbone(nn.Module):
    """Pixels (B, 3, H, W) to one map for each of ``strides``. Deeper layers are left out."""

    def __init__(self, config: BackboneConfig, strides: Sequence[int]) -> None:
        super().__init__()
        self.config = config
        self.body = _create(config.name, strides)
        self.body.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.channels: list[int] = self.body.feature_info.channels()
        if config.norms == "frozen":
            for norm in self._norms():
                _freeze(norm)
        frozen_stride = min(config.frozen_stride, max(strides))
        stages = [s["module"] for s in self.body.feature_info.info if s["reduction"] <= frozen_stride]
        if stages:
            names = [name for name, _ in self.body.named_modules()]
            last = names.index(stages[-1] if stages[-1] in names else stages[-1].replace(".", "_"))
            for name in names[1 : last + 1]:
                if name == names[last] or not names[last].startswith(f"{name}."):
                    self.body.get_submodule(name).requires_grad_(False)
        self.train()

    def forward(self, pixels: Tensor) -> list[Tensor]:
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        return folded.run(self.body, pixels) if folded.applies(self.body, pixels) else self.body(pixels)

    def train(self, mode: bool = True) -> "Backbone":
        super().train(mode)
        if self.config.norms == "frozen":
            for norm in self._norms():
                norm.eval()
        return self

    def load_pretrained(self) -> None:
        """Load ``config.weights``, downloading them if they are not in the cache."""
        if self.config.weights == RANDOM:
            return
        path = _weights_file(self.config)
        # timm's feature extractors may spell "stages.0" as "stages_0".
        stored = {key.replace("_", "."): tensor for key, tensor in read_weights(path).tensors.items()}
        state = self.body.state_dict()
        for key, own in state.items():
            if key.endswith("num_batches_tracked"):
                continue
            found = stored.get(key.replace("_", "."))
            if found is None or found.shape != own.shape:
                raise InputError(
                    f"{path}: these are not weights of a {self.config.name}: '{key}' is missing or has "
                    "another shape. Check architecture.backbone.name and architecture.backbone.weights."
                )
            state[key] = found
        self.body.load_state_dict(state)

    def _norms(self) -> list[nn.BatchNorm2d]:
        return [module for module in self.body.modules() if isinstance(module, nn.BatchNorm2d)]


def _create(name: str, strides: Sequence[int]) -> Any:
    # Only registered names: timm would treat "hf-hub:..." as an address to fetch from.
    if name not in timm.list_models(name):
        raise InputError(
            f"timm has no backbone '{name}'. Name an architecture, such as resnet18 or resnet50."
        )
    try:
        with torch.device("meta"):
            outline: Any = timm.create_model(name, features_only=True)
        reductions = outline.feature_info.reduction()
        indices = [reductions.index(stride) for stride in strides]
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"The backbone '{name}' gives no feature maps at strides {list(strides)}. Try a ResNet."
        ) from error
    return timm.create_model(name, features_only=True, out_indices=indices)


def _freeze(norm: nn.BatchNorm2d) -> None:
    """Turn the scale and shift into buffers, which no optimiser sees."""
    weight, bias = norm.weight.detach(), norm.bias.detach()
    del norm.weight, norm.bias
    # timm starts each residual branch at scale 0; frozen there, a random branch could never learn.
    norm.register_buffer("weight", weight.clamp(min=0.25))
    norm.register_buffer("bias", bias)


def _weights_file(config: BackboneConfig) -> Path:
    path = Path(config.weights).expanduser()
    if path.suffix in (".safetensors", ".pth", ".pt", ".bin") or len(path.parts) > 1:
        return path
    try:
        return fetch(f"timm/{config.name}.{config.weights}", "model.safetensors")
    except DownloadError as error:
        raise DownloadError(
            f"{error} Set architecture.backbone.weights to another of timm's tags for {config.name} "
            f"(such as a1_in1k), to a weights file, or to '{RANDOM}'."
        ) from error
