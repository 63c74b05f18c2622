"""MOTA and IDF1 of ``teamdetr track`` and of the ``trackers`` library alone, on public detections.

    python benchmarks/tracking_accuracy.py SEQUENCE...
    python benchmarks/tracking_accuracy.py --crowds       # how the cost grows with the number of objects

A sequence is a MOTChallenge folder with det/det.txt and gt/gt.txt. py-motmetrics is the scorer.
"""

import argparse
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import motmetrics
import numpy as np
import supervision
import trackers
from PIL import Image

from teamdetr.console import log
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.tracking.job import Tracking

RATE, WIDTH, HEIGHT = 25, 640, 480  # of the TUD sequences


def public_detections(sequence: Path) -> list[Detections]:
    table = np.loadtxt(sequence / "det" / "det.txt", np.float32, delimiter=",")
    table = table[np.argsort(-table[:, 6], kind="stable")]
    table[:, 4:6] += table[:, 2:4]
    frames = (table[table[:, 0] == number] for number in range(1, int(table[:, 0].max()) + 1))
    return [
        Detections(
            boxes_xyxy=rows[:, 2:6],
            scores=rows[:, 6],
            labels=np.full(len(rows), "person"),
            width=WIDTH,
            height=HEIGHT,
        ).clipped()
        for rows in frames
    ]


class Recorded:
    """A predictor that gives the public detections of one frame after another."""

    info = ModelInfo(name="public", classes=("person",), category_ids=(1,))

    def __init__(self, frames: list[Detections]) -> None:
        self._frames = iter(frames)

    def detect(self, images: Iterable[Image.Image], at_least: int = 0) -> Iterator[Detections]:
        return (next(self._frames) for _ in images)


@contextmanager
def blank_video(frames: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        with av.open(video := f"{folder}/blank.avi", "w") as container:
            stream = container.add_stream("mpeg4", RATE, width=32, height=24)
            for _ in range(frames):
                container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (32, 24)))))
            container.mux(stream.encode(None))
        yield Path(video)


def with_teamdetr(frames: list[Detections], threshold: float) -> np.ndarray:
    """The MOTChallenge text that is written, as rows of frame, id, x, y, width and height."""
    with blank_video(len(frames)) as video:
        Tracking(Recorded(frames), video, threshold, out=video.parent).finish()
        return np.loadtxt(video.parent / "tracks.txt", delimiter=",")[:, :6]


def library_alone(frames: list[Detections], threshold: float | None) -> np.ndarray:
    """With this threshold, or with the library's own."""
    names = ("track_activation_threshold", "high_conf_det_threshold") if threshold else ()
    tracker, rows = trackers.ByteTrackTracker(frame_rate=RATE, **dict.fromkeys(names, threshold)), []
    for number, found in enumerate(frames, 1):
        tracked = tracker.update(supervision.Detections(found.boxes_xyxy, confidence=found.scores))
        for id, (x1, y1, x2, y2) in zip(tracked.tracker_id, tracked.xyxy, strict=True):
            rows += [(number, id, x1, y1, x2 - x1, y2 - y1)] * int(id >= 0)
    return np.array(rows)


def scores(sequence: Path, rows: np.ndarray) -> tuple[float, float]:
    truth = np.loadtxt(sequence / "gt" / "gt.txt", delimiter=",")
    events = motmetrics.MOTAccumulator(auto_id=True)
    for number in np.union1d(truth[:, 0], rows[:, 0]):
        true, found = truth[truth[:, 0] == number], rows[rows[:, 0] == number]
        iou = motmetrics.distances.boxiou(true[:, None, 2:6], found[None, :, 2:6])
        events.update(true[:, 1], found[:, 1], np.where(iou >= 0.5, 1 - iou, np.nan))
    result = motmetrics.metrics.create().compute(events, metrics=["mota", "idf1"])
    return float(result.mota.iloc[0]), float(result.idf1.iloc[0])


def crossings(sequence: Path, frames: list[Detections], threshold: float) -> str:
    """Of upright lines 20 pixels apart. A person truly crosses those between their first and last centre."""
    places, truth = np.arange(60, 600, 20), np.loadtxt(sequence / "gt" / "gt.txt", delimiter=",")
    true = np.zeros((len(places), 2), int)
    for person in np.unique(truth[:, 1]):
        rows = truth[truth[:, 1] == person]
        first, last = (rows[:, 2] + rows[:, 4] / 2)[[rows[:, 0].argmin(), rows[:, 0].argmax()]]
        true += np.stack([(first < places) & (places < last), (last < places) & (places < first)], axis=1)
    with blank_video(len(frames)) as video:
        summary = Tracking(
            Recorded(frames), video, threshold, lines=[(x, 0, x, HEIGHT) for x in places]
        ).finish()
    errors = [[line[way].get("person", 0) for way in ("in", "out")] for line in summary["lines"]] - true
    return f"{true.sum()} crossings, {-errors[errors < 0].sum()} missed, {errors[errors > 0].sum()} too many"


def crowd_milliseconds(objects: int, length: int = 60) -> float:
    """All of ``track`` but the model, with a line and a zone. One detection in twenty is missed."""
    random = np.random.default_rng(0)
    side = round(60 * objects**0.5)
    starts = random.uniform(0, side, (objects, 2))
    velocities = random.normal(0, 1, (objects, 2))
    frames = []
    for number in range(length):
        corners = ((starts + number * velocities) % side)[random.random(objects) > 0.05]
        found = Detections(
            boxes_xyxy=np.hstack([corners, corners + 20]).astype(np.float32),
            scores=np.full(len(corners), 0.9, np.float32),
            labels=np.full(len(corners), "person"),
            width=side + 20,
            height=side + 20,
        )
        frames.append(found)
    half = side / 2
    with blank_video(length) as video:
        shapes = {"lines": [(half, 0, half, side)], "zones": [(0, 0, half, 0, half, side, 0, side)]}
        tracking = Tracking(Recorded(frames), video, 0.5, **shapes)
        began = time.process_time()
        tracking.finish()
        return 1000 * (time.process_time() - began) / length


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", nargs="*", type=Path)
    parser.add_argument("--crowds", action="store_true")
    parser.add_argument("--threshold", type=float, default=0.7, help="the library's default for a new track")
    arguments = parser.parse_args()
    log.setLevel("ERROR")
    if arguments.crowds:
        print("| Objects | CPU ms a frame |\n| --- | --- |")
        for objects in (10, 100, 1000):
            print(f"| {objects:,} | {min(crowd_milliseconds(objects) for _ in range(3)):.1f} |")
        return
    print("| Sequence | Tracker | MOTA | IDF1 |\n| --- | --- | --- | --- |")
    for sequence in arguments.sequences:
        frames = public_detections(sequence)
        for name, rows in {
            "teamdetr": with_teamdetr(frames, arguments.threshold),
            "the library, same threshold": library_alone(frames, arguments.threshold),
            "the library, its defaults": library_alone(frames, None),
        }.items():
            mota, idf1 = scores(sequence, rows)
            print(f"| {sequence.name} | {name} | {100 * mota:.1f} | {100 * idf1:.1f} |")
    for sequence in arguments.sequences:
        print(f"\n{sequence.name}: {crossings(sequence, public_detections(sequence), arguments.threshold)}")


if __name__ == "__main__":
    main()
