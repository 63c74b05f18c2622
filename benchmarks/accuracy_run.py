"""One run of benchmarks/accuracy.py: CONTENDER DATA FOLDER MINUTES SEED SPLIT...

Our minutes cover the whole command: imports, checks, validation and the report. The peers' minutes are all
for training; what they need besides is added, and shown as the time taken.
"""

import json
import math
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers_peer import DETR
from yolo_peer import OFFLINE_TRAINING, load_yolo

from teamdetr import Detections, Detector
from teamdetr.detection.core.boxes import to_cxcywh
from teamdetr.detection.core.model_info import Preprocessing
from teamdetr.detection.data.dataset import Dataset
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.writers import write_dataset
from teamdetr.detection.evaluation.metrics import evaluate
from teamdetr.detection.inference.pytorch import to_pixels
from teamdetr.imaging.images import load_image

PEER_SIDE = 320
OUR_FLAGS = {"team-nano": [], "no-team": ["--no-team"], "team-small": ["--model", "team-small"]}

Detect = Callable[[Image.Image], Detections]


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


def train_yolo(dataset: Dataset, folder: Path, minutes: float, seed: int) -> Detect:
    """Its own augmentation and optimiser, with a step for every small batch and a short warm-up."""
    splits = {name: dataset.splits[name] for name in ("train", "val")}
    data = write_dataset(folder / "data", splits, dataset.classes, "yolo") / "data.yaml"
    model = load_yolo(folder)("yolo11n.yaml")
    settings = {"batch": 8, "nbs": 8, "warmup_epochs": 1, "imgsz": PEER_SIDE, "cache": "ram", "val": False}
    place = {"project": str(folder.resolve()), "name": "run", "device": "cpu"}
    model.train(
        data=str(data.resolve()), time=minutes / 60, seed=seed, **settings, **place, **OFFLINE_TRAINING
    )

    def detect(image: Image.Image) -> Detections:
        boxes = model.predict(image, imgsz=PEER_SIDE, conf=0.001, verbose=False)[0].boxes
        return found(image, boxes.xyxy, boxes.conf, [dataset.classes[int(c)] for c in boxes.cls])

    return detect


def train_detr(dataset: Dataset, folder: Path, minutes: float, seed: int) -> Detect:
    """Fine-tuning with mirroring, batches of 4, and a rate that falls to nothing as the time runs out."""
    from transformers import DetrForObjectDetection, DetrImageProcessor

    torch.manual_seed(seed)
    model = DetrForObjectDetection.from_pretrained(
        DETR, num_labels=len(dataset.classes), ignore_mismatched_sizes=True
    ).train()
    groups: dict[float, list[torch.Tensor]] = {}
    for name, parameter in model.named_parameters():
        rate = 1e-5 if "backbone" in name else 1e-3 if "class_labels" in name else 1e-4
        groups.setdefault(rate, []).append(parameter)
    optimizer = torch.optim.AdamW([{"params": p} for p in groups.values()], weight_decay=1e-4, fused=True)
    sizing, samples = Preprocessing(short_side=PEER_SIDE, cap=PEER_SIDE), dataset.splits["train"]
    rng, start = np.random.default_rng(seed), time.monotonic()
    while (progress := (time.monotonic() - start) / (60 * minutes)) < 1:
        images, labels = [], []
        for sample in (samples[index] for index in rng.integers(len(samples), size=4)):
            image = sizing.resize(load_image(sample.path))
            boxes = to_cxcywh(
                torch.from_numpy(sample.objects.boxes_xyxy) / torch.tensor([sample.width, sample.height] * 2)
            )
            if rng.random() < 0.5:
                image, boxes[:, 0] = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), 1 - boxes[:, 0]
            images.append(image)
            labels.append({"class_labels": torch.from_numpy(sample.objects.labels), "boxes": boxes})
        pixels, padding = to_pixels(images, sizing)
        for group, rate in zip(optimizer.param_groups, groups, strict=True):
            group["lr"] = rate * (1 + math.cos(math.pi * max(0, 2 * progress - 1))) / 2
        optimizer.zero_grad()
        model(pixels, None if padding is None else (~padding).long(), labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    model.eval()

    @torch.no_grad()
    def detect(image: Image.Image) -> Detections:
        outputs = model(to_pixels([sizing.resize(image)], sizing)[0])
        result = DetrImageProcessor().post_process_object_detection(outputs, 0, [image.size[::-1]])[0]
        return found(image, result["boxes"], result["scores"], [dataset.classes[c] for c in result["labels"]])

    return detect


def main(contender: str, data: str, out: str, minutes: str, seed: str, *splits: str) -> None:
    dataset, folder, start = read_dataset(data), Path(out), time.monotonic()
    if missing := {"train", "val", *splits} - dataset.splits.keys():
        sys.exit(f"{data} has no {missing.pop()} split.")
    folder.mkdir(parents=True)
    task = dataset, folder, float(minutes), int(seed)
    if contender in OUR_FLAGS:
        detect = train_ours(*task, OUR_FLAGS[contender])
    else:
        detect = {"yolo": train_yolo, "detr": train_detr}[contender](*task)
    seconds = time.monotonic() - start
    samples = [sample for split in splits for sample in dataset.splits[split]]
    scores = evaluate(samples, [detect(load_image(sample.path)) for sample in samples], dataset.classes)
    run = {"contender": contender, "minutes": float(minutes), "seconds": seconds, "splits": splits}
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    run["gigabytes"] = peak * (1 if sys.platform == "darwin" else 1024) / 1e9
    (folder / "result.json").write_text(json.dumps(run | scores, indent=2))


if __name__ == "__main__":
    main(*sys.argv[1:])
