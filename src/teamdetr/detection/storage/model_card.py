"""A model folder's README.md, in the form that the Hugging Face hub shows as a model card."""

import re
from pathlib import Path

from teamdetr import files
from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.models.base import DetectionModel

CARD_FILE = "README.md"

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


def write_card(folder: str | Path, module: DetectionModel, info: ModelInfo) -> None:
    """A card that is there already is kept, since its owner may have added to it."""
    path = Path(folder, CARD_FILE)
    if not path.exists():
        files.write_text(path, card_text(module, info))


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
