"""What the importers share: renaming keys, and reading an architecture off the tensors' shapes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from teamdetr import settings
from teamdetr.detection.models.paper.config import DetrConfig
from teamdetr.detection.models.presets import PRESETS
from teamdetr.errors import InputError

Rules = Sequence[tuple[str, str]]  # regular expressions and their replacements, applied in turn

_FAMILY_PRESETS: dict[str, str] = {
    config.family: name
    for name, config in PRESETS.items()
    if isinstance(config, DetrConfig) and name.endswith("-r50") and not config.team.enabled
}
# (has bottleneck blocks, blocks in layer3)
_RESNETS = {(False, 2): 18, (False, 6): 34, (True, 6): 50, (True, 23): 101, (True, 36): 152}


def rename(key: str, rules: Rules) -> str:
    for pattern, replacement in rules:
        key = re.sub(pattern, replacement, key)
    return key


def collect(named: Iterable[tuple[str, Tensor]], source: Path) -> dict[str, Tensor]:
    """One tensor per name. Checkpoints store a shared head several times, and the copies must agree."""
    tensors: dict[str, Tensor] = {}
    for key, tensor in named:
        if key in tensors and not torch.equal(tensors[key], tensor):
            raise unsupported(
                source, f"a separate head for each decoder layer (the copies of '{key}' differ)"
            )
        tensors[key] = tensor
    return tensors


def unsupported(source: Path, variant: str) -> InputError:
    return InputError(
        f"{source}: this model uses {variant}, which teamdetr does not implement. "
        "`teamdetr models` lists the architectures that it does."
    )


def infer_config(
    family: str, tensors: Mapping[str, Tensor], options: Mapping[str, Any], source: Path
) -> tuple[str, DetrConfig]:
    """The name and config for tensors under our keys. ``options`` are what shapes cannot show."""

    def rows(key: str) -> int:
        if key not in tensors or tensors[key].ndim == 0:
            raise InputError(f"{source}: looks like a model of the '{family}' family, but has no '{key}'.")
        return len(tensors[key])

    def count(prefix: str) -> int:
        return len({key.removeprefix(prefix).partition(".")[0] for key in tensors if key.startswith(prefix)})

    depth = _RESNETS.get(("backbone.body.layer1.0.conv3.weight" in tensors, count("backbone.body.layer3.")))
    if depth is None:
        raise unsupported(source, "a backbone that is not a ResNet")
    shapes: dict[str, Any] = {
        "backbone.name": f"resnet{depth}",
        "num_classes": rows("decoder.class_head.weight") - (family == "detr"),
        "width": rows("decoder.layers.0.norm1.weight"),
        "ffn_width": rows("decoder.layers.0.feed_forward.linear1.weight"),
        "encoder_layers": count("encoder.layers."),
        "decoder_layers": count("decoder.layers."),
    }
    if family == "anchor":
        shapes["patterns"] = rows("decoder.patterns")
        shapes["num_queries"] = rows("decoder.patterns") * rows("decoder.points")
    else:
        shapes["num_queries"] = rows("decoder.anchors" if "decoder.anchors" in tensors else "decoder.queries")
    given = {key: value for key, value in options.items() if value is not None}
    try:
        config = settings.override(PRESETS[_FAMILY_PRESETS[family]], shapes, given)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    name = _FAMILY_PRESETS[family].replace("-r50", f"-r{depth}")
    return f"team-{name}" if config.team.enabled else name, config
