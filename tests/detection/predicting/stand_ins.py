"""A tiny real model, and a predictor that finds patches of pure colour exactly."""

import json
from dataclasses import replace

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy import ndimage

from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.detection.core.model_info import Preprocessing
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.storage import kinds
from teamdetr.detection.storage.model_folder import save_model
from tests.detection.tiny import info_for, shaken, tiny_model

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}


def save_tiny_model(folder, classes, **preprocessing):
    module = shaken(tiny_model("team-dab-detr-r50", len(classes)))
    preprocessing = Preprocessing(mode="stretch", size=(64, 64), **preprocessing)
    save_model(
        folder, module, replace(info_for(*classes), preprocessing=preprocessing, threshold=0.0, class_iou=1.0)
    )
    return folder


class ColourFinder:
    """As a network that shrinks its input, it misses what is thinner than ``acuity`` of the image's side."""

    device = torch.device("cpu")

    def __init__(self, acuity=0.0, tile=None, masks=False):
        self.info = replace(
            info_for(*COLOURS), preprocessing=Preprocessing(tile=tile), columns=("masks",) if masks else ()
        )
        self._acuity = acuity

    def detect(self, images, at_least=0):
        for image in images:
            bright, rows, masks = np.asarray(image) > 127, [], []
            for name, colour in COLOURS.items():
                patches, _ = ndimage.label((bright == (np.array(colour) > 0)).all(axis=2))
                for number, (ys, xs) in enumerate(ndimage.find_objects(patches), 1):
                    if min(xs.stop - xs.start, ys.stop - ys.start) >= max(3, self._acuity * max(image.size)):
                        rows.append((name, xs.start, ys.start, xs.stop, ys.stop))
                        masks.append(Mask.from_array(patches[ys, xs] == number, rows[-1][1:]))
            yield detections(
                rows, image.size, masks=Masks(tuple(masks), *image.size) if self.info.masks else None
            )


def stand_in(monkeypatch, predictor):
    """Whatever MODEL a command or ``Detector.load`` is given, it gets this predictor."""
    kind = kinds.Kind("stand-in", "a stand-in", lambda *_: True, predictor=lambda *_: predictor)
    monkeypatch.setattr(kinds, "KINDS", [kind])


def detections(rows, size, scores=None, **fields):
    """From rows of (name, x1, y1, x2, y2)."""
    return Detections(
        boxes_xyxy=np.array([row[1:] for row in rows], np.float32).reshape(-1, 4),
        scores=np.array([0.9] * len(rows) if scores is None else scores, np.float32),
        labels=np.array([row[0] for row in rows], str),
        width=size[0],
        height=size[1],
        **fields,
    )


def painted(rows, size=(96, 64)):
    image = Image.new("RGB", size)
    for name, x1, y1, x2, y2 in rows:
        ImageDraw.Draw(image).rectangle((x1, y1, x2 - 1, y2 - 1), COLOURS[name])
    return image


def noise(size=(80, 60), seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8))


def rows_of(found):
    """Of ``Detections`` or of a JSON record, sorted."""
    record = found if isinstance(found, dict) else found.to_dict()
    return sorted((one["label"], *one["box"]) for one in record["detections"])


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def assert_refused(result, *mentions):
    """Exit status 2 with one line that names the cause, and no result."""
    status, out, err = result
    assert (status, out) == (2, "")
    assert err.startswith("Error: ") and err.count("\n") == 1, err
    assert all(str(mention) in err for mention in mentions), err
