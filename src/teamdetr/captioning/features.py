"""Images as grids of a frozen backbone's features. N: images, S: cells, C: channels."""

import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from teamdetr.console import log
from teamdetr.errors import InputError, suggest
from teamdetr.imaging.images import ImageSource, load_image
from teamdetr.pretrained.dinov2 import find_tensor
from teamdetr.pretrained.weights import DownloadError, fetch, read_weights
from teamdetr.runtime.clock import paused

_BATCH = 16

# The hub's names, and timm's for the same networks.
_DINOV2 = {f"facebook/dinov2-{size}": f"vit_{size}_patch14_dinov2" for size in ("small", "base", "large")}


class Dinov2(nn.Module):
    """DINOv2 (Oquab et al., 2023), called like a timm feature extractor. A cell is 14 pixels wide."""

    def __init__(self, name: str, image_size: int, pretrained: bool) -> None:
        super().__init__()
        body: Any = timm.create_model(_DINOV2[name], num_classes=0, img_size=image_size)
        self.body = body
        self.pretrained_cfg = body.pretrained_cfg
        if pretrained:
            stored = read_weights(fetch(name, "model.safetensors")).tensors
            weights = {key: find_tensor(key, stored) for key in body.state_dict()}
            weights["pos_embed"] = resample_abs_pos_embed(
                weights["pos_embed"], list(body.patch_embed.grid_size), antialias=False
            )
            body.load_state_dict(weights)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Pixels (N, 3, H, W) to a list of one map, (N, channels, rows, columns)."""
        return self.body.forward_intermediates(pixels, 1, norm=True, intermediates_only=True)


def _timm_features(name: str, pretrained: bool) -> nn.Module:
    """timm adapts the weights to the network, and fetches the few that are not safetensors on the hub."""
    source = timm.get_pretrained_cfg(name) if pretrained else None
    overlay = None
    if source and source.hf_hub_id and not source.hf_hub_filename:
        overlay = {"file": str(fetch(source.hf_hub_id, "model.safetensors")), "custom_load": False}
    with paused():
        return timm.create_model(
            name, pretrained, pretrained_cfg_overlay=overlay, features_only=True, out_indices=[-1]
        )


class Backbone(nn.Module):
    """DINOv2 or a timm network, up to its last feature map. It carries its own pixel statistics."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, image_size: int, pretrained: bool = False) -> None:
        super().__init__()
        if name not in _DINOV2 and ("/" in name or not timm.is_model(name)):
            known = [*_DINOV2, "resnet18", "resnet50"]
            raise InputError(f"'{name}' is neither DINOv2 nor a backbone of timm. {suggest(name, known)}")
        network: Any
        try:
            if name in _DINOV2:
                network = Dinov2(name, image_size, pretrained)
                self.channels = network.body.embed_dim
            else:
                network = _timm_features(name, pretrained)
                self.channels = network.feature_info.channels()[-1]
        except (DownloadError, OSError, RuntimeError) as error:
            raise InputError(
                f"The backbone '{name}' cannot be loaded: {error} To use another, add "
                "--set architecture.backbone=NAME."
            ) from error
        self.image_size = image_size
        self.channels_last = getattr(network, "output_fmt", "NCHW") == "NHWC"
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, 255 * torch.tensor(network.pretrained_cfg[statistic]))
        self.network = network.eval().requires_grad_(False)

    @torch.no_grad()
    def forward(self, images: Sequence[Image.Image]) -> Tensor:
        """(N, S, C): each image is squashed to a square, and its cells follow row by row."""
        squares = [image.resize((self.image_size,) * 2, Image.Resampling.BICUBIC) for image in images]
        pixels = (torch.from_numpy(np.array(squares)).to(self.mean.device) - self.mean) / self.std
        (grid,) = self.network(pixels.permute(0, 3, 1, 2))
        return (grid if self.channels_last else grid.permute(0, 2, 3, 1)).flatten(1, 2)

    def extract(self, images: Sequence[ImageSource]) -> np.ndarray:
        """(N, S, C) in half precision, in a temporary file, since COCO's come to gigabytes."""
        try:
            cells = self([Image.new("RGB", (1, 1))]).shape[1]
        except (AssertionError, RuntimeError) as error:  # timm asserts the size that a network was made for
            raise InputError(
                f"The backbone does not take images of {self.image_size} pixels ({error}). Change the "
                "setting architecture.image_size."
            ) from error
        with tempfile.TemporaryFile() as file:  # the mapping outlives the name
            grids = np.memmap(file, np.float16, "w+", shape=(len(images), cells, self.channels))
        for start in range(0, len(images), _BATCH):
            if start and start % (30 * _BATCH) == 0:
                log.info(f"Computed the features of {start:,} of {len(images):,} images.")
            batch = [load_image(image) for image in images[start : start + _BATCH]]
            grids[start : start + _BATCH] = self(batch).cpu().numpy()
        return grids
