"""A detector's model folder: its description, weights and card. It loads anywhere, with no network."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from teamdetr import files, settings
from teamdetr.detection.core import model_format
from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.models.presets import ARCHITECTURES, PRESETS, architecture_of, build_model, outline
from teamdetr.errors import InputError
from teamdetr.stored import Format, write_model_folder

FORMAT = Format("a teamdetr detector", {"format": "teamdetr-detector"}, model_format.MIGRATIONS)
CARD_FILE = "README.md"  # in the form that the Hugging Face hub shows as a model card

_CARD = """\
---
library_name: teamdetr
pipeline_tag: object-detection
tags:
- detr
- object-detection
---

# Object detector: {name}

A model for `teamdetr`, an implementation of Team DETR (arXiv 2302.07116) and related detectors.

| | |
| --- | --- |
| Parameters | {parameters:,} |
| Backbone | {backbone} |
| Queries | {queries} |
| Input | RGB, {resizing} |

## Use

MODEL is this folder, or its name on the hub.

    teamdetr predict MODEL photo.jpg
    teamdetr eval MODEL my-dataset
    teamdetr export MODEL --format onnx --out model.onnx

```python
import teamdetr

found = teamdetr.Detector.load("MODEL").predict("photo.jpg")
print(found.labels, found.scores, found.boxes_xyxy)
```

## Classes

{classes}

## Limits

It finds only these classes, in pictures like those that it was trained on. Score it on your own pictures
before you rely on it. The licences of its training data and of the weights that it started from may apply.
"""


def save_model(folder: str | Path, module: DetectionModel, info: ModelInfo) -> None:
    """Write ``module`` and its ``info``, which names its classes, into ``folder``, with a model card."""
    if len(info.classes) != module.config.num_classes:
        raise ValueError(f"{len(info.classes)} class names do not fit {module.config.num_classes} slots.")
    config = settings.to_dict(module.config)
    backbone = module.config.backbone
    # The folder may be published, and needs that file no more. A preset's name on the hub is no secret.
    if backbone.file and backbone.weights not in {preset.backbone.weights for preset in PRESETS.values()}:
        config["backbone"]["weights"] = backbone.file.name
    fields = {"architecture": architecture_of(module.config), "model": config}
    write_model_folder(Path(folder), FORMAT.stamp(fields | model_format.to_fields(info)), module)
    if not (card := Path(folder, CARD_FILE)).exists():  # its owner may have added to it
        files.write_text(card, card_text(module, info))


def read_description(path: Path) -> tuple[Any, ModelInfo]:
    """The model's config and its info, from a ``config.json``."""
    values = FORMAT.read(files.read_json(path, model_format.MAX_BYTES), path)
    if (architecture := str(values.pop("architecture", None))) not in ARCHITECTURES:
        raise InputError(
            f"{path}: has the architecture '{architecture}', and this teamdetr knows only "
            f"{', '.join(ARCHITECTURES)}. Upgrade teamdetr."
        )
    try:
        kind, _ = ARCHITECTURES[architecture]
        config: Any = settings.build(kind, values.pop("model", None), section="model")
        info = model_format.from_fields(ModelInfo, values)
    except InputError as error:
        raise InputError(f"{path}: is damaged, or from a newer teamdetr: {error}") from error
    if len(info.classes) != config.num_classes:
        raise InputError(f"{path}: names {len(info.classes)} classes for {config.num_classes} class slots.")
    return config, info


def restore(config: Any, tensors: Mapping[str, Tensor], source: str | Path) -> DetectionModel:
    """A model in evaluation mode that holds exactly these tensors, or a refusal that names ``source``."""
    try:
        module = outline(config)  # nothing is allocated until the shapes are known to fit
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    state = {}
    for key, wanted in module.state_dict().items():
        found = tensors.get(key)
        if found is None and key.endswith(".num_batches_tracked"):
            found = torch.zeros(())
        if found is None or found.shape != wanted.shape:
            has = "is missing" if found is None else f"has shape {list(found.shape)}"
            raise InputError(f"{source}: '{key}' {has}; the model needs {list(wanted.shape)}.")
        state[key] = torch.empty_like(wanted, device="cpu").copy_(found)
    if extra := sorted(tensors.keys() - state.keys()):
        raise InputError(f"{source}: the model has no place for '{extra[0]}' ({len(extra)} such tensors).")
    module.load_state_dict(state, assign=True)
    if any(buffer.is_meta for buffer in module.buffers()):  # a buffer that is computed, not stored
        with torch.random.fork_rng(devices=[]):
            module = build_model(config)
        module.load_state_dict(state)
    return module.eval()


def card_text(module: DetectionModel, info: ModelInfo) -> str:
    return _CARD.format(
        name=_code(info.name),
        parameters=sum(parameter.numel() for parameter in module.parameters()),
        backbone=_code(module.config.backbone.name),
        queries=module.config.num_queries,
        resizing=_resizing(info.preprocessing),
        classes=", ".join(_code(name) for name in info.classes if name is not None),
    )


def _resizing(preprocessing: Preprocessing) -> str:
    if preprocessing.size:
        return "stretched to {} pixels high and {} wide".format(*preprocessing.size)
    return f"resized to a short side of {preprocessing.short_side} pixels (long side to {preprocessing.cap})"


def _code(text: str) -> str:
    """A Markdown code span, in which any name stays text."""
    text = " ".join(text.split())
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence, gap = "`" * (longest + 1), " " * bool(longest)
    return f"{fence}{gap}{text}{gap}{fence}"
