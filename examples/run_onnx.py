"""Run a model written by ``teamdetr export`` with only onnxruntime, NumPy and Pillow.

    python run_onnx.py model.onnx photo.jpg [more.jpg ...] [--threshold 0.5]

It prints a line of JSON for each picture, as ``teamdetr predict --json`` does. Copy it and change it freely.
"""

import argparse
import json
import os
import sys

import numpy as np
from PIL import Image, ImageOps

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when onnxruntime is imported

import onnxruntime


def input_size(width: int, height: int, preprocessing: dict) -> tuple[int, int]:
    """The width and height at which the model sees a picture."""
    if preprocessing["mode"] == "stretch":
        return preprocessing["size"][1], preprocessing["size"][0]
    short, long = sorted((width, height))
    new_short = preprocessing["short_side"]
    if new_short * long > preprocessing["cap"] * short:
        new_short = round(preprocessing["cap"] * short / long)
    sides = (new_short, new_short * long // short) if new_short else (1, preprocessing["cap"])
    return sides if width < height else sides[::-1]


def detect(
    session: onnxruntime.InferenceSession, about: dict, image: Image.Image, least: float
) -> list[dict]:
    """The objects that score ``least`` or more, the best first, with boxes in the picture's pixels."""
    preprocessing = about["preprocessing"]
    resized = image.resize(input_size(*image.size, preprocessing), Image.Resampling.BILINEAR)
    pixels = (np.asarray(resized) / 255 - preprocessing["mean"]) / preprocessing["std"]
    batch = pixels.transpose(2, 0, 1)[None].astype(np.float32)  # (1, 3, height, width)
    logits, boxes = (output[0] for output in session.run(["logits", "boxes"], {"pixels": batch}))

    if about["scoring"] == "softmax":  # the last slot is "no object", and a query gives its best class only
        scores = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))[:, :-1]
        scores = np.where(scores == scores.max(axis=1, keepdims=True), scores, -1)
    else:
        scores = np.exp(-np.logaddexp(0, -logits))  # the sigmoid
    best = np.argsort(-scores, axis=None, kind="stable")[: about["detections"]]

    centres, halves = boxes[:, :2], boxes[:, 2:] / 2
    corners = np.hstack([centres - halves, centres + halves]).clip(0, 1) * (image.size * 2)
    ranked = [
        {"box": corners[query].tolist(), "score": float(scores[query, slot]), "label": about["classes"][slot]}
        for query, slot in zip(*np.unravel_index(best, scores.shape), strict=True)
        if scores[query, slot] >= least and about["classes"][slot] is not None
    ]
    found: list[dict] = []
    for place, one in enumerate(ranked):
        other_classes = [better for better in ranked[:place] if better["label"] != one["label"]]
        if any(iou(one, better) > about.get("class_iou", 0.8) for better in other_classes):
            continue  # the object has a better name
        own_class = [better for better in found if better["label"] == one["label"]]
        if about.get("iou") is None or all(iou(one, better) <= about["iou"] for better in own_class):  # NMS
            found.append(one)
    return found


def iou(one: dict, other: dict) -> float:
    a = np.array(one["box"])
    b = np.array(other["box"])
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(min=0).prod()
    return shared / max((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared, 1e-9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("pictures", nargs="+")
    parser.add_argument("--threshold", type=float, help="default: the model's own")
    arguments = parser.parse_args()

    session = onnxruntime.InferenceSession(arguments.model, providers=["CPUExecutionProvider"])
    about = json.loads(session.get_modelmeta().custom_metadata_map.get("teamdetr", "{}"))
    if about.get("format_version") != 1:
        parser.error(f"{arguments.model} is not a teamdetr export of format version 1.")
    if about.get("end_to_end"):
        parser.error(f"{arguments.model} is an end-to-end export. Run it as end_to_end.py does.")
    if tile := about["preprocessing"].get("tile"):
        print(f"This model was trained on tiles: cut larger pictures to {tile} pixels.", file=sys.stderr)
    threshold = about["threshold"] if arguments.threshold is None else arguments.threshold
    for path in arguments.pictures:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored).convert("RGB")
        found = detect(session, about, image, threshold)
        print(json.dumps({"file": path, "width": image.width, "height": image.height, "detections": found}))


if __name__ == "__main__":
    main()
