"""How well review carries a box between key frames: the mean IoU on the other frames.

    python benchmarks/review_carrying.py [MOT_GT_TXT...] [--stride 10]

Ovals are filmed over a generated scene. One of 60 pixels swells and shrinks on a figure of eight, 400 by
200 pixels, at several speeds. A ground truth file in MOTChallenge's format gives the paths of a crowd, whose
ovals hide each other and come in only three colours.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import av
import numpy as np
from PIL import ImageDraw

from teamdetr.detection.core.nms import pairwise_iou, to_xywh
from teamdetr.detection.data.synthetic import SceneConfig, draw_scene
from teamdetr.detection.labelling.review.session import Edit, Review

Paths = dict[int, dict[int, list[float]]]  # each object's box in each frame

_FRAMES = 121
_PERIODS = (160, 120, 80, 60, 40)  # frames for once round


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("truths", type=Path, nargs="*")
    parser.add_argument("--stride", type=int, default=10, help="frames from one key frame to the next")
    options = parser.parse_args()

    cases = {f"round in {period} frames": figure_of_eight(period) for period in _PERIODS}
    cases |= {str(file): paths_in(file) for file in options.truths}
    for seed, (name, paths) in enumerate(cases.items()):
        with tempfile.TemporaryDirectory() as scratch:
            video = film(Path(scratch, "clip.mp4"), paths, seed)
            print(f"{name}: {measure(video, paths, options.stride)}")


def figure_of_eight(period: int) -> Paths:
    angles = 0.3 + np.arange(_FRAMES)[:, None] * 2 * np.pi / period
    centres = np.hstack([320 + 200 * np.sin(angles), 240 + 100 * np.sin(2 * angles)])
    halves = np.array([32, 28]) * (1 + 0.25 * np.cos(angles))
    return {1: dict(enumerate(np.hstack([centres - halves, centres + halves]).tolist()))}


def film(file: Path, paths: Paths, seed: int) -> Path:
    scene = draw_scene(SceneConfig(size=(640, 480)), seed).image
    with av.open(str(file), "w") as container:
        stream = container.add_stream("mpeg4", 25, width=640, height=480, bit_rate=4_000_000)
        for frame in range(1 + max(map(max, paths.values()))):
            image = scene.copy()
            for number, path in paths.items():
                if frame in path:
                    ImageDraw.Draw(image).ellipse(path[frame], ("navy", "firebrick", "tan")[number % 3])
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode(None))
    return file


def paths_in(file: Path) -> Paths:
    paths: Paths = defaultdict(dict)
    for frame, number, x, y, width, height in np.loadtxt(file, delimiter=",")[:, :6].tolist():
        paths[int(number)][int(frame) - 1] = [x, y, x + width, y + height]
    return paths


def measure(video: Path, paths: Paths, stride: int) -> str:
    with Review(video).editing() as review:
        ids = list(review.items)
        size = [review.view(ids[0])[side] for side in ("width", "height")]
        others = []
        for number, path in paths.items():
            frames = sorted(path)
            boxes = np.clip([path[frame] for frame in frames], 0, size * 2)
            keys = sorted({*range(0, len(frames), stride), len(frames) - 1})
            for row, frame in enumerate(frames):
                if row in keys:
                    found = {"label": "thing", "id": number, "box": boxes[row].tolist()}
                    review.save({ids[frame]: Edit(objects={str(number): found})})
                else:
                    straight = [np.interp(row, keys, side[keys]) for side in boxes.T]
                    others.append((frame, number, boxes[row], straight))
        began = time.process_time()
        views = [review.view(image)["suggestions"] for image in ids]
        seconds = (time.process_time() - began) / len(ids)
    ious = []
    for frame, number, truth, straight in others:
        boxes = to_xywh(np.array([truth, views[frame][f"t{number}"]["box"], straight]))
        ious.append(pairwise_iou(boxes[:1], boxes[1:])[0])
    ours, lines = np.mean(ious, axis=0)
    return f"{ours:.3f} (straight lines: {lines:.3f}), {1000 * seconds:.0f} ms a frame"


if __name__ == "__main__":
    main()
