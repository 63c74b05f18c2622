"""The CPU time that review's server needs for a large dataset.

    python benchmarks/review_scale.py [--images 10000] [--boxes 10]

The dataset is COCO with one generated scene under many names. Half of its images are accepted, and the
others have as many suggestions as boxes.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from teamdetr.detection.data.synthetic import SceneConfig, draw_scene
from teamdetr.detection.labelling.review.finding import Filter, find
from teamdetr.detection.labelling.review.pictures import picture
from teamdetr.detection.labelling.review.session import Edit, Review
from teamdetr.files import write_json


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--boxes", type=int, default=10, help="in each image")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        build(Path(scratch), options.images, options.boxes)
        with timed("Start", lambda: Review(scratch)).editing() as review:
            first = timed("Order the queue", lambda: find(review))[0].id
            timed("List the images of one class", lambda: find(review, Filter(label="thing", order="name")))
            timed("Status, which the page polls", review.status)
            timed("Open an image", lambda: (review.view(first), picture(review.item(first).path)))
            timed("Save an edit", lambda: review.save({first: Edit(accepted=True)}))
            timed("Rename a class", lambda: review.change_class("thing", "object"))


def build(folder: Path, images: int, boxes: int) -> None:
    names = [f"{number}.jpg" for number in range(images)]
    draw_scene(SceneConfig(size=(640, 480)), 0).image.save(folder / names[0])
    for name in names[1:]:
        os.link(folder / names[0], folder / name)
    corners = [(number % 600, number % 400) for number in range(0, 37 * boxes, 37)]
    annotations = [
        {"image_id": image, "category_id": 1, "bbox": [x, y, 30, 30]}
        for image in range(images)
        for x, y in corners
    ]
    listed = [{"id": number, "file_name": name} for number, name in enumerate(names)]
    document = {"images": listed, "annotations": annotations, "categories": [{"id": 1, "name": "thing"}]}
    write_json(folder / "labels.json", document, indent=None)
    rows = [{"label": "thing", "box": [x, y, x + 30, y + 30]} for x, y in corners]
    with Review(folder).editing() as review:
        items = list(review.items.values())
        review.save({item.id: Edit(accepted=True) for item in items[::2]})
        for item in items[1::2]:
            review.suggestions.put(item.name, [row | {"score": 0.6} for row in rows], 0.5, 0, (640, 480))


def timed(what: str, action: Callable[[], Any]) -> Any:
    began = time.process_time()
    result = action()
    print(f"{what:32}{1000 * (time.process_time() - began):7.0f} ms")
    return result


if __name__ == "__main__":
    main()
