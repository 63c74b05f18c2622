"""Shrunk detectors and generated batches."""

import torch

from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.models.presets import create_model
from teamdetr.detection.models.structures import Targets

FAMILIES = (
    "detr-r50",
    "conditional-detr-r50",
    "anchor-detr-r50",
    "team-dab-detr-r50",
    "team-dn-detr-r50",
    "team-dino-4scale-1stage-r50",
    "team-nano",
)
SHRUNK = {
    "backbone.name": "test_resnet",
    "backbone.weights": "random",
    "backbone.frozen_stride": 0,
    "width": 32,
    "heads": 2,
    "ffn_width": 48,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "num_queries": 12,
    "dropout": 0.0,
    "denoising.slots": 12,
}


def tiny_model(name, num_classes=3, seed=0, **overrides):
    torch.manual_seed(seed)
    return create_model(name, num_classes, SHRUNK | overrides)


def shaken(model):
    """With noise on every weight, so that heads that start at zero hide nothing."""
    for parameter in model.parameters():
        parameter.data += 0.03 * torch.randn_like(parameter)
    return model


def info_for(*classes):
    return ModelInfo(name="tiny", classes=classes, category_ids=tuple(range(len(classes))))


def random_targets(counts, num_classes=3, size=(64, 64)):
    return [
        Targets(
            boxes=torch.cat([0.3 + 0.4 * torch.rand(count, 2), 0.05 + 0.5 * torch.rand(count, 2)], dim=1),
            labels=torch.randint(num_classes, (count,)),
            size=size,
        )
        for count in counts
    ]
