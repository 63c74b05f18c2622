"""One run of accuracy.py: CONTENDER DATA FOLDER MINUTES SEED SPLIT IMAGES PEER_WEIGHTS SHAPES OTHERS...

Our minutes cover the whole command: imports, checks, validation and the report. The peer's are all for
training.
"""

import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common.trials import Detect, on_unrelated, on_worsened
from common.yolo_peer import OFFLINE_TRAINING, load_yolo
from PIL import Image
from safetensors.torch import load_file

from teamdetr import Detections, Detector
from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.data.dataset import Dataset
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.writers import write_dataset
from teamdetr.detection.evaluation.metrics import evaluate
from teamdetr.detection.models.base import DataFacts
from teamdetr.files import write_json
from teamdetr.imaging.images import load_image

PEER_SIDE, PEER_SIDE_FOR_TINY = 320, 416
PEER_MODELS = {"rotated": "yolo11n-obb.yaml", "keypoints": "yolo11n-pose.yaml"}
TINY = 16  # pixels, of the median object at the smaller side
OUR_FLAGS = {
    "default": [],
    "boxes-only": ["--model", "team-nano"],
    "no-team": ["--no-team"],
    "team-nano": ["--model", "team-nano"],
    "team-pico": ["--model", "team-pico"],
    "team-small": ["--model", "team-small"],
}


def found(image: Image.Image, boxes: torch.Tensor, scores: torch.Tensor, names: list[str]) -> Detections:
    return Detections(
        boxes_xyxy=boxes.numpy(),
        scores=scores.numpy(),
        labels=np.array(names, str),
        width=image.width,
        height=image.height,
    )


def train_ours(dataset: Dataset, folder: Path, minutes: float, seed: int, flags: list[str]) -> Detect:
    arguments = ["train", dataset.path, "--minutes", minutes, "--seed", seed, "--out", folder / "run", *flags]
    subprocess.run([sys.executable, "-m", "teamdetr", *map(str, arguments)], check=True)
    detector = Detector.load(folder / "run")
    return lambda image: detector.predict(image, threshold=0)


def train_yolo(
    dataset: Dataset, folder: Path, minutes: float, seed: int, weights: str, freeze: int | None, shape: str
) -> Detect:
    """Its own augmentation and optimiser, with a step for every small batch and a short warm-up."""
    yolo = load_yolo(folder)
    network = yolo("yolo11n.yaml").model
    network.load_state_dict(load_file(weights))
    torch.save({"model": network, "train_args": {}, "epoch": -1}, folder / "coco.pt")
    if shape:  # the layers for the angle or the points start fresh
        model = yolo(PEER_MODELS[shape]).load(str(folder / "coco.pt"))
        data = shutil.copytree(dataset.root, folder / "data").resolve() / "data.yaml"
    else:
        model = yolo(str(folder / "coco.pt"))
        data = boxes_only(dataset, folder / "data").resolve() / "data.yaml"
    scales = DataFacts.of([sample.objects for sample in dataset.splits["train"]], 0).scales
    side = PEER_SIDE_FOR_TINY if np.median(scales) * PEER_SIDE < TINY else PEER_SIDE
    settings = {"batch": 8, "nbs": 8, "warmup_epochs": 1, "imgsz": side, "cache": "ram", "val": False}
    place = {"project": str(folder.resolve()), "name": "run", "device": "cpu"}
    model.train(
        data=str(data), time=minutes / 60, seed=seed, freeze=freeze, **settings, **place, **OFFLINE_TRAINING
    )
    return lambda image: yolo_detections(model, image, side, dataset.classes)


def yolo_detections(model: Any, image: Image.Image, side: int, classes: Sequence[str]) -> Detections:
    (result,) = model.predict(image, imgsz=side, conf=0.001, verbose=False)
    boxes = result.boxes if result.obb is None else result.obb
    seen = found(image, boxes.xyxy, boxes.conf, [classes[int(c)] for c in boxes.cls])
    if result.obb is not None:
        return seen.clipped().with_columns(rotated=boxes.xyxyxyxy.numpy())
    if result.keypoints is not None:
        points = COLUMNS["keypoints"].from_json(list(result.keypoints.data.numpy()), image.size)
        return seen.with_columns(keypoints=points)
    return seen


def boxes_only(dataset: Dataset, folder: Path, images: int = 0) -> Path:
    """The training images, or a fixed random choice of so many, and the validation images."""
    train = dataset.splits["train"]
    chosen = [train[index] for index in np.random.default_rng(0).permutation(len(train))[:images]] or train
    splits = {
        name: [replace(sample, objects=replace(sample.objects, columns={})) for sample in samples]
        for name, samples in {"train": chosen, "val": dataset.splits["val"]}.items()
    }
    return write_dataset(folder, splits, dataset.classes, "yolo")


def shape_of(dataset: Dataset) -> str:
    had = {name for sample in dataset.splits["train"] for name in sample.objects.columns} & PEER_MODELS.keys()
    if len(had) != 1 or dataset.format != "yolo":
        sys.exit(f"{dataset.path} is not a YOLO dataset of rotated boxes or of keypoints.")
    return had.pop()


def main(
    contender: str,
    data: str,
    out: str,
    minutes: str,
    seed: str,
    split: str,
    images: str,
    weights: str,
    shapes: str,
    *others: str,
) -> None:
    dataset, folder = read_dataset(data), Path(out)
    if missing := {"train", "val", split} - dataset.splits.keys():
        sys.exit(f"{data} has no {missing.pop()} split.")
    folder.mkdir(parents=True)
    given = read_dataset(boxes_only(dataset, folder / "few", int(images))) if int(images) else dataset
    task, start = (given, folder, float(minutes), int(seed)), time.monotonic()
    shape = shape_of(dataset) if int(shapes) and contender != "boxes-only" else ""
    if contender in OUR_FLAGS:
        detect = train_ours(*task, OUR_FLAGS[contender] + ([f"--{shape}"] if shape else []))
    else:
        detect = train_yolo(*task, weights, freeze=10 if contender == "yolo-frozen" else None, shape=shape)
    run = {
        "contender": contender,
        "minutes": float(minutes),
        "seconds": time.monotonic() - start,
        "splits": [split],
    }
    samples = dataset.splits[split]
    scores = evaluate(samples, [detect(load_image(sample.path)) for sample in samples], dataset.classes)
    scores |= {f"shape_{key}": scores[shape][key] for key in ("AP", "AP75") if shape}
    if not int(shapes):
        scores |= on_worsened(detect, samples, dataset.classes)
    if others:
        scores |= on_unrelated(detect, dataset, [read_dataset(other).splits[split] for other in others])
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    write_json(folder / "result.json", run | {"gigabytes": peak * 1024 / 1e9} | scores)


if __name__ == "__main__":
    main(*sys.argv[1:])
