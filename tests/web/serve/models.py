"""Models that cost nothing to run, and files to send them."""

import io
import threading
from dataclasses import replace

import numpy as np
import onnx
import onnx.parser

from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.storage.export_layout import METADATA_KEY, Description

CLASSES = ("cat", "<img src=x onerror=alert(1)> 猫")

_GRAPH = """<ir_version: 9, opset_import: ["" : 18]>
means (float[1, 3, 32, 32] pixels) => (float[1, 3, 1] logits, float[1, 3, 4] boxes)
<int64[1] last = {3}, int64[1] rows = {2}, float[4] spread = {0.1, 0.2, -0.3, -0.4}> {
    columns = ReduceMean<keepdims = 0>(pixels, last)
    logits = ReduceMean(columns, rows)
    raw = Mul(logits, spread)
    boxes = Sigmoid(raw)
}"""


def write_export(file):
    """An exported model with three queries, whose scores and boxes follow the mean of one colour each."""
    description = Description(
        name="means",
        classes=("thing",),
        category_ids=(1,),
        preprocessing=Preprocessing(mode="stretch", size=(32, 32)),
        threshold=0.1,
        scoring="sigmoid",
        detections=3,
    )
    model = onnx.parser.parse_model(_GRAPH)
    onnx.helper.set_model_props(model, {METADATA_KEY: description.to_text()})
    onnx.save(model, file)
    return file


class ThreeBoxes:
    """Finds boxes of scores 0.9, 0.6 and 0.2 in any image; the first two overlap. It waits for ``gate``."""

    def __init__(self, device="cpu", **info):
        self.info = ModelInfo(name="three", classes=CLASSES, category_ids=(1, 2), **info)
        self.device, self.gate, self.batches = device, threading.Event(), []
        self.gate.set()

    def detect(self, images, at_least=0):
        images = list(images)
        self.batches.append(len(images))
        assert self.gate.wait(60)
        for image in images:
            if image.size == (13, 13):
                raise RuntimeError("unlucky")
            boxes = np.float32([(10, 20, 50, 60), (15, 20, 55, 60), (60, 0, 90, 100)])
            found = Detections(
                boxes_xyxy=boxes,
                scores=np.float32([0.9, 0.6, 0.2]),
                labels=np.array(CLASSES)[[0, 0, 1]],
                width=100,
                height=100,
            )
            if self.info.masks:  # the upper left half of each box
                halves = (Mask.from_polygons([(x1, y1, x2, y1, x1, y2)]) for x1, y1, x2, y2 in boxes)
                found = replace(found, masks=Masks(tuple(halves), 100, 100))
            yield found.resized(image.size)


def encoded(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()
