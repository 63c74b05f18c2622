"""Small pictures of coloured boxes, each unlike the others, and detectors whose answers are known."""

from dataclasses import replace

from teamdetr.detection.core.provenance import Provenance, short_digests
from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.writers import write_dataset
from tests.detection.predicting.stand_ins import COLOURS, ColourFinder, painted

CLASSES = tuple(COLOURS)


def scenes(folder, count):
    """Each has a red, a green and a blue object."""
    folder.mkdir(exist_ok=True)
    samples = []
    for index in range(count):
        boxes = [(4 + 30 * k, 4 + (7 + 11 * k) * index % 37, 14 + 30 * k + index % 12, 60) for k in range(3)]
        path = folder / f"photo-{index}.png"
        painted([(colour, *box) for colour, box in zip(COLOURS, boxes, strict=True)]).save(path)
        samples.append(new_sample(path, (96, 64), boxes, range(3)))
    return samples


def written(folder, format="yolo", **splits):
    return read_dataset(write_dataset(folder, splits, CLASSES, format))


def finder_trained_on(samples, **options):
    finder = ColourFinder(**options)
    images = short_digests(sample.digest for sample in samples)
    finder.info = replace(finder.info, provenance=Provenance(images=images))
    return finder
