"""DINOv2 (Oquab et al., 2023) as a backbone: a vision Transformer's one grid, as maps at four strides."""

from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.detection.models.backbones.backbone import RANDOM, BackboneConfig
from teamdetr.errors import InputError
from teamdetr.pretrained.dinov2 import find_tensor
from teamdetr.pretrained.weights import DownloadError, fetch, read_weights

NAMES = ("vit_small_patch14_dinov2", "vit_base_patch14_dinov2", "vit_large_patch14_dinov2")
_PATCH = 14


class Dinov2(nn.Module):
    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.config = config
        body: Any = timm.create_model(config.name, num_classes=0)
        self.body, width = body, body.embed_dim
        self.channels = [3 * 4 * 4, width // 4, 2 * width, width]

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Pixels (B, 3, H, W) to maps at strides 4, 8, 16 and 32. The finest is the pixels themselves."""
        rows, columns = (-(-side // 16) for side in pixels.shape[2:])
        body = self.body
        patches = body.patch_embed.proj(_resized(pixels, _PATCH * rows, _PATCH * columns))
        table = body.pos_embed[:, 1:].unflatten(1, body.patch_embed.grid_size).permute(0, 3, 1, 2)
        patches = patches + F.interpolate(table, (rows, columns), mode="bicubic")
        first = (body.cls_token + body.pos_embed[:, :1]).expand(pixels.shape[0], -1, -1)
        tokens, grids = torch.cat([first, patches.flatten(2).transpose(1, 2)], dim=1), []
        for depth, block in enumerate(body.blocks, start=1):
            tokens = block(tokens)
            if depth % (len(body.blocks) // 3) == 0:
                grids.append(body.norm(tokens[:, 1:]).transpose(1, 2).unflatten(2, (rows, columns)))
        early, middle, late = grids
        return [
            F.pixel_unshuffle(_resized(pixels, 16 * rows, 16 * columns), 4),
            F.pixel_shuffle(early, 2),
            torch.cat([middle, late], dim=1),
            F.avg_pool2d(late, 2, ceil_mode=True),
        ]

    def load_pretrained(self) -> None:
        """Load ``config.weights``: a hub name or a file, in timm's layout or that of transformers."""
        if self.config.weights == RANDOM:
            return
        path = Path(self.config.weights).expanduser()
        try:
            path = path if path.suffix else fetch(self.config.weights, "model.safetensors")
        except DownloadError as error:
            advice = f"Set architecture.backbone.weights to a weights file, or to '{RANDOM}'."
            raise DownloadError(f"{error} {advice}") from error
        stored = read_weights(path).tensors
        try:
            self.body.load_state_dict({key: find_tensor(key, stored) for key in self.body.state_dict()})
        except (KeyError, RuntimeError) as error:
            raise InputError(f"{path}: these are not weights of a {self.config.name}.") from error


def _resized(pixels: Tensor, height: int, width: int) -> Tensor:
    return (
        pixels
        if pixels.shape[2:] == (height, width)
        else F.interpolate(pixels, (height, width), mode="bilinear")
    )
