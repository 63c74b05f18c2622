"""What masks cost and gain: mask AP beside filled boxes, box AP with and without masks, and prediction time.

    python benchmarks/masks.py [DATA] --out DIR [--minutes 5]

Without DATA, scenes are generated. The runs are kept in DIR, so the command continues where it stopped.
"""

import argparse
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from common.timing import interleaved, machine, medians, print_table

from teamdetr import Detections, Detector
from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.synthetic import SceneConfig, generate_dataset
from teamdetr.detection.evaluation.metrics import evaluate
from teamdetr.detection.evaluation.scoring import detect_samples
from teamdetr.imaging.images import load_image


def trained(data: Path, folder: Path, minutes: float, *flags: str) -> Detector:
    if not folder.exists():
        arguments = ["train", data, "--minutes", minutes, "--out", folder, *flags]
        subprocess.run(
            [sys.executable, "-m", "teamdetr", *map(str, arguments)], check=True, stdout=sys.stderr
        )
    return Detector.load(folder)


def filled(found: Detections) -> Detections:
    boxes = [Mask.from_polygons([[x1, y1, x2, y1, x2, y2, x1, y2]]) for x1, y1, x2, y2 in found.boxes_xyxy]
    return replace(found, masks=Masks(boxes, found.width, found.height))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=5)
    options = parser.parse_args()
    data = options.data or options.out / "scenes"
    if not (options.data or data.exists()):
        generate_dataset(data, SceneConfig(size=(256, 256)), train=400, val=40, test=100, masks=True)

    masked = trained(data, options.out / "masks", options.minutes, "--masks")
    plain = trained(data, options.out / "boxes", options.minutes)
    dataset = read_dataset(data)
    samples, classes = dataset.splits["test"], dataset.classes
    found = detect_samples(masked.predictor, samples, classes)
    scores = evaluate(samples, found, classes)
    floor = evaluate(samples, list(map(filled, found)), classes)["masks"]["AP"]
    images = [load_image(sample.path) for sample in samples[:20]]
    calls = {"masks": lambda: masked.predict(images), "boxes": lambda: plain.predict(images)}
    seconds = medians(interleaved(calls, 5))

    points = 100 * np.array([plain.evaluate(data, "test")["AP"], scores["AP"], floor, scores["masks"]["AP"]])
    closed = (points[3] - points[2]) / (points[1] - points[2])
    print(machine())
    print_table(
        ("Box AP, no masks", "Box AP", "Mask AP of filled boxes", "Mask AP", "Gap closed", "Prediction time"),
        [(*(f"{ap:.1f}" for ap in points), f"{closed:.0%}", f"{seconds['masks'] / seconds['boxes']:.2f} ×")],
    )


if __name__ == "__main__":
    main()
