"""Scores a finished point-cloud run beside a nearest neighbour, and shuffles every cloud's points.

    python benchmarks/point_clouds.py DATA RUN [--split test]

The nearest neighbour compares, by their cosine, the square roots of the counts of points in 8 × 8 × 8 cells.
"""

import argparse
from pathlib import Path

import numpy as np

from teamdetr.engine.folder import read_history
from teamdetr.pointclouds import PointClassifier
from teamdetr.pointclouds.data import Shape, open_dataset

_POINTS = 512


def occupancy(shapes: list[Shape]) -> np.ndarray:
    """(shapes, cells), each row of length 1."""
    counts = [np.histogramdd(x.points(_POINTS).clip(-1, 1), 8, [(-1, 1)] * 3)[0].ravel() for x in shapes]
    return np.sqrt(np.stack(counts) / _POINTS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--split", default="test")
    options = parser.parse_args()

    classifier, last = PointClassifier.load(options.run), read_history(options.run)[-1]
    accuracy = classifier.evaluate(options.data, options.split)["accuracy"]
    splits = open_dataset(options.data)
    shapes = splits.for_evaluation(options.split)[1]
    train = (
        splits.for_training("train", "val")[0]
        if options.split == "val"
        else splits.for_evaluation("train")[1]
    )
    nearest = (occupancy(shapes) @ occupancy(train).T).argmax(axis=1)
    baseline = 100 * np.mean([train[i].label == x.label for i, x in zip(nearest, shapes, strict=True)])
    print("| Model | Minutes | Epochs | Accuracy |\n| --- | ---: | ---: | ---: |")
    print(f"| Attention | {last['seconds'] / 60:.1f} | {last['epoch']:.0f} | {accuracy:.1f}% |")
    print(f"| Nearest neighbour | | | {baseline:.1f}% |")

    random, changed = np.random.default_rng(0), 0
    for cloud in (shape.points(_POINTS) for shape in shapes):
        found, shuffled = classifier.classify(cloud), classifier.classify(random.permutation(cloud))
        changed += found.probabilities != shuffled.probabilities
    print(f"\nShuffling the points changes the probabilities of {changed} of {len(shapes):,} clouds.")


if __name__ == "__main__":
    main()
