"""The paper's Table 2 on photographs, at a cost that a CPU can afford.

    python benchmarks/teams.py DATA... [--settings S1 S5] [--seeds N] --out DIR

The backbone and the encoder of the COCO-trained DETR-R50 are frozen, and their output for a few views of each
image is cached on disk. Only a DAB-DETR decoder trains, from fresh weights: the teams act on nothing else.
The datasets are pooled, and a tenth of the images is set aside. Preference extraction watches training
images, so no setting sees those before they are scored. DIR gets results.csv, table.md and curves.png. The
command continues where it stopped.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from teamdetr.detection.data.convert import join_datasets

from teamdetr.detection.ablation.running import run_ablation
from teamdetr.detection.data.writers import write_dataset
from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.settings import collect

SETTINGS = {
    "model": "team-dab-detr-r50",
    "weights": "facebook/detr-resnet-50",
    "image_size": [320, 320],
    "cached_views": 2,
    "log_assignments": True,
    "preference_split": "train",
    "augment": {"mosaic": 0.0, "zoom": 1.3},  # so that the scales stay those of the photographs
    "architecture": {
        "frozen_encoder": True,
        "temperature": 10000.0,  # of the positions that the encoder was trained with
        "decoder_layers": 3,
        "ffn_width": 512,
        "num_queries": 60,
        "detections": 100,
    },
    "train": {"batch_size": 8, "optimizer": "muon", "lr": 1e-3, "decay": "linear", "average": None},
}
SAMPLES = 16_000  # that a run trains on
HELD_OUT = 0.1


def pool(sources: Sequence[Path], folder: Path, most: int) -> int:
    """Write the pooled dataset, unless it is there. Returns the number of training images."""
    joined = join_datasets(sources)
    samples = [sample for split in joined.splits.values() for sample in split]
    samples = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))[:most]]
    cut = max(1, round(HELD_OUT * len(samples)))
    if not folder.exists():
        write_dataset(folder, {"train": samples[cut:], "val": samples[:cut]}, joined.classes)
    return len(samples) - cut


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--settings", nargs="+", default=[], metavar="S")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--images", type=int, default=3000, help="pool at most so many")
    parser.add_argument("--samples", type=int, default=SAMPLES, help="the length of a run")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="a setting for all the runs")
    options = parser.parse_args()

    images = pool(options.data, options.out / ".pooled", options.images)
    flags = {"data": options.out / ".pooled", "train.epochs": options.samples / images}
    common = collect(DetectionSettings, SETTINGS, options.set, flags)
    print(run_ablation(common, options.seeds, options.out, options.settings, last_validation=True))


if __name__ == "__main__":
    main()
