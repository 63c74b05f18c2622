"""Exchange labels with the converters of CVAT (Datumaro) and Label Studio, in both directions.

    python -m venv /tmp/converters && /tmp/converters/bin/pip install datumaro label-studio-sdk
    /tmp/converters/bin/python benchmarks/interchange.py DATA --command .venv/bin/teamdetr

DATA is a dataset with masks. Each line says how many objects came through with their class and box, and the
mean IoU of their masks. The exit status is 1 if any was lost.
"""

import argparse
import json
import logging
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import datumaro
import numpy as np
from datumaro.components.annotation import AnnotationType
from label_studio_sdk.converter.imports.coco import convert_coco_to_ls
from label_studio_sdk.converter.imports.yolo import convert_yolo_to_ls
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

EXPORT_OPTIONS = {
    "coco_instances": {"segmentation_mode": "mask"},  # RLE with iscrowd, as CVAT writes its brush masks
    "voc": {"label_map": "source"},
    "voc_segmentation": {"label_map": "source"},
}

Objects = dict[str, list[tuple[str, Any, Any]]]  # the class, box (x, y, w, h) and RLE of each, by image stem


def from_coco(folder: Path) -> Objects:
    objects = defaultdict(list)
    for file in folder.glob("annotations/*.json"):
        coco = COCO()
        coco.dataset = json.loads(file.read_text(encoding="utf-8"))
        coco.imgs = {image["id"]: image for image in coco.dataset["images"]}
        names = {category["id"]: category["name"] for category in coco.dataset["categories"]}
        for each in (each for each in coco.dataset["annotations"] if not each["iscrowd"]):
            rle = coco.annToRLE(each) if each["segmentation"] else None
            stem = Path(coco.imgs[each["image_id"]]["file_name"]).stem
            objects[stem].append((names[each["category_id"]], each["bbox"], rle))
    return objects


def from_datumaro(dataset: Any) -> Objects:
    names = dataset.categories()[AnnotationType.label]
    return {
        Path(item.id).name: [
            (names[each.label].name, each.get_bbox(), None)
            for each in item.annotations
            if hasattr(each, "get_bbox")
        ]
        for item in dataset
    }


def compare(title: str, found: Objects, right: Objects) -> bool:
    kept, ious = 0, []
    for stem, objects in right.items():
        for name, box, rle in objects:
            alike = [
                o for o in found.get(stem, ()) if o[0] == name and np.abs(np.subtract(o[1], box)).max() <= 2
            ]
            kept += bool(alike)
            overlaps = [coco_mask.iou([other], [rle], [0])[0, 0] for _, _, other in alike if other and rle]
            ious += [max(overlaps)] if overlaps else []
    total = sum(map(len, right.values()))
    masks = f", {len(ious)} masks with IoU {np.mean(ious):.3f}" if ious else ""
    print(f"{title}: {kept} of {total} objects{masks}", flush=True)
    return kept == total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--command", default="teamdetr")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    scratch = tempfile.TemporaryDirectory()
    root = Path(scratch.name)

    def converted(source: Path, name: str, *flags: str) -> Path:
        command = [options.command, "data", "convert", str(source), "--out", str(root / name), *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return root / name

    coco = converted(options.data, "coco")
    voc = converted(coco, "voc", "--format", "voc")
    yolo = converted(coco, "yolo", "--format", "yolo", "--no-masks")
    right = from_coco(coco)
    results = []
    for folder, format in ((coco, "coco_instances"), (voc, "voc"), (yolo, "yolo")):
        imported = datumaro.Dataset.import_from(str(folder), format)
        results.append(compare(f"Datumaro imports our {folder.name}", from_datumaro(imported), right))

    source = datumaro.Dataset.import_from(str(coco), "coco_instances")
    painted = datumaro.Dataset.from_extractors(source).transform(
        "merge_instance_segments", include_polygons=True
    )
    painted.filter('/item/annotation[type="mask"]', filter_annotations=True)
    boxes = datumaro.Dataset.import_from(str(yolo), "yolo")
    exports = [
        (source, "cvat"),
        (painted, "cvat"),
        (painted, "coco_instances"),
        (painted, "voc"),
        (painted, "voc_segmentation"),
    ]
    for number, (dataset, format) in enumerate([*exports, (boxes, "kitti_detection"), (boxes, "label_me")]):
        more = EXPORT_OPTIONS.get(format, {})
        dataset.export(str(root / f"theirs-{number}"), format, save_media=True, **more)
        found = from_coco(converted(root / f"theirs-{number}", f"ours-{number}"))
        results.append(
            compare(f"We read Datumaro's {format}{' of masks' if dataset is painted else ''}", found, right)
        )

    # Label Studio's converters make tasks, and we read those back.
    tasks = shutil.copytree(coco / "images", root / "tasks-coco" / "images").parent
    for file in coco.glob("annotations/*.json"):
        convert_coco_to_ls(str(file), str(tasks / file.name))
    results.append(compare("Label Studio imports our coco", from_coco(converted(tasks, "back-coco")), right))

    flat = root / "tasks-yolo"
    for kind in ("images", "labels"):
        for split in (yolo / kind).iterdir():
            shutil.copytree(split, flat / kind, dirs_exist_ok=True)
    names = (each.name for each in boxes.categories()[AnnotationType.label])
    (flat / "classes.txt").write_text("\n".join(names), encoding="utf-8")
    convert_yolo_to_ls(str(flat), str(flat / "tasks.json"), image_ext=".jpg,.png")
    found = from_coco(converted(flat / "tasks.json", "back-yolo"))
    results.append(compare("Label Studio imports our yolo, flattened", found, right))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
