"""DINOv2 (Oquab et al., 2023) as a backbone: a vision Transformer's one grid, as maps at four strides."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import Attention
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.detection.models.backbones.backbone import (
    DETAIL,
    PICO_BACKBONE,
    Backbone,
    BackboneConfig,
    resized,
)
from teamdetr.pretrained.dinov2 import find_tensor
from teamdetr.pretrained.weights import fetch

NAMES = ("vit_small_patch14_dinov2", "vit_base_patch14_dinov2", "vit_large_patch14_dinov2")
SMALL_BACKBONE = BackboneConfig(name=NAMES[0] + DETAIL, weights="facebook/dinov2-small")
_PATCH = 14
_MOST_PATCHES = 400  # beside a convolutional network; the cost of attention grows with their square


class Dinov2(Backbone):
    """For strides 4, 8, 16 and 32. Its weights may also be a hub name, in timm's layout or transformers'."""

    is_transformer = True

    def _build(self) -> nn.Module:
        body: Any = timm.create_model(self.config.timm_name, num_classes=0)
        self.channels = [3 * 4 * 4, body.embed_dim // 4, 2 * body.embed_dim, body.embed_dim]
        if self.config.frozen_blocks:
            body.requires_grad_(False)
            body.blocks[self.config.frozen_blocks :].requires_grad_(True)
        return body

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """The finest map is the pixels themselves."""
        rows, columns = (-(-side // 16) for side in pixels.shape[2:])
        early, middle, late = self._grids(pixels, rows, columns)
        return [
            F.pixel_unshuffle(resized(pixels, (16 * rows, 16 * columns)), 4),
            F.pixel_shuffle(early, 2),
            torch.cat([middle, late], dim=1),
            F.avg_pool2d(late, 2, ceil_mode=True),
        ]

    def _grids(self, pixels: Tensor, rows: int, columns: int) -> list[Tensor]:
        """The patches' features (B, D, rows, columns) after each third of the blocks."""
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
        return grids

    def _weights_file(self) -> Path:
        if (file := self.config.file) and not file.suffix:
            return fetch(self.config.weights, "model.safetensors")
        return super()._weights_file()

    def _own_tensors(self, stored: dict[str, Tensor]) -> dict[str, Tensor]:
        return {key: find_tensor(key, stored) for key in self.body.state_dict()}


class _FewTokensAttention(Attention):
    @property  # type: ignore[misc]
    def fused_attn(self) -> bool:  # type: ignore[override]
        """In bfloat16 on a CPU, PyTorch's fused attention takes twice as long as the plain products."""
        return not torch.is_autocast_enabled("cpu")


class DetailedDinov2(Dinov2):
    """DINOv2 knows what things are, and a small convolutional network beside it sees where their edges lie.

    That network's channels come last in each map. ``load_pretrained`` leaves its weights to the detector.
    """

    def _build(self) -> nn.Module:
        body: Any = super()._build()
        for block in body.blocks:
            block.attn.__class__ = _FewTokensAttention
        named = replace(self.config, name=PICO_BACKBONE.name, weights=PICO_BACKBONE.weights)
        self.detail = Backbone(named, self.strides)
        added = (0, 0, 2 * body.embed_dim, body.embed_dim)
        self.channels = [own + more for own, more in zip(self.detail.channels, added, strict=True)]
        return body

    def forward(self, pixels: Tensor) -> list[Tensor]:
        finest, fine, coarse, coarsest = self.detail(pixels)
        height, width = coarse.shape[2:]
        share = min(math.sqrt(_MOST_PATCHES / (height * width)), 1)
        _, middle, late = self._grids(pixels, math.ceil(share * height), math.ceil(share * width))
        return [
            finest,
            fine,
            _joined(torch.cat([middle, late], dim=1), coarse),
            _joined(late, coarsest),
        ]


def _joined(grid: Tensor, maps: Tensor) -> Tensor:
    both = [resized(grid, maps.shape[2:]).to(maps.dtype), maps]
    return torch.cat([each.permute(0, 2, 3, 1) for each in both], dim=3).permute(0, 3, 1, 2)
