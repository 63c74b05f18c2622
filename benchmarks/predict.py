"""Prediction on the CPU against transformers: a picture in, boxes out, in float32.

    python benchmarks/predict.py [--side 800] [--rounds 7]

Both programs load the same weights: facebook/detr-resnet-50's, and random ones for DAB-DETR. Each runs in
its own process with its own defaults, and they take turns. The picture is a generated scene of 640 × 480.
"""

import argparse
import tempfile
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from common.dab_peer import random_dab
from common.isolated import Isolated
from common.timing import interleaved, machine, matmul_rate, medians, print_table, ratio
from common.transformers_peer import DETR, Transformers
from PIL import Image
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

_COMPARED = 10  # best scores


class Ours:
    def __init__(self, model: str, image: Image.Image, side: int) -> None:
        from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
        from teamdetr.detection.detector import Detector
        from teamdetr.detection.inference.pytorch import ModelPredictor
        from teamdetr.detection.models.presets import PRESETS, create_model
        from teamdetr.detection.storage.importers import open_model

        if model in PRESETS:
            module = create_model(model, 3, pretrained=False)
            info = ModelInfo(name=model, classes=("a", "b", "c"), category_ids=(0, 1, 2))
            preprocessing = Preprocessing(mode="stretch", size=(side, side))
        else:
            (module, info), preprocessing = open_model(model), Preprocessing(short_side=side)
        predictor = ModelPredictor(module, replace(info, preprocessing=preprocessing), torch.device("cpu"))
        self._detector, self._image = Detector(predictor), image
        self._size = preprocessing.size_for(image.height, image.width)

    def predict(self) -> np.ndarray:
        return self._detector.predict(self._image, threshold=0).scores[:_COMPARED]

    def operations(self) -> int:
        """Of the model as written, with direct convolutions: a multiplication and an addition count two."""
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            self._detector.module.requires_grad_(False)(torch.zeros(1, 3, *self._size))
        return counter.get_total_flops()


def against_transformers(name: str, model: str, image: Image.Image, side: int, rounds: int) -> list[Any]:
    with Isolated(Ours, model, image, side) as ours, Isolated(Transformers, model, [image], side) as theirs:
        gap = np.abs(ours.call("predict") - theirs.call("predict")[:_COMPARED]).max()
        turns = {"ours": partial(ours.call, "predict"), "theirs": partial(theirs.call, "predict")}
        seconds = interleaved(turns, rounds, pause=0.1)
        median, rate = medians(seconds), matmul_rate()
        return [
            name,
            f"{1000 * median['ours']:.0f}",
            f"{1000 * median['theirs']:.0f}",
            ratio(seconds["theirs"], seconds["ours"]),
            f"{ours.call('operations') / median['ours'] / rate:.0%} of {rate / 1e9:.0f} GFLOP/s",
            f"{gap:.0e}",
        ]


def alone(model: str, image: Image.Image, side: int, rounds: int) -> list[str]:
    ours = Ours(model, image, side)
    median, rate = medians(interleaved({"": ours.predict}, rounds, warmups=3))[""], matmul_rate()
    share = f"{ours.operations() / median / rate:.0%} of {rate / 1e9:.0f} GFLOP/s"
    return [f"{model}, {side} × {side}", f"{1000 * median:.0f}", "", "", share, ""]


def main() -> None:
    from teamdetr.detection.data.synthetic import SceneConfig, draw_scene

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--side", type=int, default=800, help="The short side that the DETRs see.")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    image, side, rounds = draw_scene(SceneConfig(size=(640, 480)), 0).image, arguments.side, arguments.rounds
    with tempfile.TemporaryDirectory() as dab:
        random_dab().save_pretrained(dab)
        rows = [
            against_transformers("DETR-R50", DETR, image, side, rounds),
            against_transformers("DAB-DETR-R50", dab, image, side, rounds),
            alone("team-nano", image, 320, 5 * rounds),
        ]
    print(f"{machine()}; short side {side}, median of {rounds} rounds\n")
    header = ["Model", "teamdetr, ms", "transformers, ms", "Speed-up", "Matrix-multiply rate", "Score gap"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
