"""What each of the backbones' fast paths gains by itself, in prediction and in training.

    python benchmarks/fast_paths.py

Times are the thread's own, and the best of the rounds, so run it on one core.
"""

import os
import time
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from unittest import mock

import torch
from common.timing import interleaved, machine, print_table

from teamdetr.detection.models.backbones import winograd
from teamdetr.detection.models.presets import create_model
from teamdetr.runtime.cpu import fast_cpu

ON_A_CPU = {"backbone.frozen_stride": 8, "backbone.frozen_depthwise": True}  # as the recipe trains them
CASES = (  # the model, its settings, the input's size, and the images in a training step
    ("team-pico", ON_A_CPU, (256, 320), 4),
    ("team-nano", ON_A_CPU, (256, 320), 4),
    ("dab-detr-r50", {}, (384, 512), 1),
)
PATHS = {
    "As timm wrote it": partial(mock.patch.dict, os.environ, TEAMDETR_PLAIN="1"),
    "Norms folded": partial(mock.patch.object, winograd, "is_faster", lambda *_: False),
    "And Winograd": nullcontext,
}


def run(backbone: torch.nn.Module, pixels: torch.Tensor, path: str) -> None:
    with PATHS[path](), torch.set_grad_enabled(backbone.training):
        total = sum(level.mean() for level in backbone(pixels))
        if backbone.training:
            total.backward()


def rows() -> Iterator[list[str]]:
    for name, settings, size, batch in CASES:
        backbone = create_model(name, 1, settings, pretrained=False).backbone
        for job, count in (("prediction", 1), ("training", batch)):
            pixels = torch.randn(count, 3, *size)
            contestants = {
                path: partial(run, backbone.train(job == "training"), pixels, path) for path in PATHS
            }
            seconds = interleaved(contestants, rounds=7, clock=time.thread_time)
            yield [f"`{name}`, {job}", *(f"{1000 * min(times):.0f}" for times in seconds.values())]


if __name__ == "__main__":
    print(f"{machine()}; milliseconds in the backbone\n")
    with fast_cpu():
        print_table(["", *PATHS], rows())
