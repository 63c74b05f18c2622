"""The size and cost of every named model, counted without allocating or computing anything."""

from dataclasses import dataclass, replace

import torch
from torch.utils.flop_counter import FlopCounterMode

from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.models.presets import PRESETS, outline

# Table 1 of the paper, which gives none for Anchor DETR and states no image size.
PAPER_GFLOPS = {
    "detr-r50": 86,
    "conditional-detr-r50": 90,
    "dab-detr-r50": 94,
    "dab-detr-r101": 174,
    "dn-detr-r50": 94,
    "dino-4scale-1stage-r50": 236,
}


@dataclass(frozen=True, kw_only=True)
class Entry:
    name: str
    parameters: int  # with 91 class slots; frozen layers count, frozen batch norms do not
    gflops: float
    image_size: tuple[int, int]  # height and width
    paper_gflops: int | None


def catalogue() -> list[Entry]:
    entries: dict[str, Entry] = {}
    for name, config in PRESETS.items():
        if baseline := entries.get(name.removeprefix("team-")):  # teams add no parameter and no product
            entries[name] = replace(baseline, name=name)
            continue
        model = outline(config).to("meta").eval()
        entries[name] = Entry(
            name=name,
            parameters=sum(parameter.numel() for parameter in model.parameters()),
            gflops=round(count_gflops(model, model.typical_size), 1),
            image_size=model.typical_size,
            paper_gflops=PAPER_GFLOPS.get(name),
        )
    return list(entries.values())


def count_gflops(model: DetectionModel, size: tuple[int, int]) -> float:
    """Billions of multiply-adds in convolutions and matrix products, for one image, on the meta device."""
    with FlopCounterMode(display=False) as counter:
        model.requires_grad_(False)(torch.empty(1, 3, *size, device="meta"))
    return counter.get_total_flops() / 2e9
