"""Datasets as labelling tools export them and as people arrange them. Each function writes one layout."""

import json
from urllib.parse import quote

from tests.detection.data.builders import CLASSES, build, coco_document, put, voc_text, yolo_text

EXPORTS = {}
NAMES = "\n".join(CLASSES) + "\n"
CVAT_SUBSETS = {"train": "Train", "val": "Validation", "test": "Test"}
ROBOFLOW_FOLDERS = {"train": "train", "val": "valid", "test": "test"}


def export(format, *, has_splits=True):
    def register(write):
        write.format, write.has_splits = format, has_splits
        EXPORTS[write.__name__] = write
        return write

    return register


def pairs(photos, images, labels, format, classes=CLASSES):
    for photo in photos:
        photo.save(images)
        if format == "yolo":
            put(labels / f"{photo.stem}.txt", yolo_text(photo, classes))
        else:
            put(labels / f"{photo.stem}.xml", voc_text(photo))


def coco_file(file, images, photos, name="{}".format, first_id=1, parent=None):
    for photo in photos:
        photo.save(images)
    document = coco_document(photos, {label: number for number, label in enumerate(CLASSES, first_id)})
    for image in document["images"]:
        image["file_name"] = name(image["file_name"])
    for category in document["categories"]:
        category["supercategory"] = parent or ""
    if parent:
        document["categories"].insert(0, {"id": 0, "name": parent, "supercategory": "none"})
    put(file, json.dumps(document, ensure_ascii=False, indent=1))


@export("coco")
def coco_2017(root, data):
    build(root, "coco", data)


@export("yolo")
def ultralytics(root, data):
    build(root, "yolo", data)


@export("voc")
def voc_challenge(root, data):
    build(root / "VOCdevkit" / "VOC2007", "voc", data)


@export("coco")
def cvat_coco(root, data):
    for split, photos in data.items():
        subset = CVAT_SUBSETS[split]
        coco_file(root / f"annotations/instances_{subset}.json", root / "images" / subset, photos)


@export("voc")
def cvat_voc(root, data):
    """Tasks that were given no subset are in "default"."""
    put(root / "labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\npear:1,2,3::\n")
    for split, photos in data.items():
        pairs(photos, root / "JPEGImages", root / "Annotations", "voc")
        subset = {**CVAT_SUBSETS, "train": "default"}[split]
        for task in ("Main", "Action", "Layout", "Segmentation"):
            put(root / "ImageSets" / task / f"{subset}.txt", "".join(f"{p.stem}\n" for p in photos))


@export("yolo")
def cvat_yolo(root, data):
    put(root / "obj.names", NAMES)
    put(root / "obj.data", "classes = 3\nTrain = data/Train.txt\nnames = data/obj.names\nbackup = backup/\n")
    for split, photos in data.items():
        folder = f"obj_{CVAT_SUBSETS[split]}_data"
        pairs(photos, root / folder, root / folder, "yolo")
        put(root / f"{CVAT_SUBSETS[split]}.txt", "".join(f"data/{folder}/{p.name}\n" for p in photos))


@export("yolo")
def cvat_ultralytics(root, data):
    config = "names:\n" + "".join(f"  {index}: {name}\n" for index, name in enumerate(CLASSES)) + "path: .\n"
    for split, photos in data.items():
        subset = CVAT_SUBSETS[split]
        pairs(photos, root / "images" / subset, root / "labels" / subset, "yolo")
        put(root / f"{subset}.txt", "".join(f"data/images/{subset}/{p.name}\n" for p in photos))
        config += f"{subset}: {subset}.txt\n"
    put(root / "data.yaml", config)


@export("coco")
def roboflow_coco(root, data):
    put(root / "README.roboflow.txt", "Fruit - v3\n")
    for split, photos in data.items():
        folder = root / ROBOFLOW_FOLDERS[split]
        coco_file(folder / "_annotations.coco.json", folder, photos, parent="fruit")


@export("yolo")
def roboflow_yolo(root, data):
    put(root / "README.dataset.txt", "# Fruit\n")
    folders = "".join(f"{split}: ../{ROBOFLOW_FOLDERS[split]}/images\n" for split in data)
    put(root / "data.yaml", f"{folders}\nnc: 3\nnames: {list(CLASSES)}\n\nroboflow:\n  version: 3\n")
    for split, photos in data.items():
        folder = root / ROBOFLOW_FOLDERS[split]
        pairs(photos, folder / "images", folder / "labels", "yolo")


@export("yolo")
def roboflow_darknet(root, data):
    for split, photos in data.items():
        folder = root / ROBOFLOW_FOLDERS[split]
        pairs(photos, folder, folder, "yolo")
        put(folder / "_darknet.labels", NAMES.strip())


@export("voc")
def roboflow_voc(root, data):
    for split, photos in data.items():
        pairs(photos, root / ROBOFLOW_FOLDERS[split], root / ROBOFLOW_FOLDERS[split], "voc")


@export("coco", has_splits=False)
def label_studio_coco(root, data):
    stale = "..\\..\\label-studio\\media\\upload\\4\\{}".format
    coco_file(root / "result.json", root / "images", data["train"], stale, first_id=0)


@export("coco", has_splits=False)
def label_studio_local_files(root, data):
    def address(name):
        return f"/data/local-files/?d={quote(f'my fruit/{name}', safe='')}"

    coco_file(root / "result.json", root / "images", data["train"], address, first_id=0)


@export("yolo", has_splits=False)
def label_studio_yolo(root, data):
    """Labels that were given a `category` are written under that number, which only notes.json tells."""
    pairs(data["train"], root / "images", root / "labels", "yolo", ("", *CLASSES))
    put(root / "classes.txt", NAMES)
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)]
    put(root / "notes.json", json.dumps({"categories": categories, "info": {"version": "1.0"}}))


@export("voc", has_splits=False)
def label_studio_voc(root, data):
    pairs(data["train"], root / "images", root / "Annotations", "voc")


@export("voc", has_splits=False)
def labelimg_voc(root, data):
    pairs(data["train"], root, root, "voc")


@export("voc")
def labelimg_voc_saved_elsewhere(root, data):
    for split, photos in data.items():
        pairs(photos, root / split / "photos", root / split / "xml files", "voc")


@export("yolo", has_splits=False)
def labelimg_yolo(root, data):
    pairs(data["train"], root, root, "yolo")
    put(root / "classes.txt", NAMES)


@export("yolo")
def labelimg_yolo_saved_elsewhere(root, data):
    for split, photos in data.items():
        pairs(photos, root / split / "images", root / split / "annotations", "yolo")
        put(root / split / "annotations" / "classes.txt", NAMES)


def labelme_text(photo):
    shapes = [
        {"label": name, "points": [[x2, y1], [x1, y2]], "shape_type": "rectangle", "group_id": None}
        for name, x1, y1, x2, y2 in photo.boxes
    ]
    size = dict(zip(("imageWidth", "imageHeight"), photo.size, strict=True))
    return json.dumps({"version": "5.4.1", "shapes": shapes, "imagePath": photo.name, **size})


def dota_text(photo):
    rows = (f"{x1} {y1} {x2} {y1} {x2} {y2} {x1} {y2} {name} 0\n" for name, x1, y1, x2, y2 in photo.boxes)
    return "imagesource:GoogleEarth\ngsd:0.1\n" + "".join(rows)
