"""Images a second, of whole training runs or of the loader alone. The data is generated.

    python benchmarks/throughput.py training [--device cuda] [--side 640] [--seconds 30]
    python benchmarks/throughput.py loader [--side 640] [--threads 1]

A run has random weights, and its backbone trains from the first step. The loader gets photographs of 12
megapixels, and no room for them in memory, as with a large dataset.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from common.timing import machine, print_table
from PIL import Image

import teamdetr
from teamdetr.detection.data.dataset import dataset_of, new_sample
from teamdetr.detection.data.synthetic import SceneConfig, generate_dataset
from teamdetr.detection.training import views
from teamdetr.detection.training.augment import AugmentConfig
from teamdetr.detection.training.planning import describe
from teamdetr.engine.callbacks import Callback
from teamdetr.runtime.cpu import fast_cpu

MODELS = ("team-pico", "team-nano", "team-small")
PHOTOGRAPHS = 24
BATCH = 8


class Stopwatch(Callback):
    """It starts at the tenth step, once the kernels are chosen."""

    def on_start(self, run: Path, settings: dict[str, Any], step: int) -> None:
        self.batch_size = settings["train"]["batch_size"]
        self.marks: list[tuple[int, float]] = []

    def on_step(self, metrics: dict[str, Any]) -> None:
        self.marks.append((metrics["step"], time.perf_counter()))

    def rate(self) -> str:
        if len(self.marks) < 2:
            return "too few steps"
        steps, seconds = np.subtract(self.marks[-1], self.marks[0])
        return f"{steps * self.batch_size / seconds:.1f}"


def training(folder: Path, options: argparse.Namespace) -> None:
    data = generate_dataset(folder / "data", SceneConfig(size=(640, 480), objects=(3, 12)), train=48, val=4)
    settings = {"architecture.backbone.weights": "random", "thaw": 0, "train.validations": 1, "report": False}
    rows = []
    for model in MODELS:
        stopwatch = Stopwatch()
        teamdetr.train(
            data,
            model=model,
            minutes=options.seconds / 60,
            image_size=options.side,
            batch_size=16 if options.device == "cuda" else 4,
            device=options.device,
            out=folder / model,
            set=settings,
            callbacks=[stopwatch],
        )
        rows.append([model, stopwatch.rate()])
    print_table([f"On {options.device}, at {options.side} pixels", "Images a second"], rows)


def loader(folder: Path, options: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    smooth = Image.fromarray(rng.integers(40, 216, (75, 100, 3), np.uint8)).resize((4000, 3000))
    grainy = np.asarray(smooth) + rng.integers(0, 16, (3000, 4000, 1), np.uint8)
    Image.fromarray(grainy).save(file := folder / "photograph.jpg", quality=92)
    corners = rng.uniform(0, 2400, (8, 2))
    sample = new_sample(file, (4000, 3000), np.hstack([corners, corners + 500]), [0] * 8)
    dataset = dataset_of({"train": [sample] * PHOTOGRAPHS}, ["thing"])
    info = describe("", dataset, (options.side * 3 // 4, options.side))
    views._CACHE_BYTES = 0
    images = views.AugmentedImages(dataset.splits["train"], dataset.classes, info, AugmentConfig(), seed=0)

    def rate(first: int, count: int) -> str:
        start = time.perf_counter()
        with fast_cpu(), ThreadPoolExecutor(options.threads) as pool:
            for _ in pool.map(
                images.batch, (range(n, n + BATCH) for n in range(first, first + count, BATCH))
            ):
                pass
        return f"{count / (time.perf_counter() - start):.1f}"

    print(f"{machine()}; JPEG files of {file.stat().st_size / 1e6:.1f} MB, to {options.side} pixels\n")
    rows = [["The first epoch", rate(0, PHOTOGRAPHS)], ["Later ones", rate(PHOTOGRAPHS, 10 * PHOTOGRAPHS)]]
    print_table(["", "Augmented images a second"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["training", "loader"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--side", type=int, default=640, help="The input's long side.")
    parser.add_argument("--seconds", type=float, default=30, help="Of each run.")
    parser.add_argument("--threads", type=int, default=1, help="Of the loader.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        {"training": training, "loader": loader}[arguments.part](Path(scratch), arguments)
