"""Darts: white slanted bars with a red tip, a green mark on the left and a blue one on the right."""

import cmath
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from teamdetr.detection.core import quads
from teamdetr.detection.core.columns.keypoints import Keypoints
from teamdetr.detection.core.instances import Instances
from teamdetr.detection.core.skeleton import Skeleton
from teamdetr.detection.data.dataset import sample_of
from teamdetr.detection.data.writers import write_dataset
from teamdetr.detection.inference.detections import Detections
from tests.detection.tiny import info_for

SKELETON = Skeleton(names=("tip", "left_fin", "right_fin"), pairs=((1, 2),), edges=((0, 1), (0, 2)))
MARKS = ((255, 0, 0), (0, 255, 0), (0, 0, 255))


def placed(x, y, length, width, degrees, offsets):
    turn = cmath.rect(0.5, np.radians(degrees))
    points = [complex(x, y) + turn * complex(along * length, across * width) for along, across in offsets]
    return [[point.real, point.imag] for point in points]


def corners_of(*dart):
    """From x, y, length, width and degrees."""
    return placed(*dart, [(-1, -1), (1, -1), (1, 1), (-1, 1)])


def objects_of(darts, size, skeleton=SKELETON):
    corners = np.float32([corners_of(*dart) for dart in darts]).reshape(-1, 4, 2)
    points = np.reshape([placed(*dart, [(0.7, 0), (-0.6, -0.5), (-0.6, 0.5)]) for dart in darts], (-1, 3, 2))
    return Instances(
        boxes_xyxy=quads.bounds(corners),
        labels=np.zeros(len(darts), np.int64),
        width=size[0],
        height=size[1],
        rotated=corners,
        keypoints=Keypoints(np.dstack([points, np.full((len(darts), 3), 2)]), skeleton),
    )


def paint(objects, background=0):
    """Drawn four times as large, so that edges and marks lie where the labels say to a part of a pixel."""
    image = Image.new("RGB", (4 * objects.width, 4 * objects.height), (background,) * 3)
    pen = ImageDraw.Draw(image)
    for corners, points in zip(objects.rotated, objects.keypoints, strict=True):
        pen.polygon((4 * corners - 0.5).ravel().tolist(), "white")
        radius = 0.8 * np.linalg.norm(corners[1] - corners[2])
        for (x, y, _), colour in zip(points.tolist(), MARKS, strict=True):
            pen.circle((4 * x - 0.5, 4 * y - 0.5), radius, colour)
    return image.reduce(4)


def dart_samples(folder, count, seed=0, size=(96, 64)):
    """Each has two darts, side by side."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    samples = []
    for number in range(count):
        centres = np.array([(0.25, 0.5), (0.75, 0.5)]) * size + rng.uniform(-3, 3, (2, 2))
        objects = objects_of(
            [(*centre, rng.uniform(28, 38), 13, rng.uniform(0, 360)) for centre in centres], size
        )
        paint(objects, number % 40).save(path := folder / f"{seed}-{number}.png")
        samples.append(sample_of(path, objects))
    return samples


def write_darts(folder, format="coco", **counts):
    splits = {
        split: dart_samples(folder.parent / f"{folder.name}-painted", count, seed)
        for seed, (split, count) in enumerate(counts.items())
    }
    return write_dataset(folder, splits, ["dart"], format)


def as_found(objects, scores=None):
    """What a faultless model would say."""
    points = objects.keypoints.copy()
    points[..., 2] = 0.9
    return Detections(
        boxes_xyxy=objects.boxes_xyxy,
        scores=np.float32(np.linspace(0.9, 0.8, len(objects)) if scores is None else scores),
        labels=np.array(["dart"] * len(objects)),
        width=objects.width,
        height=objects.height,
        rotated=quads.rectangles(objects.rotated),
        keypoints=points,
    )


def marks_in(pixels):
    """For each colour of ``MARKS``, which pixels have it."""
    return [((pixels > 127) == (np.array(colour) > 0)).all(axis=2) for colour in MARKS]


class DartFinder:
    """It reads each dart, or the part of one that it is shown, from the pixels."""

    def __init__(self):
        columns = {"columns": ("rotated", "keypoints"), "layouts": {"keypoints": SKELETON.to_json()}}
        self.info = replace(info_for("dart"), iou=0.5, **columns)

    def detect(self, images, at_least=0):
        for image in images:
            pixels = np.asarray(image)
            patches, count = ndimage.label(pixels.max(axis=2) > 127)
            corners, points = [], []
            for patch in (patches == number for number in range(1, count + 1)):
                if patch.sum() > 30:
                    corners.append(quads.around(np.argwhere(patch)[:, ::-1] + 0.5))
                    places = [np.argwhere(mark & patch)[:, ::-1] + 0.5 for mark in marks_in(pixels)]
                    points.append(
                        [
                            [*own.mean(axis=0), len(own) / (len(own) + 1)] if len(own) else [0] * 3
                            for own in places
                        ]
                    )
            rotated = np.float32(corners).reshape(-1, 4, 2)
            yield Detections(
                boxes_xyxy=quads.bounds(rotated),
                scores=np.full(len(rotated), 0.9, np.float32),
                labels=np.array(["dart"] * len(rotated), str),
                width=image.width,
                height=image.height,
                rotated=rotated,
                keypoints=Keypoints(np.reshape(points, (-1, 3, 3)), SKELETON),
            )
