"""A report's time, memory and size, at some number of images and at ten times as many. Linux and macOS.

    python benchmarks/report_scale.py [--images 100]

The model is team-nano at 256 pixels with random weights and a threshold of 0, so every image has 100
detections, nearly all wrong: the most work that a report can have. Each row comes from a fresh process
that has imported torch and the detector.
"""

import argparse
import logging
import resource
import sys
import tempfile
import time
from pathlib import Path

import torch
from common.isolated import Isolated

from teamdetr.console import log
from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.synthetic import SceneConfig, generate_dataset
from teamdetr.detection.detector import Detector
from teamdetr.detection.models.presets import create_model
from teamdetr.detection.storage.model_folder import save_model

SCENES = SceneConfig(size=(256, 256))


class Work:
    def __init__(self, run: Path, data: Path) -> None:
        log.setLevel(logging.ERROR)
        self.run = run
        self.data = data
        read_dataset(data)  # so that its checks are cached
        self.start = time.perf_counter()

    def evaluate(self) -> str:
        Detector.load(self.run, "cpu").evaluate(self.data)
        return self._cost(None)

    def full(self) -> str:
        return self._cost(Detector.load(self.run, "cpu").report(self.data, self.run / "report"))

    def _cost(self, page: Path | None) -> str:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        size = f"{page.stat().st_size / 1e6:.1f} MB" if page else "-"
        return f"{time.perf_counter() - self.start:.1f} s | {peak / 1e6:,.0f} MB | {size}"


def write_run(run: Path) -> None:
    torch.manual_seed(0)
    info = ModelInfo(
        name="team-nano",
        classes=SCENES.classes,
        category_ids=tuple(range(len(SCENES.classes))),
        preprocessing=Preprocessing(mode="stretch", size=SCENES.size),
        threshold=0.0,
    )
    save_model(run / "model", create_model("team-nano", len(SCENES.classes), pretrained=False), info)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=100)
    fewer = parser.parse_args().images
    print("| Images | Work | Time | Peak memory | Page |\n| ---: | --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as scratch:
        write_run(run := Path(scratch, "run"))
        for count in (fewer, 10 * fewer):
            data = generate_dataset(Path(scratch, str(count)), SCENES, train=1, val=count)
            for method, name in (("evaluate", "`eval`"), ("full", "`report`")):
                with Isolated(Work, run, data) as work:
                    print(f"| {count:,} | {name} | {work.call(method)} |", flush=True)


if __name__ == "__main__":
    main()
