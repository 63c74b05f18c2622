"""transformers' DAB-DETR-R50 with random weights, set up to do the same work as the paper's model."""

from typing import Any

import timm
import torch


def random_dab(**options: Any) -> Any:
    import transformers

    torch.manual_seed(0)
    config = transformers.DabDetrConfig(num_labels=91, dropout=0.0, **options)  # its default has dropout
    model = transformers.DabDetrForObjectDetection(config)
    # Its own random backbone has activations that vanish, and denormal numbers would slow it down.
    weights = timm.create_model("resnet50").state_dict()
    for key, tensor in model.model.backbone.state_dict().items():
        name = key.partition("model.")[2].removeprefix("_backbone.")
        tensor.copy_(weights[name].clamp(min=0.25) if name.endswith("bn3.weight") else weights[name])
    for key, parameter in model.model.backbone.named_parameters():  # it would train the stem and layer1 too
        parameter.requires_grad_(any(f"layer{number}." in key for number in (2, 3, 4)))
    return model
