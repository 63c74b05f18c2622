"""Would it save work to review first the images that the model doubts most, and not random ones?

    python benchmarks/review_order.py DATA... --out DIR [--minutes 1] [--seeds 3] [--sizes 10 20 40 80 160]

A simulated user starts from the training images without labels, gives images their true boxes until so many
are accepted, and presses Train. Each model is scored on the test split, and is compared with one trained
for as long on all the training images. Results are kept in DIR, so the command continues where it stopped.
"""

import argparse
import random
import shutil
from pathlib import Path

import numpy as np

from teamdetr import Detector
from teamdetr.detection.data.dataset import Dataset
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.labelling.review.objects import to_json
from teamdetr.detection.labelling.review.session import Edit, Review
from teamdetr.detection.labelling.review.suggestions import Suggested
from teamdetr.detection.labelling.review.worker import work
from teamdetr.files import read_json, write_json

GOAL = 0.9  # of the AP with all the labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=1, help="of each training")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10, 20, 40, 80, 160])
    parser.add_argument("--split", default="test")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()

    for data in options.data:
        dataset = read_dataset(data)
        count = len(dataset.splits["train"])
        sizes = [size for size in sorted(options.sizes) if size < count]
        curves = {}
        for order, own_sizes in (("all", [count]), ("doubt", sizes), ("random", sizes)):
            runs = [simulate(dataset, order, own_sizes, seed, options) for seed in range(options.seeds)]
            curves[order] = 100 * np.mean(runs, axis=0)
        (full,) = curves.pop("all")
        print(f"\n{data.name}: {full:.1f} AP with all {count} images; means of {options.seeds} seeds\n")
        print("| Order | " + " | ".join(f"AP with {size}" for size in sizes) + f" | Images for {GOAL:.0%} |")
        print("|" + " --- |" * (len(sizes) + 2))
        for order, curve in curves.items():
            needed = images_needed([0, *sizes, count], [0, *curve, full], GOAL * full)
            print(f"| {order} | " + " | ".join(f"{ap:.1f}" for ap in curve) + f" | {needed:.0f} |")


def simulate(
    dataset: Dataset, order: str, sizes: list[int], seed: int, options: argparse.Namespace
) -> list[float]:
    """The AP after each round."""
    folder = options.out / f"{dataset.root.name}-{order}-{options.minutes:g}min-seed{seed}"
    truth = {
        f"{number:06d}{sample.path.suffix}": sample for number, sample in enumerate(dataset.splits["train"])
    }
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for name, sample in truth.items():
        if not (folder / "images" / name).exists():
            (folder / "images" / name).symlink_to(sample.path)

    with Review(folder / "images").editing() as review:
        for name in dataset.classes:
            review.name_class(name)
        for size in sizes:
            if (result := folder / f"{size}.json").exists():
                continue
            if (accepted := review.status()["accepted"]) > size:
                raise SystemExit(
                    f"{folder} is past {size} images. Give the --sizes of before, or another --out."
                )
            waiting = review.queue("waiting", "queue" if order == "doubt" else "name")
            if order == "doubt":
                waiting.sort(key=lambda place: -doubt(review.suggestions.get(place["file"])))
            if order == "random":
                random.Random(f"{seed} {size}").shuffle(waiting)
            for place in waiting[: size - accepted]:
                objects = truth[place["file"]].objects
                rows = to_json(objects, [dataset.classes[label] for label in objects.labels])
                labels = {str(n): {"label": row["label"], "box": row["box"]} for n, row in enumerate(rows)}
                review.save(place["id"], Edit(objects=labels, accepted=True))
            run = folder / f"run-{size}"
            shutil.rmtree(run, ignore_errors=True)  # a timed run cannot be continued fairly
            request = {"data": review.data, "run": run, "minutes": options.minutes, "device": "cpu"}
            work(
                request | {"set": [f"train.seed={seed}", *options.set], "with_labelled": False},
                lambda **_: None,
            )
            write_json(result, Detector.load(run, "cpu").evaluate(dataset.path, options.split))
            shutil.rmtree(run)
    return [read_json(folder / f"{size}.json")["AP"] for size in sizes]


def doubt(suggested: Suggested | None) -> float:
    """How many detections could go either way: one at the threshold counts 1, and one at 0 or 1 nothing."""
    if suggested is None:
        return 0
    scores = [row["score"] for row in suggested.objects.values()]
    return float(np.square(np.interp(scores, (0, suggested.threshold, 1), (0, 1, 0))).sum())


def images_needed(sizes: list[int], scores: list[float], goal: float) -> float:
    """Where the curve, drawn as straight lines, first reaches the goal."""
    after = next(index for index, score in enumerate(scores) if index and score >= goal)
    return float(np.interp(goal, scores[after - 1 : after + 1], sizes[after - 1 : after + 1]))


if __name__ == "__main__":
    main()
