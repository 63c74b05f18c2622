"""Whether the images that `data select` chooses train a better model than as many chosen at random.

    python benchmarks/selecting.py DATA --seed 0

DATA needs train, val and test splits. From its training images comes a pool in which one image in ten is a
different labelled photograph. Half of the rest are altered copies of six of those, as from bursts, and half
are empty: parts of other photographs that hold no object. The choosing model is trained on 20 further images.
"""

import argparse
import json
import logging
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

import teamdetr
from teamdetr.detection.core.instances import Instances
from teamdetr.detection.data.dataset import Sample

KNOWN = 20
DIFFERENT = 60
REPEATED = 6
FILLERS = 270  # copies, and as many empty images
CHOSEN = 30

Labelled = tuple[Image.Image, Instances]


def altered(sample: Sample, random: np.random.Generator) -> Labelled:
    size = sample.width, sample.height
    margins = (random.uniform(0, 0.05, 4) * np.tile(size, 2)).astype(int)
    window = (*margins[:2].tolist(), *(size - margins[2:]).tolist())
    image = ImageEnhance.Brightness(sample.image().crop(window).resize(size)).enhance(
        random.uniform(0.8, 1.2)
    )
    objects = sample.objects.cropped(window).resized(size)
    return image, objects[(objects.box_sizes > 1).all(axis=1)]


def empty_part(samples: list[Sample], random: np.random.Generator) -> Labelled:
    while True:
        sample = samples[random.integers(len(samples))]
        size = np.array([sample.width, sample.height])
        extent = size * random.uniform(0.3, 0.6)
        corner = random.random(2) * (size - extent)
        window = np.concatenate([corner, corner + extent]).astype(int).tolist()
        if not sample.objects.clipped(window).box_areas.any():
            return sample.image().crop(window).resize(size.tolist()), sample.objects[:0]


def write_pool(samples: list[Sample], folder: Path, random: np.random.Generator) -> dict[str, Instances]:
    """The labels of each file. A name starts with a random number and ends with the image's kind."""
    pool = {f"different{n}": (s.image(), s.objects) for n, s in enumerate(samples[:DIFFERENT])}
    for number in range(FILLERS):
        pool[f"copy{number}"] = altered(samples[number % REPEATED], random)
        pool[f"empty{number}"] = empty_part(samples[DIFFERENT:], random)
    folder.mkdir()
    labels = {}
    for number, (name, (image, objects)) in zip(random.permutation(len(pool)), pool.items(), strict=True):
        image.save(file := folder / f"{number}-{name}.jpg", quality=90)
        labels[str(file)] = objects
    return labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=12)
    options = parser.parse_args()
    logging.getLogger("teamdetr").setLevel(logging.ERROR)
    data = teamdetr.Dataset.load(options.data)
    random = np.random.default_rng(options.seed)
    order = random.permutation(len(data["train"]))

    def train(images: teamdetr.Dataset, out: Path) -> teamdetr.Detector:
        settings = {"report": False, "train.validations": 1}
        return teamdetr.train(
            images + data["val"], out=out, epochs=options.epochs, seed=options.seed, set=settings
        )

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        known = data["train"][order[:KNOWN]]
        labels = write_pool([data["train"][int(row)] for row in order[KNOWN:]], folder / "pool", random)
        selected = teamdetr.select_images(
            folder / "pool", train(known, folder / "first"), CHOSEN, known=known
        )
        choices = {
            "select": [choice["file"] for choice in selected],
            "random": random.choice(list(labels), CHOSEN, replace=False).tolist(),
        }
        for name, files in choices.items():
            boxes = [labels[file].boxes_xyxy for file in files]
            classes = [labels[file].labels for file in files]
            detector = train(
                teamdetr.Dataset.from_arrays(files, boxes, classes, classes=data.classes), folder / name
            )
            kinds = {
                kind: sum(kind in Path(file).name for file in files)
                for kind in ("different", "copy", "empty")
            }
            scores = {
                split: round(100 * detector.evaluate(data, split)["AP"], 1) for split in ("val", "test")
            }
            print(
                json.dumps(
                    {"data": options.data.name, "seed": options.seed, "choice": name, **kinds, **scores}
                )
            )


if __name__ == "__main__":
    main()
