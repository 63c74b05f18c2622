"""Images of coloured patches, and a background process for review whose "training" takes no time."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.data.dataset import Dataset, new_sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.writers import write_dataset
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.labelling.review import worker
from teamdetr.detection.labelling.review.finding import Filter, find
from teamdetr.detection.labelling.review.session import Edit, Review

SIZE = 200, 120
COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0)}
RED, GREEN = [20, 20, 100, 80], [130, 40, 160, 100]  # the finder scores them 0.8 and 0.3
WORKER = sys.executable, __file__
FOREVER = 1000  # minutes


def paint(folder, count=4):
    """Each image has the same red and green patch."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number}.png" for number in range(count)]
    for number, path in enumerate(paths):
        image = Image.new("RGB", SIZE, (number, 0, 60))
        for (x1, y1, x2, y2), colour in zip((RED, GREEN), COLOURS.values(), strict=True):
            ImageDraw.Draw(image).rectangle((x1, y1, x2 - 1, y2 - 1), colour)
        image.save(path)
    return paths


def film(file, boxes):
    """A video of a red patch, with a frame for each of its boxes."""
    import av

    with av.open(str(file), "w") as container:
        stream = container.add_stream("mpeg4", 25, width=SIZE[0], height=SIZE[1])
        for corners in boxes:
            image = Image.new("RGB", SIZE, (0, 0, 60))
            ImageDraw.Draw(image).rectangle(list(corners), COLOURS["red"])
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode(None))
    return file


def labelled(tmp_path, format="coco", count=4):
    samples = [new_sample(path, SIZE, [RED, GREEN], [0, 1]) for path in paint(tmp_path / "painted", count)]
    return write_dataset(tmp_path / "data", {"train": samples}, list(COLOURS), format)


def edit_coco(data, change):
    (file,) = data.glob("annotations/*.json")
    document = json.loads(file.read_text())
    change(document)
    file.write_text(json.dumps(document))


def labels_of(data):
    """As training sees them: {image's stem: sorted [label, x1, y1, x2, y2]}, in whole pixels."""
    dataset = data if isinstance(data, Dataset) else read_dataset(data)
    return {
        sample.path.stem: sorted(
            [dataset.classes[label], *map(round, box)]
            for label, box in zip(sample.objects.labels, sample.objects.boxes_xyxy.tolist(), strict=True)
        )
        for samples in dataset.splits.values()
        for sample in samples
    }


def opened(data):
    """A review, and its images' ids by name."""
    review = Review(data)
    review.folder.mkdir(exist_ok=True)
    return review, [item.id for item in find(review, Filter(order="name"))]


def box(label, corners=RED, **fields):
    return {"label": label, "box": corners, **fields}


def save(review, image, **edit):
    review.save({image: Edit(**edit)})
    return review.view(image)


class Finder:
    """It finds the patches exactly, and is surer of wide ones."""

    info = ModelInfo(name="finder", classes=tuple(COLOURS), category_ids=(1, 2), threshold=0.5)

    def detect(self, images, at_least=0):
        for image in images:
            found = [
                (name, [xs.start, ys.start, xs.stop, ys.stop])
                for name, colour in COLOURS.items()
                for ys, xs in ndimage.find_objects(
                    ndimage.label((np.asarray(image) == colour).all(axis=2))[0]
                )
            ]
            boxes = np.array([box for _, box in found], np.float32).reshape(-1, 4)
            yield Detections(
                boxes_xyxy=boxes,
                labels=np.array([name for name, _ in found], str),
                scores=(boxes[:, 2] - boxes[:, 0]) / 100,
                width=image.width,
                height=image.height,
            )


def train(data, request):
    """It notes in the run what it was given to learn."""
    run = Path(request["run"])
    run.mkdir(parents=True)
    (run / "given.json").write_text(json.dumps(labels_of(data)))
    (run / "metrics.jsonl").write_text('{"AP": 0.25, "AP50": 0.5}\n{"AP": 0.612, "AP50": 0.9}\n')
    time.sleep(60 if request["minutes"] == FOREVER else 0)
    return Finder()


if __name__ == "__main__":
    worker.main(train)
