"""How well SAM outlines true boxes: IoU with the true masks, and processor seconds for an image.

    python benchmarks/outlines.py COCO_JSON IMAGES [--first 0] [--images 30] [--side 448]

The images are taken in the order of their ids. Crowds are left out, and pycocotools draws the true masks.
"""

import argparse
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO

from teamdetr.detection.labelling.outlines import Outliner
from teamdetr.imaging.images import load_image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--images", type=int, default=30)
    parser.add_argument("--side", type=int, default=448, help="of the encoder's input; SAM's own is 1024")
    options = parser.parse_args()

    with redirect_stdout(None):
        coco = COCO(options.annotations)
    ids = [image for image in sorted(coco.imgs) if coco.getAnnIds(image, iscrowd=False)]
    ids = ids[options.first :][: options.images]
    outliner, ious, seconds = Outliner("cpu", options.side), [], 0.0
    for image in ids:
        annotations = coco.loadAnns(coco.getAnnIds(image, iscrowd=False))
        boxes = np.array([one["bbox"] for one in annotations]).reshape(-1, 2, 2).cumsum(axis=1).reshape(-1, 4)
        started = time.process_time()
        masks = outliner.outline(load_image(options.folder / coco.imgs[image]["file_name"]), boxes)
        seconds += time.process_time() - started
        for one, mask, box in zip(annotations, masks, boxes.round().astype(int), strict=True):
            truth, filled = coco.annToMask(one) > 0, np.zeros_like(mask)
            filled[box[1] : box[3], box[0] : box[2]] = True
            ious.append([(truth & tried).sum() / max((truth | tried).sum(), 1) for tried in (mask, filled)])
    ours, filled = np.mean(ious, axis=0)
    print(f"{len(ids)} images, {len(ious)} objects: mean IoU {ours:.3f} (filled boxes: {filled:.3f})")
    print(f"{seconds / len(ids):.2f} processor seconds an image")


if __name__ == "__main__":
    main()
