"""The paper's Table 2 on photographs, at a cost that a CPU can afford.

    python benchmarks/teams.py DATA... --out DIR [--settings S1 S5] [--variant NAME:KEY=VALUE] [--also DATA]

The model and its settings are those of examples/paper_decoder.yaml. The datasets are pooled into DIR-pooled,
with some of the images set aside. DIR gets what `teamdetr ablate` writes. Then every run in DIR is scored on
all of those images, and on --also. The command continues where it stopped, so some settings can be given more
seeds than others.
"""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from teamdetr import Detector
from teamdetr.detection.ablation.running import ablate
from teamdetr.detection.ablation.summary import interval, markdown
from teamdetr.detection.data.dataset import Dataset, Sample, new_sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.writers import write_dataset
from teamdetr.detection.evaluation.metrics import box_scores
from teamdetr.detection.training.feature_cache import FeatureStore
from teamdetr.detection.training.validation import ValidationPass
from teamdetr.files import read_json, write_json
from teamdetr.settings import merge
from teamdetr.yaml_files import read_yaml

WATCHED = 400  # at most so many images are validated on during a run, and watched by preference extraction
TAU_SHARES = {"tau": 300 / 5000, "late_tau": 100 / 5000}  # of the watched images, as in the paper
COCO_SIDE = 640  # the long side of the images for which COCO set its limits of "small" and "large"
KEYS = ("AP", "APs", "APm", "APl")


def pool(sources: Sequence[Path], folder: Path, held_out: float) -> None:
    """Write the datasets' images as one dataset, with classes joined by name."""
    datasets = [read_dataset(source) for source in sources]
    classes = list(dict.fromkeys(name for dataset in datasets for name in dataset.classes))
    samples = []
    for dataset in datasets:
        labels = np.array([classes.index(name) for name in dataset.classes])
        samples += [
            new_sample(s.path, (s.width, s.height), s.objects.boxes_xyxy, labels[s.objects.labels])
            for split in dataset.splits.values()
            for s in split
        ]
    samples = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))]
    cut = max(1, round(held_out * len(samples)))
    write_dataset(folder, {"train": samples[cut:], "val": samples[:cut]}, classes)


def settings_for(dataset: Dataset) -> dict[str, Any]:
    watched = min(len(dataset.splits["val"]), WATCHED)
    taus = {name: max(1, round(share * watched)) for name, share in TAU_SHARES.items()}
    decoder = read_yaml(Path(__file__).parents[1] / "examples" / "paper_decoder.yaml")
    return merge(decoder, {"cached_views": 1, "validation_images": watched, "team": taus})


def score(run: Path, samples: Sequence[Sample], classes: Sequence[str]) -> dict[str, Any]:
    """Without NMS, as in the paper, and as if each image had the size of COCO's."""
    detector = Detector.load(run, "cpu")
    model: Any = detector.module
    validation = ValidationPass(samples, detector.info, torch.device("cpu"), FeatureStore(model))
    with torch.no_grad():
        detections = validation.run(model, None, is_frozen=False)
    enlarged = []
    for number, sample in enumerate(samples):
        zoom = COCO_SIDE / max(sample.width, sample.height)
        truth = replace(
            sample.truth, boxes_xywh=zoom * sample.truth.boxes_xywh, areas=zoom**2 * sample.truth.areas
        )
        enlarged.append(replace(sample, truth=truth))
        detections[number] = detections[number].moved((COCO_SIDE, COCO_SIDE), zoom)
    scores = box_scores(enlarged, detections, classes)
    return {key: scores[key] for key in (*KEYS, "per_class")}


def table(scores: Mapping[str, Mapping[str, Any]], baseline: str) -> str:
    """From each setting's scores by seed. A gain is over the baseline's run with the same seed."""
    rows = [["Setting", "Seeds", "AP", *(f"Gain in {key} (95% interval)" for key in KEYS)]]
    for name, runs in scores.items():
        points = [100 * run["AP"] for run in runs.values()]
        row = [name, str(len(runs)), f"{statistics.mean(points):.1f}"]
        for key in KEYS:
            pairs = ((run[key], scores[baseline].get(seed, {}).get(key)) for seed, run in runs.items())
            gains = [100 * (ours - theirs) for ours, theirs in pairs if None not in (ours, theirs)]
            row.append(
                f"{statistics.mean(gains):+.1f} ({interval(gains)})" if gains and name != baseline else ""
            )
        rows.append(row)
    return markdown(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument(
        "--settings", nargs="+", default=["S1", "S3", "S4", "S5"], help="the first is the baseline"
    )
    parser.add_argument("--variant", action="append", default=[], metavar="NAME:KEY=VALUE,KEY=VALUE")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--held-out", type=float, default=0.2, help="share of the images")
    parser.add_argument("--also", type=Path, help="another dataset with these classes, to score on")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="a setting for all the runs")
    options = parser.parse_args()

    folder = Path(f"{options.out.resolve()}-pooled")  # an ablation starts only in an empty folder
    if not folder.exists():
        pool(options.data, folder, options.held_out)
    pooled = read_dataset(folder)
    chosen = {"settings": options.settings, "variants": options.variant, "seeds": options.seeds}
    length = {"epochs": options.epochs, "last_validation": True}
    print(ablate(folder, options.out, config=settings_for(pooled), set=options.set, **chosen, **length))

    scored = {"set-aside": (pooled.splits["val"], pooled.classes)}
    if options.also:
        other = read_dataset(options.also)
        scored[options.also.resolve().name] = other.samples, other.classes
    for name, (samples, classes) in scored.items():
        scores: dict[str, dict[str, Any]] = defaultdict(dict)
        for run in sorted(file.parent for file in options.out.glob("*/seed-*/scores.json")):
            if not (file := run / f"scores-{name}.json").exists():
                write_json(file, score(run, samples, classes))
            scores[run.parent.name][run.name] = read_json(file)
        print(f"\n{name}: {len(samples):,} images\n\n{table(scores, options.settings[0].upper())}")


if __name__ == "__main__":
    main()
