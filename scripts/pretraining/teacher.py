"""DINOv2's patch features of the pool's images, computed once. The detector learns to predict them.

A few thousand labelled images are soon learned by heart. The features say something about every place.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from teamdetr import files
from teamdetr.detection.core.model_info import Preprocessing
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.inference.pytorch import to_pixels
from teamdetr.detection.models.backbones.dinov2 import NAMES
from teamdetr.detection.models.presets import create_model
from teamdetr.imaging.images import load_image
from teamdetr.runtime.cpu import fast_cpu, has_fast_bfloat16

WIDTH = 128  # principal components that are kept
_SEEN = Preprocessing(mode="stretch", size=(224, 224))  # which gives 14 × 14 patches
_BATCH = 4


def teacher_features(sources: dict[str, Sequence[Sample]], cache: Path) -> dict[str, Tensor]:
    """For each source, (images, 14, 14, WIDTH) in half precision."""
    whole = {
        name: patch_features(samples, cache / f"{name}.safetensors") for name, samples in sources.items()
    }
    some = torch.cat([features[::10].flatten(0, 2) for features in whole.values()]).float()
    mean = some.mean(dim=0)
    axes = torch.linalg.eigh(some.T.cov()).eigenvectors[:, -WIDTH:]
    axes = axes * axes.sum(dim=0).sign()  # an eigenvector's sign is arbitrary
    return {name: ((features.float() - mean) @ axes).half() for name, features in whole.items()}


@torch.no_grad()
def patch_features(samples: Sequence[Sample], file: Path) -> Tensor:
    """Of DINOv2's last layer, (images, 14, 14, 384). They are kept in ``file``."""
    if not file.exists():
        backbone = create_model("team-small", 1, {"backbone.name": NAMES[0]}).backbone.eval()
        batches = []
        for start in range(0, len(samples), _BATCH):
            images = [_SEEN.resize(load_image(sample.path)) for sample in samples[start : start + _BATCH]]
            with fast_cpu(), torch.autocast("cpu", torch.bfloat16, enabled=has_fast_bfloat16()):
                _, last = backbone(to_pixels(images, _SEEN)[0])[2].chunk(2, dim=1)
            batches.append(last.permute(0, 2, 3, 1).half())
        with files.replacing(file) as partial:
            save_file({"features": torch.cat(batches).contiguous()}, partial)
    return load_file(file)["features"]
