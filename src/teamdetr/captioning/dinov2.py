"""DINOv2 (Oquab et al., 2023) as a source of image features."""

from typing import Any

import timm
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from teamdetr.pretrained.dinov2 import find_tensor

# The hub's names, and timm's for the same networks.
NAMES = {f"facebook/dinov2-{size}": f"vit_{size}_patch14_dinov2" for size in ("small", "base", "large")}


class Dinov2(nn.Module):
    """Called like a timm feature extractor. A cell is 14 pixels wide."""

    def __init__(self, name: str, image_size: int, pretrained: bool) -> None:
        super().__init__()
        body: Any = timm.create_model(NAMES[name], num_classes=0, img_size=image_size)
        self.body, self.pretrained_cfg = body, body.pretrained_cfg
        if pretrained:
            stored = load_file(hf_hub_download(name, "model.safetensors"))
            weights = {key: find_tensor(key, stored) for key in body.state_dict()}
            weights["pos_embed"] = resample_abs_pos_embed(
                weights["pos_embed"], list(body.patch_embed.grid_size), antialias=False
            )
            body.load_state_dict(weights)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Pixels (N, 3, H, W) to a list of one map, (N, channels, rows, columns)."""
        return self.body.forward_intermediates(pixels, 1, norm=True, intermediates_only=True)
