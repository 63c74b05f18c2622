"""Does an imported model give what transformers gives? Compares raw outputs, and AP by pycocotools.

    python benchmarks/agreement.py IMAGES ANNOTATIONS [--model facebook/detr-resnet-50]

For AP, each program prepares the images and ranks its detections in its own way. Raw outputs are compared
on the same pixels, for every tenth image.
"""

import argparse
import contextlib
import json
import sys
from pathlib import Path

import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import Tensor
from torchvision.transforms.functional import normalize, to_tensor
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from teamdetr.detection.importers import open_model


def as_results(image_id: int, scores: Tensor, labels: Tensor, boxes_xyxy: Tensor) -> list[dict]:
    return [
        {"image_id": image_id, "category_id": label, "score": score, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for score, label, (x1, y1, x2, y2) in zip(
            scores.tolist(), labels.tolist(), boxes_xyxy.tolist(), strict=True
        )
    ]


def average_precision(truth: COCO, results: list[dict]) -> float:
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return float(evaluation.stats[0])


@torch.inference_mode()
def compare(name: str, images: Path, annotations: Path) -> dict:
    model, info = open_model(name)
    peer = AutoModelForObjectDetection.from_pretrained(name).eval()
    processor, prepare = AutoImageProcessor.from_pretrained(name), info.preprocessing
    truth = COCO(annotations)
    ours, theirs, logit_gaps, box_gaps, other_sizes = [], [], [], [], 0
    for index, record in enumerate(truth.dataset["images"]):
        image = Image.open(images / record["file_name"]).convert("RGB")
        pixels = normalize(to_tensor(prepare.resize(image)), prepare.mean, prepare.std)[None]
        outputs = model(pixels)
        found = model.postprocess(outputs)
        boxes_xyxy = found.boxes_xyxy[0] * torch.tensor(image.size * 2)
        ours += as_results(record["id"], found.scores[0], found.labels[0], boxes_xyxy)

        inputs = processor(images=image, return_tensors="pt")
        other_sizes += inputs["pixel_values"].shape != pixels.shape
        (best,) = processor.post_process_object_detection(peer(**inputs), 0, [image.size[::-1]])
        theirs += as_results(record["id"], best["scores"], best["labels"], best["boxes"])
        if index % 10 == 0:
            raw = peer(pixels)
            logit_gaps.append((outputs.logits - raw.logits).abs().max().item())
            box_gaps.append((outputs.boxes - raw.pred_boxes).abs().max().item())
    return {
        "images": len(truth.dataset["images"]),
        "AP": average_precision(truth, ours),
        "AP_transformers": average_precision(truth, theirs),
        "images_resized_to_another_size": other_sizes,
        "images_compared_raw": len(box_gaps),
        "largest_logit_difference": max(logit_gaps),
        "largest_box_difference": max(box_gaps),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("--model", default="facebook/detr-resnet-50")
    arguments = parser.parse_args()
    with contextlib.redirect_stdout(sys.stderr):  # pycocotools prints as it works
        figures = compare(arguments.model, arguments.images, arguments.annotations)
    print(json.dumps(figures, indent=2))
