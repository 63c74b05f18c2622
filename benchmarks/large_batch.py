"""Does ``predict`` survive being killed on a large folder, in flat memory? Linux only.

    python benchmarks/large_batch.py [--pictures 20000]

A tiny exported model with random weights runs on small generated pictures: once unbroken, and once killed
with SIGKILL after a third and after two thirds of them. The tables of the two must be the same.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from teamdetr import Detector
from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.inference.pytorch import ModelPredictor
from teamdetr.detection.models.presets import create_model

_SIDE = 64
_CAMERAS = 20


def make_inputs(folder: Path, pictures: int) -> None:
    rng = np.random.default_rng(0)
    for number in range(pictures):
        file = folder / "card" / f"cam{number % _CAMERAS}" / f"{number // _CAMERAS:05}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize((96, _SIDE)).save(file)
    torch.manual_seed(0)
    module = create_model("team-pico", 3, {"num_queries": 20, "detections": 3}, pretrained=False)
    info = ModelInfo(
        name="team-pico",
        classes=("deer", "fox", "boar"),
        category_ids=(1, 2, 3),
        preprocessing=Preprocessing(mode="stretch", size=(_SIDE, _SIDE)),
        threshold=0,
    )
    Detector(ModelPredictor(module, info, torch.device("cpu"))).export(folder / "tiny.onnx")


def run(folder: Path, name: str, kill_at: int | None = None) -> dict[int, int]:
    """Megabytes in memory after each thousand records."""
    tables = ["--csv", f"{name}.csv", "--per-image", f"{name}-images.csv", "--sort", name]
    command = [sys.executable, "-m", "teamdetr", "predict", "tiny.onnx", "card", *tables]
    memory = {}
    started = time.monotonic()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        for number, _ in enumerate(process.stdout, 1):
            status = Path(f"/proc/{process.pid}/status").read_text() if number % 1000 == 0 else ""
            if resident := re.search(r"VmRSS:\s*(\d+)", status):
                memory[number] = int(resident[1]) // 1024
            if number == kill_at:
                process.kill()
                break
    print(f"{name}: exit {process.returncode} after {time.monotonic() - started:.0f} s; MB: {memory}")
    return memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pictures", type=int, default=20_000)
    pictures = parser.parse_args().pictures
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        make_inputs(folder, pictures)
        run(folder, "unbroken")
        for kill_at in (pictures // 3, 2 * pictures // 3, None):
            run(folder, "killed", kill_at)
        for suffix in (".csv", "-images.csv"):
            unbroken, killed = ((folder / f"{name}{suffix}").read_bytes() for name in ("unbroken", "killed"))
            print(f"*{suffix}: {len(unbroken.splitlines()) - 1:,} rows; the same: {unbroken == killed}")
        filed = [
            sorted(f.relative_to(folder / n) for f in (folder / n).rglob("*")) for n in ("unbroken", "killed")
        ]
        print(f"Sorted files and folders: {len(filed[0]):,}; the same: {filed[0] == filed[1]}")


if __name__ == "__main__":
    main()
