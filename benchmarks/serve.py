"""Eight clients against ``teamdetr serve``, beside ``teamdetr predict --json`` on the same images.

    python benchmarks/serve.py [--model MODEL] [--images DIR] [--seconds 60]

By default the model is team-nano at 384 pixels with random weights and a threshold of 0, on generated JPEGs
of 640 × 480. ``predict`` runs before and after the server, for a third of the time each. No start-up is
counted, and the clients share the machine with the server.
"""

import argparse
import http.client
import json
import math
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

import psutil

from teamdetr.detection.data.synthetic import SceneConfig, draw_scene
from teamdetr.imaging.images import find_images

CLIENTS, WARM_UP = 8, 10
FASTEST = 200  # images a second; the folder holds enough for this rate
SCENES = SceneConfig(size=(640, 480))
COMMAND = [sys.executable, "-m", "teamdetr"]


@dataclass
class Measured:
    answers: list[tuple[int, list[dict]]]  # the number of an image, and its detections
    seconds: float
    cpu_seconds: float
    errors: int = 0

    @property
    def rate(self) -> float:
        return len(self.answers) / self.seconds

    def row(self, name: str) -> str:
        cpu = 1000 * self.cpu_seconds / len(self.answers)
        return f"| {name} | {self.rate:.1f} | {cpu:.1f} ms | {self.errors} |"


def cpu_seconds(process: subprocess.Popen) -> float:
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def measure_predict(model: Path, folder: Path, seconds: float) -> Measured:
    with subprocess.Popen([*COMMAND, "predict", model, folder, "--json"], stdout=subprocess.PIPE) as process:
        warm_up, lines = list(islice(process.stdout, WARM_UP)), []
        assert warm_up, "predict failed"
        start, cpu = time.perf_counter(), cpu_seconds(process)
        for line in process.stdout:
            lines.append(line)
            if (elapsed := time.perf_counter() - start) > seconds:
                break
        cpu = cpu_seconds(process) - cpu
        process.kill()
    records = map(json.loads, lines)
    return Measured([(int(Path(r["file"]).stem), r["detections"]) for r in records], elapsed, cpu)


def measure_server(model: Path, files: list[bytes], seconds: float) -> Measured:
    numbers = count()

    def client(deadline: float) -> list[tuple[int, int, bytes]]:
        connection, replies = http.client.HTTPConnection("127.0.0.1", port), []
        while time.perf_counter() < deadline:
            connection.request("POST", "/predict", files[number := next(numbers) % len(files)])
            reply = connection.getresponse()
            replies.append((number, reply.status, reply.read()))
        return replies

    def load(duration: float) -> list[tuple[int, int, bytes]]:
        with ThreadPoolExecutor(CLIENTS) as pool:
            return [
                one for own in pool.map(client, [time.perf_counter() + duration] * CLIENTS) for one in own
            ]

    with subprocess.Popen([*COMMAND, "serve", model, "--port", "0"], stderr=subprocess.PIPE) as process:
        try:
            port = next(int(m[1]) for line in process.stderr if (m := re.search(rb"0\.1:(\d+)", line)))
            load(1)
            start, cpu = time.perf_counter(), cpu_seconds(process)
            replies = load(seconds)
            elapsed, cpu = time.perf_counter() - start, cpu_seconds(process) - cpu
            print(f"The server holds {psutil.Process(process.pid).memory_info().rss / 1e6:,.0f} MB.")
        finally:
            process.terminate()
    answers = [(number, json.loads(body)["detections"]) for number, status, body in replies if status == 200]
    return Measured(answers, elapsed, cpu, errors=len(replies) - len(answers))


def write_model(folder: Path) -> Path:
    from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
    from teamdetr.detection.models.presets import create_model
    from teamdetr.detection.storage.model_folder import save_model

    info = ModelInfo(
        name="team-nano",
        classes=SCENES.classes,
        category_ids=tuple(range(len(SCENES.classes))),
        preprocessing=Preprocessing(mode="stretch", size=(384, 384)),
        threshold=0.0,
    )
    save_model(folder, create_model("team-nano", len(SCENES.classes), pretrained=False), info)
    return folder


def fill(folder: Path, images: Path | None, least: int) -> list[bytes]:
    """Subfolders that each hold the same numbered images, ``least`` in all. Returns their bytes."""
    (first := folder / "0").mkdir(parents=True)
    for number, path in enumerate(find_images(images)[:50] if images else [None] * 20):
        if path:
            shutil.copy(path, first / f"{number:02}{path.suffix}")
        else:
            draw_scene(SCENES, number).image.save(first / f"{number:02}.jpg", quality=90)
    paths = sorted(first.iterdir())
    for copy in range(1, math.ceil(least / len(paths))):
        shutil.copytree(first, folder / str(copy), copy_function=lambda old, new: Path(new).hardlink_to(old))
    return [path.read_bytes() for path in paths]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--images", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model, folder = options.model or write_model(Path(scratch, "model")), Path(scratch, "images")
        files = fill(folder, options.images, round(FASTEST * options.seconds / 3))
        before = measure_predict(model, folder, options.seconds / 3)
        served = measure_server(model, files, options.seconds)
        after = measure_predict(model, folder, options.seconds / 3)
    print("| Work | Images a second | CPU time an image | Errors |\n| --- | ---: | ---: | ---: |")
    print(before.row("`predict`, before"), served.row("`serve`"), after.row("`predict`, after"), sep="\n")
    wanted = dict(before.answers + after.answers)
    same = [found == wanted[number] for number, found in served.answers if number in wanted]
    print(f"serve reaches {2 * served.rate / (before.rate + after.rate):.0%} of predict's rate.")
    print(f"{sum(same):,} of {len(same):,} answers have exactly predict's boxes, scores and labels.")


if __name__ == "__main__":
    main()
