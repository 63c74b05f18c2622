"""Cases small enough to work out on paper. Images are 100 pixels a side."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.data.dataset import dataset_of, new_sample
from teamdetr.detection.evaluation.scoring import Candidates
from teamdetr.detection.evaluation.selection import Selection
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.report.numbers.analysis import analyse
from teamdetr.detection.report.numbers.records import Observations, QueryLog

CLASSES = ("cat", "dog")


def sample_of(*objects, crowds=(), classes=CLASSES, path=Path("image.png")):
    """Objects are (name, x1, y1, x2, y2); ``crowds`` are indices among them."""
    labels = [classes.index(name) for name, *_ in objects]
    sample = new_sample(path, (100, 100), [box for _, *box in objects], labels)
    return replace(sample, truth=replace(sample.truth, is_crowd=np.isin(np.arange(len(objects)), crowds)))


def found_of(*rows):
    """Rows are (name, score, x1, y1, x2, y2), the most confident first."""
    return Detections(
        boxes_xyxy=np.array([row[2:] for row in rows], np.float32).reshape(-1, 4),
        scores=np.array([row[1] for row in rows], np.float32),
        labels=np.array([row[0] for row in rows], np.str_),
        width=100,
        height=100,
    )


def selection_of(samples, classes=CLASSES):
    dataset = dataset_of({"val": samples}, classes, "my data")
    return Selection(dataset=dataset, split="val", samples=dataset.splits["val"])


def analysis_of(*pairs, classes=CLASSES, threshold=0.5, history=None, **seen):
    """Pairs are a sample and what was found in it."""
    selection = selection_of([sample for sample, _ in pairs], classes)
    seen = Observations(samples=selection.samples, found=[Candidates(f, f) for _, f in pairs], **seen)
    info = ModelInfo(name="any", classes=(), category_ids=(), threshold=threshold)
    return analyse(seen, selection, info, "first", history)


def one_of_each_error(path=Path("image.png")):
    sample = sample_of(
        ("cat", 0, 0, 20, 20),
        ("cat", 30, 0, 50, 20),
        ("dog", 60, 0, 80, 20),
        ("dog", 0, 40, 20, 60),
        ("cat", 50, 50, 100, 100),
        crowds=[4],
        path=path,
    )
    found = found_of(
        ("cat", 0.95, 0, 0, 20, 20),  # correct
        ("cat", 0.90, 1, 0, 21, 20),  # a duplicate of it
        ("dog", 0.85, 30, 0, 50, 20),  # the wrong class
        ("dog", 0.80, 70, 0, 90, 20),  # badly placed: the IoU is 1/3
        ("cat", 0.75, 0, 80, 20, 100),  # background
        ("cat", 0.70, 60, 60, 70, 70),  # in the crowd
        ("dog", 0.10, 0, 40, 20, 60),  # right, but below the threshold, so both dogs are missed
    )
    return sample, found


def three_queries():
    """Three images. Queries 0 and 1 are in the team of scales below 0.2; query 1 is never confident."""
    boxes = [
        [(0.1, 0.5, 0.1, 0.1), (0.5, 0.5, 0.1, 0.1), (0.9, 0.1, 0.4, 0.4)],
        [(0.3, 0.5, 0.2, 0.05), (0.5, 0.5, 0.1, 0.1), (0.9, 0.4, 0.6, 0.6)],
        [(0.5, 0.5, 0.4, 0.4), (0.5, 0.5, 0.1, 0.1), (0.9, 0.7, 0.8, 0.8)],
    ]
    return QueryLog(
        boxes=np.array(boxes),
        confidence=np.array([[0.9, 0.1, 0.8], [0.7, 0.1, 0.6], [0.2, 0.1, 0.5]]),
        box_teams=np.array([[0, 0, 1], [0, 0, 1], [1, 0, 1]]),
        teams=np.array([0, 0, 1]),
        anchors=np.array([(0.1, 0.5, 0.1, 0.1), (0.2, 0.1, 0.1, 0.1), (0.9, 0.4, 0.5, 0.5)]),
        cuts=(0.2,),
    )
