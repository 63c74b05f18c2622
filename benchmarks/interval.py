"""How often the 95% interval of `eval --against` covers the true difference in AP.

Two simulated detectors look at a large population of simulated images, which gives the true difference.
Each trial then compares them on a few of those images. No image is drawn and no model runs.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from teamdetr.detection.data.dataset import Sample, new_sample
from teamdetr.detection.evaluation.comparison import Ranking, bootstrap, rank
from teamdetr.detection.evaluation.metrics import box_scores
from teamdetr.detection.inference.detections import Detections

SIDE = 400
CASES = {1: (20, 80), 3: (20, 80), 10: (40, 160)}  # for so many classes, the images of a trial


@dataclass(frozen=True)
class Population:
    classes: list[str]
    rankings: list[list[Ranking]]  # of each detector and class
    difference: float


def detect(sample: Sample, names: np.ndarray, hardness: np.ndarray, rng: np.random.Generator) -> Detections:
    """Harder objects get looser boxes and lower scores, and are missed more often. Three boxes are false."""
    objects = sample.objects
    noise = rng.normal(0, 0.05, (len(objects), 4)) * hardness[:, None] * np.tile(objects.box_sizes, 2)
    is_found = rng.random(len(objects)) > 0.1 * hardness
    corners = rng.uniform(0, SIDE - 60, (3, 2))
    scores = np.append(rng.beta(5, 2 * hardness)[is_found], rng.beta(1, 4, 3))
    return Detections(
        boxes_xyxy=np.vstack([(objects.boxes_xyxy + noise)[is_found], np.hstack([corners, corners + 60])]),
        scores=scores,
        labels=np.append(names[objects.labels][is_found], rng.choice(names, 3)),
        width=SIDE,
        height=SIDE,
    )


def population(classes: int, images: int) -> Population:
    """Classes are unequally common, and an image's objects are alike in how hard they are."""
    rng = np.random.default_rng(0)
    names = np.array([f"class {number}" for number in range(classes)])
    shares = 1 / np.arange(1, classes + 1)
    samples, first, second = [], [], []
    for number in range(images):
        count = rng.negative_binomial(2, 0.4)
        corners = rng.uniform(0, SIDE - 100, (count, 2))
        boxes = np.hstack([corners, corners + rng.uniform(20, 100, (count, 2))])
        labels = rng.choice(classes, count, p=shares / shares.sum())
        samples.append(new_sample(Path(), (SIDE, SIDE), boxes, labels, number))
        hardness = rng.lognormal(0, 0.4) * rng.lognormal(0, 0.3, count)
        first.append(detect(samples[-1], names, hardness, rng))
        second.append(detect(samples[-1], names, 1.1 * rng.lognormal(0, 0.2) * hardness, rng))
    ours, theirs = (box_scores(samples, found, names.tolist())["AP"] for found in (first, second))
    rankings = [rank(samples, found, names.tolist(), np.arange(images)) for found in (first, second)]
    return Population(names.tolist(), rankings, ours - theirs)


def on_images(ranking: Ranking, chosen: np.ndarray) -> Ranking:
    """``chosen`` is sorted."""
    rows = np.isin(ranking.units, chosen)
    units = np.searchsorted(chosen, ranking.units[rows])
    return Ranking(units, ranking.is_hit[rows], ranking.is_ignored[rows], ranking.objects[chosen])


def coverage(whole: Population, images: int, trials: int) -> tuple[float, float]:
    """The share of trials whose interval holds the true difference, and the intervals' mean width."""
    rng = np.random.default_rng(1)
    intervals = []
    for _ in range(trials):
        chosen = np.sort(rng.choice(len(whole.rankings[0][0].objects), images, replace=False))
        first, second = ([on_images(ranking, chosen) for ranking in own] for own in whole.rankings)
        intervals.append(bootstrap(first, second, whole.classes)["interval"])
    low, high = np.transpose(intervals)
    return float(np.mean((low <= whole.difference) & (whole.difference <= high))), float(np.mean(high - low))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--population", type=int, default=4000, help="images")
    options = parser.parse_args()
    print("| Classes | Images | True difference | Mean width | Covered |\n| --: | --: | --: | --: | --: |")
    for classes, sizes in CASES.items():
        whole = population(classes, options.population)
        for images in sizes:
            covered, width = coverage(whole, images, options.trials)
            points = f"{100 * whole.difference:+.1f} | {100 * width:.1f}"
            print(f"| {classes} | {images} | {points} | {covered:.1%} |", flush=True)


if __name__ == "__main__":
    main()
