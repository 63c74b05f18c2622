"""Tiny datasets in each format, written without the package's own writers."""

import json
import zlib
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

FORMATS = ("coco", "yolo", "voc")
CLASSES = ("pear", "apple", "fig")  # not in alphabetical order


@dataclass
class Photo:
    name: str
    boxes: list = field(default_factory=list)  # (class, x1, y1, x2, y2), as the labels give them
    size: tuple = (60, 40)  # as stored
    recorded: tuple | None = None  # the size in the labels, if it is not `size`
    orientation: int = 1
    crowds: list = field(default_factory=list)

    @property
    def stem(self):
        return self.name.rpartition(".")[0]

    def save(self, folder):
        rng = np.random.default_rng(zlib.crc32(f"{folder.name}/{self.name} {self.boxes}".encode()))
        exif = Image.Exif()
        exif[0x0112] = self.orientation
        path = folder / self.name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(*self.size[::-1], 3), dtype=np.uint8)).save(path, exif=exif)


def orchard():
    return {
        "train": [
            Photo("a.jpg", [("pear", 2, 3, 20, 30), ("apple", 30, 5, 50, 25)]),
            Photo("b.jpg", [("fig", 10, 10, 40, 36)]),
            Photo("c.png", [("pear", 5, 5, 15, 15), ("apple", 6, 20, 30, 38), ("fig", 40, 2, 58, 20)]),
        ],
        "val": [Photo("d.jpg", [("apple", 4, 4, 24, 34)]), Photo("e.jpg", [("fig", 31, 9, 55, 29)])],
    }


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def replace_in(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    put(path, text.replace(old, new))


def coco_document(photos, ids=None):
    ids = ids or {name: number for number, name in enumerate(CLASSES, 1)}
    images, annotations = [], []
    for number, photo in enumerate(photos, 1):
        width, height = photo.recorded or photo.size
        images.append({"id": number, "file_name": photo.name, "width": width, "height": height})
        for box in photo.boxes + photo.crowds:
            name, x1, y1, x2, y2 = box
            fields = {"bbox": [x1, y1, x2 - x1, y2 - y1], "iscrowd": int(box in photo.crowds)}
            annotations.append(
                {"id": len(annotations) + 1, "image_id": number, "category_id": ids[name], **fields}
            )
    categories = [{"id": number, "name": name} for name, number in ids.items()]
    return {"images": images, "annotations": annotations, "categories": categories}


def yolo_text(photo, classes=CLASSES):
    w, h = photo.recorded or photo.size
    return "".join(
        f"{classes.index(name)} {(x1 + x2) / 2 / w} {(y1 + y2) / 2 / h} {(x2 - x1) / w} {(y2 - y1) / h}\n"
        for name, x1, y1, x2, y2 in photo.boxes
    )


def voc_text(photo):
    width, height = photo.recorded or photo.size
    objects = "".join(
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format(
            *box
        )
        + f"<difficult>{int(box in photo.crowds)}</difficult></object>\n"
        for box in photo.boxes + photo.crowds
    )
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    return f"<annotation>\n<filename>{photo.name}</filename>\n{size}\n{objects}</annotation>\n"


def image_folder(root, format, split):
    return root / {"coco": f"{split}2017", "yolo": f"images/{split}", "voc": "JPEGImages"}[format]


def label_file(root, format, split, photo):
    names = {
        "coco": f"annotations/instances_{split}2017.json",
        "yolo": f"labels/{split}/{photo.stem}.txt",
        "voc": f"Annotations/{photo.stem}.xml",
    }
    return root / names[format]


def build(root, format, data=None):
    """Write the format's standard layout, and return the data."""
    data = data or orchard()
    for split, photos in data.items():
        for photo in photos:
            photo.save(image_folder(root, format, split))
            if format != "coco":
                put(
                    label_file(root, format, split, photo),
                    (yolo_text if format == "yolo" else voc_text)(photo),
                )
        if format == "coco":
            put(label_file(root, format, split, photos[0]), json.dumps(coco_document(photos), indent=1))
        if format == "voc":
            put(root / "ImageSets" / "Main" / f"{split}.txt", "".join(f"{photo.stem}\n" for photo in photos))
    if format == "yolo":
        folders = "".join(f"{split}: images/{split}\n" for split in data)
        put(root / "data.yaml", f"{folders}names: [{', '.join(CLASSES)}]\n")
    return data


def contents(dataset):
    """{split: {file name: boxes}}, to compare with ``expected``."""
    return {
        split: {
            sample.path.name: [
                (dataset.classes[label], *(round(value, 2) for value in box))
                for label, box in zip(sample.objects.labels, sample.objects.boxes_xyxy.tolist(), strict=True)
            ]
            for sample in samples
        }
        for split, samples in dataset.splits.items()
    }


def expected(data):
    return {split: {photo.name: photo.boxes for photo in photos} for split, photos in data.items()}


def warned(dataset, *words):
    return any(all(word in warning for word in words) for warning in dataset.warnings)
