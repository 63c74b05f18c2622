"""The size and cost of every named model, counted without allocating or computing anything."""

from dataclasses import dataclass

import torch
from torch.utils.flop_counter import FlopCounterMode

from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.models.presets import PRESETS, create_model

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
    for name in PRESETS:
        with torch.device("meta"):
            model = create_model(name, pretrained=False).eval()
        # Teams add a mask and no product, so counting a baseline once is enough.
        baseline = entries.get(name.removeprefix("team-"))
        entries[name] = Entry(
            name=name,
            parameters=sum(parameter.numel() for parameter in model.parameters()),
            gflops=baseline.gflops
            if baseline
            else round(count_gflops(model.to("meta"), model.typical_size), 1),
            image_size=model.typical_size,
            paper_gflops=PAPER_GFLOPS.get(name.removeprefix("team-")),
        )
    return list(entries.values())


def count_gflops(model: DetectionModel, size: tuple[int, int]) -> float:
    """Billions of multiply-adds in convolutions and matrix products, for one image, on the meta device."""
    with FlopCounterMode(display=False) as counter:
        model.requires_grad_(False)(torch.empty(1, 3, *size, device="meta"))
    return counter.get_total_flops() / 2e9
