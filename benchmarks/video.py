"""How well decoding, predicting and encoding overlap; or whether memory stays flat over 10,000 frames.

    python benchmarks/video.py MODEL              # the speed of each stage and of the whole
    python benchmarks/video.py MODEL --memory     # resident memory while `track` runs

The video is generated: a slow pan over a generated scene, unless --picture names a photograph.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

import av
import numpy as np
import psutil
from PIL import Image

from teamdetr.console import log
from teamdetr.detection.data.synthetic import SceneConfig, generate_dataset
from teamdetr.detection.inference.batches import predict_files
from teamdetr.detection.inference.opening import open_predictor
from teamdetr.detection.inference.outputs import ResultWriter
from teamdetr.detection.inference.predictor import predict
from teamdetr.detection.inference.video.reading import open_video
from teamdetr.detection.tracking.job import Tracking
from teamdetr.imaging.images import find_images, load_image
from teamdetr.runtime.cores import usable_cores


def pan(path: Path, picture: Image.Image, size: tuple[int, int], frames: int) -> Path:
    width, height = size
    wide = picture.resize((2 * width, height))
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, {"preset": "veryfast"}, width=width, height=height)
        for index in range(frames):
            left = round(width * (1 - np.cos(index / 50)) / 2)
            container.mux(stream.encode(av.VideoFrame.from_image(wide.crop((left, 0, left + width, height)))))
        container.mux(stream.encode(None))
    return path


def overlap(model: str, clip: Path, rounds: int) -> None:
    predictor, out = open_predictor(model, "cpu"), clip.parent / "out"
    with open_video(clip) as video:
        frames = list(video.frames())
    found = list(predict(predictor, (frame.image for frame in frames)))

    def decode() -> None:
        with open_video(clip) as video:
            deque(video.frames(), 0)

    def encode() -> None:
        with open_video(clip) as video, ResultWriter(out).writing_frames(video) as write:
            deque(map(write, frames, found), 0)

    stages = {
        "decode": decode,
        "model": lambda: deque(predict(predictor, (frame.image for frame in frames)), 0),
        "draw and encode": encode,
    }
    commands = {
        "predict --json": lambda: deque(predict_files(predictor, [clip]), 0),
        "predict --out": lambda: deque(predict_files(predictor, [clip], out=out), 0),
        "track --out": lambda: Tracking(predictor, clip, lines=[(99, 0, 99, 999)], out=out).finish(),
    }
    runs = {name: [] for name in stages | commands}
    for _ in range(rounds):  # in turns, so that a drifting machine favours none
        for name, job in (stages | commands).items():
            wall, cpu = time.perf_counter(), time.process_time()
            job()
            runs[name].append((time.perf_counter() - wall, time.process_time() - cpu))
    seconds = {name: [*map(statistics.median, zip(*pairs, strict=True))] for name, pairs in runs.items()}
    objects = sum(map(len, found)) / len(found)
    print(f"\n{frames[0].image.size}, {objects:.1f} objects a frame, {usable_cores()} cores\n")
    print("| | Frames a second | Of the slowest stage | CPU ms a frame |\n| --- | --- | --- | --- |")
    for name, (wall, cpu) in seconds.items():
        slowest = max(seconds[stage][0] for stage in list(stages)[: 2 if "--json" in name else 3])
        print(
            f"| {name} | {len(frames) / wall:.1f} | {slowest / wall:.0%} | {1000 * cpu / len(frames):.1f} |"
        )


def memory(model: str, clip: Path) -> None:
    flags = "--json", "--out", clip.parent / "out", "--line", "80,0,80,120", "--zone", "0,0,80,0,80,90"
    command = [sys.executable, "-m", "teamdetr", "track", model, clip, *flags]
    print("| Frames | Resident MB |\n| --- | --- |")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        for number, _ in enumerate(process.stdout, 1):
            if number in (1000, 2500, 5000, 7500, 10_000):
                print(
                    f"| {number:,} | {psutil.Process(process.pid).memory_info().rss / 1e6:.1f} |", flush=True
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--picture", type=Path)
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--frames", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    log.setLevel("ERROR")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scenes = generate_dataset(folder / "scenes", SceneConfig(), train=1, val=1, test=1)
        picture = load_image(arguments.picture or find_images(scenes)[0])
        if arguments.memory:
            memory(arguments.model, pan(folder / "long.mp4", picture, (160, 120), 10_500))
            return
        for size in ((640, 360), (1280, 720)):
            overlap(
                arguments.model, pan(folder / "clip.mp4", picture, size, arguments.frames), arguments.rounds
            )


if __name__ == "__main__":
    main()
