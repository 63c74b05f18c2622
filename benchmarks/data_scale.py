"""How the time and memory of reading a dataset grow with its size. For Linux and macOS.

    python benchmarks/data_scale.py [reading] [checking] [copies] [--scale 1.0]

reading:  a generated file like COCO's train2017 (118,000 images, 860,000 boxes with polygons), and YOLO and
          VOC datasets, each beside a tenth of itself. The images are tiny, so the labels are what counts.
checking: decoding photo-sized images on one thread, on all cores, and with the results remembered.
copies:   `data check` on up to 20,000 generated scenes, of which a twentieth are altered copies of others.

Every figure comes from a fresh process. The data goes into a temporary folder, about 1 GB of it.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from teamdetr import Dataset
from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.synthetic import SceneConfig, draw_scene
from teamdetr.detection.data.writers import write_dataset

IMAGES = {"coco": 118_000, "yolo": 10_000, "voc": 10_000}
BOXES_PER_IMAGE = 860_000 / 118_000
CLASSES = [f"class {number}" for number in range(80)]
SIZE = (64, 48)
POLYGON_POINTS = 28  # gives the file the size of COCO's, about 450 MB


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    boxes: int

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f} s CPU)"


def _read(folder: Path) -> Cost:
    start, cpu_start = time.perf_counter(), time.process_time()
    dataset = read_dataset(folder)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(seconds, cpu_seconds, peak / 1e6, sum(len(s.objects) for s in dataset.splits["train"]))


def cost_of_reading(folder: Path) -> Cost:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(_read, folder).result()


def random_boxes(rng: np.random.Generator, count: int) -> np.ndarray:
    """x, y, width, height, inside the image."""
    return (rng.uniform(0.02, 0.48, (count, 4)) * (SIZE * 2)).round(2)


def write_coco(folder: Path, images: int, picture: Path) -> None:
    """Record by record, with the annotations in no order of their images, as in COCO."""
    rng = np.random.default_rng(0)
    (folder / "train2017").mkdir(parents=True)
    records, content = [], picture.read_bytes()
    for number in range(images):
        name = f"{number:012d}.jpg"
        (folder / "train2017" / name).write_bytes(content)
        urls = {"coco_url": f"train2017/{name:_>50}", "flickr_url": f"{name:_>64}"}
        details = {"license": 1, "date_captured": "2013-11-14 11:18:45", **urls}
        records.append({"id": number, "file_name": name, "width": SIZE[0], "height": SIZE[1], **details})
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES)]
    polygons = [json.dumps(p) for p in rng.uniform(0, 640, (999, 1, 2 * POLYGON_POINTS)).round(2).tolist()]
    count = round(images * BOXES_PER_IMAGE)
    owners, labels = rng.integers(images, size=count), rng.integers(len(CLASSES), size=count)
    with (folder / "instances_train2017.json").open("w") as file:
        file.write(f'{{"images": {json.dumps(records)}, "annotations": [')
        for number, box in enumerate(random_boxes(rng, count)):
            file.write(
                f'{"," if number else ""}{{"segmentation": {polygons[number % 999].replace(" ", "")}, '
                f'"area": {box[2] * box[3]}, "iscrowd": 0, "image_id": {owners[number]}, '
                f'"bbox": {box.tolist()}, "category_id": {labels[number]}, "id": {number}}}'
            )
        file.write(f'], "categories": {json.dumps(categories)}}}')


def write_file_per_image(folder: Path, images: int, picture: Path, format: str) -> None:
    rng = np.random.default_rng(0)
    samples = []
    for count in rng.poisson(BOXES_PER_IMAGE, images):
        boxes = random_boxes(rng, count)
        boxes[:, 2:] += boxes[:, :2]
        samples.append(new_sample(picture, SIZE, boxes, rng.integers(len(CLASSES), size=count)))
    write_dataset(folder, {"train": samples}, CLASSES, format)


def reading(scratch: Path, scale: float) -> None:
    picture = scratch / "picture.jpg"
    Image.new("RGB", SIZE, "grey").save(picture)
    print("| Format | Images | Boxes | Labels | First read | Later reads | Peak memory |")
    print("|---" * 7 + "|")
    for format, most in IMAGES.items():
        for images in (round(most * scale / 10), round(most * scale)):
            folder = scratch / f"{format}-{images}"
            if format == "coco":
                write_coco(folder, images, picture)
            else:
                write_file_per_image(folder, images, picture, format)
            files = (file for file in folder.rglob("*.*") if file.suffix != ".jpg")
            labels = sum(file.stat().st_size for file in files) / 1e6
            first, later = cost_of_reading(folder), cost_of_reading(folder)
            print(
                f"| {format.upper()} | {images:,} | {first.boxes:,} | {labels:,.0f} MB | {first} | {later} "
                f"| {max(first.megabytes, later.megabytes):,.0f} MB |",
                flush=True,
            )
            shutil.rmtree(folder)


def checking(scratch: Path, scale: float) -> None:
    images, picture = round(2000 * scale), scratch / "photo.jpg"
    scene = draw_scene(SceneConfig(size=(640, 480)), 0)
    grain = np.random.default_rng(0).normal(0, 10, (480, 640, 3))  # for the file size of a real photo
    Image.fromarray((np.asarray(scene.image) + grain).clip(0, 255).astype(np.uint8)).save(picture, quality=95)
    sample = new_sample(picture, scene.image.size, scene.boxes_xyxy, scene.labels)
    folder = write_dataset(scratch / "photos", {"train": [sample] * images}, CLASSES)
    print(f"| {images:,} JPEG files of 640 × 480, {picture.stat().st_size / 1e3:.0f} kB | Read in |")
    print("|---|---|")
    for threads in (1, os.cpu_count()):
        shutil.rmtree(os.environ["TEAMDETR_CACHE"], ignore_errors=True)
        os.environ["OMP_NUM_THREADS"] = str(threads)
        print(f"| Threads: {threads} | {cost_of_reading(folder)} |")
    print(f"| Unchanged since the last check | {cost_of_reading(folder)} |")


def copies(scratch: Path, scale: float) -> None:
    alterations = {
        "mirrored": ImageOps.mirror,
        "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
        "cropped": lambda image: image.crop((8, 6, 124, 122)),
        "shifted": lambda image: image.crop((-6, 4, 122, 132)),
    }
    config = SceneConfig(size=(128, 128), objects=(2, 4))
    scenes = []
    for number in range(round(19_000 * scale)):
        scenes.append(scratch / f"{number}.jpg")
        draw_scene(config, number).image.save(scenes[-1])
    print("| Images | Planted copies found | False matches | Check, after reading |")
    print("|---" * 4 + "|")
    for originals in (scenes[: len(scenes) // 10], scenes[: len(scenes) // 2], scenes):
        planted = []
        for original, (kind, alter) in zip(originals[::19], itertools.cycle(alterations.items())):
            planted.append(original.with_stem(f"{original.stem}-{kind}"))
            alter(Image.open(original)).save(planted[-1])
        nothing = [[]] * (len(originals) + len(planted))
        dataset = Dataset.from_arrays(originals + planted, nothing, nothing, classes=CLASSES)
        start = time.process_time()
        sets = dataset.check()["near_copies"]
        seconds = time.process_time() - start
        sources = [[Path(image["file"]).stem.partition("-")[0] for image in images] for images in sets]
        found = sum(len(names) - len(set(names)) for names in sources)
        false = sum(len(set(names)) - 1 for names in sources)
        print(f"| {len(dataset):,} | {found} of {len(planted)} | {false} | {seconds:.1f} s CPU |", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (reading, checking, copies)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="all by default")
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the full sizes")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown part: {', '.join(unknown)}")
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["TEAMDETR_CACHE"] = str(Path(scratch, "cache"))
            parts[name](Path(scratch), arguments.scale)
        print()


if __name__ == "__main__":
    main()
