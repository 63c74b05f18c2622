"""DINOv2's published weights (Oquab et al., 2023), for timm's vision Transformer."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

# From timm's names to those of the published files, which are in transformers' layout.
_PUBLISHED_NAMES = {
    "cls_token": "embeddings.cls_token",
    "pos_embed": "embeddings.position_embeddings",
    r"patch_embed\.proj": "embeddings.patch_embeddings.projection",
    r"^blocks": "encoder.layer",
    r"attn\.proj": "attention.output.dense",
    r"ls(\d)\.gamma": r"layer_scale\1.lambda1",
    r"^norm": "layernorm",
}


def find_tensor(key: str, stored: Mapping[str, Tensor]) -> Tensor:
    """What timm calls ``key``, from weights in timm's layout or that of transformers."""
    if key in stored:
        return stored[key]
    for pattern, replacement in _PUBLISHED_NAMES.items():
        key = re.sub(pattern, replacement, key)
    if "attn.qkv" not in key:
        return stored[key]
    parts = (key.replace("attn.qkv", f"attention.attention.{x}") for x in ("query", "key", "value"))
    return torch.cat([stored[part] for part in parts])
