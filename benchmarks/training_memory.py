"""The memory of `teamdetr train` as the epochs pass, with and without loader threads.

    python benchmarks/training_memory.py [--epochs 16] [--images 16] [--image-size 128] [--threads 0 4]

team-nano, with random weights, trains on generated scenes in a fresh process for each row. It validates and
saves after every epoch. By default its backbone trains throughout. With --thaw 0.75 it is frozen for three
quarters of the run, and memory grows until the stores of features are full.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from teamdetr.detection.data.synthetic import SceneConfig, generate_dataset
from teamdetr.engine.folder import read_history

QUARTERS = 4


def peaks(data: Path, run: Path, epochs: int, settings: dict[str, object]) -> list[float]:
    """The largest resident size in each quarter of the run, in MB."""
    command = [sys.executable, "-m", "teamdetr", "train", str(data), "--out", str(run), f"--epochs={epochs}"]
    command += [f"--set={key}={value}" for key, value in settings.items()]
    largest = [0.0] * QUARTERS
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            quarter = min(len(read_history(run)) * QUARTERS // epochs, QUARTERS - 1)
            with suppress(psutil.NoSuchProcess):
                largest[quarter] = max(largest[quarter], process.memory_info().rss / 1e6)
            time.sleep(0.1)
        if process.returncode:
            sys.exit("The run failed.")
    return largest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--epochs", type=int, default=16)
    parser.add_argument("--images", type=int, default=16)
    parser.add_argument("--image-size", type=int, default=128)
    parser.add_argument("--threads", type=int, nargs="+", default=[0, 4])
    parser.add_argument("--thaw", type=float, default=0.0)
    arguments = parser.parse_args()
    settings = {
        "image_size": arguments.image_size,
        "architecture.backbone.weights": "random",
        "thaw": arguments.thaw,
        "report": False,
        "train.device": "cpu",
        "train.validations": "epoch",
    }
    with tempfile.TemporaryDirectory() as scratch:
        scenes = SceneConfig(size=(2 * arguments.image_size,) * 2)
        data = generate_dataset(
            Path(scratch, "scenes"), scenes, train=arguments.images, val=max(1, arguments.images // 4)
        )
        rows = {
            count: peaks(
                data, Path(scratch, str(count)), arguments.epochs, settings | {"train.loader_threads": count}
            )
            for count in arguments.threads
        }
    print("| Loader threads | First quarter | Second | Third | Last |\n" + "| --- " * (1 + QUARTERS) + "|")
    for count, row in rows.items():
        print(f"| {count} |", *(f"{megabytes:,.0f} MB |" for megabytes in row))


if __name__ == "__main__":
    main()
