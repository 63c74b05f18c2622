"""DINOv2 (Oquab et al., 2023) as a backbone: a vision Transformer's one grid, as maps at four strides."""

from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.detection.models.backbones.backbone import Backbone, resized
from teamdetr.pretrained.dinov2 import find_tensor
from teamdetr.pretrained.weights import fetch

NAMES = ("vit_small_patch14_dinov2", "vit_base_patch14_dinov2", "vit_large_patch14_dinov2")
_PATCH = 14


class Dinov2(Backbone):
    """For strides 4, 8, 16 and 32. Its weights may also be a hub name, in timm's layout or transformers'."""

    is_transformer = True

    def _build(self) -> nn.Module:
        body: Any = timm.create_model(self.config.name, num_classes=0)
        self.channels = [3 * 4 * 4, body.embed_dim // 4, 2 * body.embed_dim, body.embed_dim]
        return body

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """The finest map is the pixels themselves."""
        rows, columns = (-(-side // 16) for side in pixels.shape[2:])
        body = self.body
        patches = body.patch_embed.proj(resized(pixels, (_PATCH * rows, _PATCH * columns)))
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
            F.pixel_unshuffle(resized(pixels, (16 * rows, 16 * columns)), 4),
            F.pixel_shuffle(early, 2),
            torch.cat([middle, late], dim=1),
            F.avg_pool2d(late, 2, ceil_mode=True),
        ]

    def _weights_file(self) -> Path:
        if (file := self.config.file) and not file.suffix:
            return fetch(self.config.weights, "model.safetensors")
        return super()._weights_file()

    def _own_tensors(self, stored: dict[str, Tensor]) -> dict[str, Tensor]:
        return {key: find_tensor(key, stored) for key in self.body.state_dict()}
