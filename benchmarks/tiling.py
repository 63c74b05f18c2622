"""Do tiles find the small objects that a plain resize misses?

    python benchmarks/tiling.py [--side 4000] [--tile 512] [--samples 800] [--out DIR]

Two team-nano models train on the same generated scenes, at the same input size and for the same number of
samples: one on whole images, one on tiles. Both are scored on whole test scenes. Objects measure from 0.6%
to 25% of a scene's side, so the largest are twice as wide as a tile.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import teamdetr
from teamdetr.detection.data.dataset import Dataset
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.synthetic import SceneConfig, generate_dataset
from teamdetr.detection.data.tiles import cut_samples
from teamdetr.detection.evaluation.metrics import evaluate, match_detections

_INPUT_SIZE = 320
_SMALL = 64  # pixels


def train(dataset: Dataset, out: Path, samples: int, tile: int | None) -> teamdetr.Detector:
    images = cut_samples(dataset.splits["train"], tile) if tile else dataset.splits["train"]
    settings = {"report": False, "train.validations": 1, "validation_images": 60}
    return teamdetr.train(
        dataset.path, out=out, epochs=samples / len(images), image_size=_INPUT_SIZE, tile=tile, set=settings
    )


def measure(detector: teamdetr.Detector, dataset: Dataset, tile: int) -> list[str]:
    samples, start = dataset.splits["test"], time.process_time()
    found = detector.predict([sample.path for sample in samples], threshold=0)
    seconds = (time.process_time() - start) / len(samples)
    scores = evaluate(samples, found, dataset.classes)

    shown = [one[one.scores >= detector.threshold] for one in found]
    matches = [match_detections(s.truth, one, dataset.classes) for s, one in zip(samples, shown, strict=True)]
    is_found = ~np.concatenate([match.is_missed for match in matches])
    sides = np.concatenate([sample.truth.boxes_xywh[:, 2:].max(axis=1) for sample in samples])
    groups = sides < _SMALL, (sides >= _SMALL) & (sides <= tile), sides > tile
    return [
        *("-" if scores[key] is None else f"{100 * scores[key]:.1f}" for key in ("AP", "APs", "APm", "APl")),
        *(f"{is_found[group].sum()} of {group.sum()}" for group in groups),
        str(sum(match.is_false.sum() for match in matches)),
        f"{seconds:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--side", type=int, default=4000)
    parser.add_argument("--tile", type=int, default=512)
    parser.add_argument("--samples", type=int, default=800, help="that each model trains on")
    parser.add_argument("--scenes", type=int, nargs=3, default=(5, 1, 2), metavar=("TRAIN", "VAL", "TEST"))
    parser.add_argument("--out", type=Path, help="a new folder in which to keep the scenes and the runs")
    asked = parser.parse_args()

    scenes = SceneConfig(
        size=(asked.side, asked.side), objects=(60, 80), scale_range=(0.006, 0.25), scale_mix=(0.98, 0.02, 0)
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = asked.out or Path(scratch)
        train_count, val, test = asked.scenes
        dataset = read_dataset(
            generate_dataset(folder / "data", scenes, train=train_count, val=val, test=test)
        )
        rows = []
        for name, tile in (("Tiles", asked.tile), ("Resize", None)):
            detector = train(dataset, folder / name.lower(), asked.samples, tile)
            rows.append([name, *measure(detector, dataset, asked.tile)])
            print(*rows[-1], sep=", ", file=sys.stderr)
    header = ["", "AP", "APs", "APm", "APl", f"Found, under {_SMALL} px"]
    header += [f"{_SMALL} to {asked.tile} px", f"Over {asked.tile} px", "False", "CPU seconds a scene"]
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")


if __name__ == "__main__":
    main()
