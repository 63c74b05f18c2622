"""How well SAM outlines objects from their true boxes, or from simulated clicks, and how fast.

    python benchmarks/outlines.py COCO_JSON IMAGES [--clicks 3] [--first 0] [--images 30]

The images are taken in the order of their ids. Crowds are left out, and pycocotools draws the true masks.
Each click goes to the point that lies deepest in what is still wrong: missing, or too much. Times are the
processor's.
"""

import argparse
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from scipy import ndimage

from teamdetr.detection.labelling.outlines import Outliner
from teamdetr.detection.labelling.review.outlining import Outlining, Prompt
from teamdetr.imaging.images import load_image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--images", type=int, default=30)
    parser.add_argument("--clicks", type=int, default=0, help="for each object; 0 gives its box")
    options = parser.parse_args()

    with redirect_stdout(None):
        coco = COCO(options.annotations)
    ids = [image for image in sorted(coco.imgs) if coco.getAnnIds(image, iscrowd=False)]
    images = {}
    for image in ids[options.first :][: options.images]:
        annotations = coco.loadAnns(coco.getAnnIds(image, iscrowd=False))
        objects = [(one["bbox"], coco.annToMask(one) > 0) for one in annotations]
        images[options.folder / coco.imgs[image]["file_name"]] = [one for one in objects if one[1].any()]
    print(f"{len(images)} images, {sum(map(len, images.values()))} objects")
    if options.clicks:
        from_clicks(images, options.clicks)
    else:
        from_boxes(images)


def from_boxes(images: dict[Path, list]) -> None:
    outliner = Outliner("cpu")
    ious = []
    seconds = 0.0
    for path, objects in images.items():
        boxes = np.array([box for box, _ in objects]).reshape(-1, 2, 2).cumsum(axis=1).reshape(-1, 4)
        started = time.process_time()
        masks = outliner.outline(load_image(path), boxes)
        seconds += time.process_time() - started
        for (_, truth), mask, box in zip(objects, masks, boxes.round().astype(int), strict=True):
            filled = np.zeros_like(mask)
            filled[box[1] : box[3], box[0] : box[2]] = True
            ious.append([iou(truth, mask), iou(truth, filled)])
    ours, filled = np.mean(ious, axis=0)
    print(f"mean IoU {ours:.3f} (filled boxes: {filled:.3f}), {seconds / len(images):.2f} s an image")


def from_clicks(images: dict[Path, list], count: int) -> None:
    """Through the call that answers review's page."""
    outlining = Outlining("cpu")
    ious, embedding_seconds, click_seconds = [], [], []
    for path, objects in images.items():
        size = objects[0][1].shape[::-1]
        started = time.process_time()
        outlining.embedding(path, size)
        embedding_seconds.append(time.process_time() - started)
        for _, truth in objects:
            points = []
            mask = np.zeros_like(truth)
            for _ in range(count):
                if (mask != truth).any():
                    points.append(next_click(truth, mask))
                    started = time.process_time()
                    answer = outlining.outline(path, size, Prompt(points=points))
                    click_seconds.append(time.process_time() - started)
                    mask = coco_mask.decode(answer["segmentation"]) > 0 if answer else mask
                ious.append(iou(truth, mask))
    print("mean IoU after each click:", np.reshape(ious, (-1, count)).mean(axis=0).round(3))
    print(f"{np.median(embedding_seconds):.2f} s to embed an image")
    print(f"a click takes {1000 * np.median(click_seconds):.0f} ms, at most {1000 * max(click_seconds):.0f}")


def next_click(truth: np.ndarray, mask: np.ndarray) -> tuple[float, float, bool]:
    depths = [ndimage.distance_transform_edt(np.pad(wrong, 1)) for wrong in (mask & ~truth, truth & ~mask)]
    is_inside, y, x = np.unravel_index(np.argmax(depths), np.shape(depths))
    return float(x - 0.5), float(y - 0.5), bool(is_inside)


def iou(a: np.ndarray, b: np.ndarray) -> float:
    return (a & b).sum() / (a | b).sum()


if __name__ == "__main__":
    main()
