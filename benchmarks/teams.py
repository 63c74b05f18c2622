"""The paper's Table 2 on photographs, at a cost that a CPU can afford.

    python benchmarks/teams.py DATA... [--settings S1 S5] [--seeds N] --out DIR

The model and its settings are those of examples/paper_decoder.yaml. The datasets are pooled, and a fifth of
the images is set aside. DIR gets results.csv, table.md and curves.png. The pooled images go to DIR-pooled.
The command continues where it stopped.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from teamdetr.detection.ablation.running import ablate
from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.writers import write_dataset
from teamdetr.runtime.cpu import has_fast_bfloat16
from teamdetr.settings import merge
from teamdetr.yaml_files import read_yaml

SETTINGS = merge(
    read_yaml(Path(__file__).parents[1] / "examples" / "paper_decoder.yaml"),
    {"team": {"tau": 24, "late_tau": 8}},  # the paper's shares of the images, for the 400 that are watched
    {"train": {"precision": "bfloat16" if has_fast_bfloat16() else "float32"}},
)
SAMPLES = 19_200  # that a run trains on
HELD_OUT = 0.2


def pool(sources: Sequence[Path], folder: Path, most: int) -> None:
    """Write at most so many of the datasets' images as one dataset, with classes joined by name."""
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
    samples = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))[:most]]
    cut = max(1, round(HELD_OUT * len(samples)))
    write_dataset(folder, {"train": samples[cut:], "val": samples[:cut]}, classes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--settings", nargs="+", default=[], metavar="S")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--images", type=int, default=2000, help="pool at most so many")
    parser.add_argument("--samples", type=int, default=SAMPLES, help="the length of a run")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="a setting for all the runs")
    options = parser.parse_args()

    pooled = Path(f"{options.out.resolve()}-pooled")  # an ablation starts only in an empty folder
    if not pooled.exists():
        pool(options.data, pooled, options.images)
    table = ablate(
        pooled,
        options.out,
        settings=options.settings,
        seeds=options.seeds,
        epochs=options.samples / len(read_dataset(pooled).splits["train"]),
        config=SETTINGS,
        set=options.set,
        last_validation=True,
    )
    print(table)


if __name__ == "__main__":
    main()
