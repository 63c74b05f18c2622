"""Does an imported model give what transformers gives? Compares raw outputs, and AP by pycocotools.

    python benchmarks/agreement.py IMAGES ANNOTATIONS [--model facebook/detr-resnet-50] [--limit N]

For AP, each program prepares the images and ranks its detections in its own way. Raw outputs are compared
on the same pixels, transformers', for every tenth image.
"""

import argparse
import contextlib
import sys
from pathlib import Path

import torch
import transformers
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from teamdetr.detection.inference.opening import open_predictor
from teamdetr.progress import track


def as_results(image_id: int, scores: list, category_ids: list, boxes_xyxy: list) -> list[dict]:
    return [
        {"image_id": image_id, "category_id": category, "score": score, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for score, category, (x1, y1, x2, y2) in zip(scores, category_ids, boxes_xyxy, strict=True)
    ]


def average_precision(truth: COCO, results: list[dict]) -> float:
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.params.imgIds = sorted({result["image_id"] for result in results})
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * float(evaluation.stats[0])


@torch.inference_mode()
def compare(name: str, images: Path, annotations: Path, limit: int | None) -> dict[str, str]:
    predictor = open_predictor(name, "cpu")
    id_of = dict(zip(predictor.info.classes, predictor.info.category_ids, strict=True))
    peer = transformers.AutoModelForObjectDetection.from_pretrained(name).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    truth = COCO(annotations)
    records = truth.dataset["images"][:limit]
    ours, theirs, logit_gaps, box_gaps, other_sizes = [], [], [], [], 0
    for index, record in enumerate(track(records, "Comparing")):
        image = Image.open(images / record["file_name"]).convert("RGB")
        (found,) = predictor.detect([image])
        ids = [id_of[label] for label in found.labels]
        ours += as_results(record["id"], found.scores.tolist(), ids, found.boxes_xyxy.tolist())

        inputs = processor(images=image, return_tensors="pt")
        pixels, raw = inputs["pixel_values"], peer(**inputs)
        other_sizes += pixels.shape[2:] != predictor.info.preprocessing.size_for(image.height, image.width)
        (best,) = processor.post_process_object_detection(raw, 0, [image.size[::-1]])
        theirs += as_results(record["id"], *(best[key].tolist() for key in ("scores", "labels", "boxes")))
        if index % 10 == 0:
            outputs = predictor.module(pixels)
            logit_gaps.append((outputs.logits - raw.logits).abs().max().item())
            box_gaps.append((outputs.boxes - raw.pred_boxes).abs().max().item())
    return {
        f"AP of teamdetr, on {len(records)} images": f"{average_precision(truth, ours):.2f}",
        f"AP of transformers {transformers.__version__}": f"{average_precision(truth, theirs):.2f}",
        "Images that the two resize to different sizes": str(other_sizes),
        f"Largest difference in a logit, on {len(logit_gaps)} images": f"{max(logit_gaps):.1e}",
        "Largest difference in a box coordinate": f"{max(box_gaps):.1e}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("--model", default="facebook/detr-resnet-50")
    parser.add_argument("--limit", type=int, help="Use only the first so many images.")
    arguments = parser.parse_args()
    with contextlib.redirect_stdout(sys.stderr):  # pycocotools prints as it works
        figures = compare(arguments.model, arguments.images, arguments.annotations, arguments.limit)
    print(f"| {arguments.model} | |\n| --- | --- |")
    print("\n".join(f"| {what} | {figure} |" for what, figure in figures.items()))
