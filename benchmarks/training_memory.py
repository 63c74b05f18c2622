"""The memory of `teamdetr train` as the epochs pass, with and without loader threads.

    python benchmarks/training_memory.py [--epochs 16] [--images 16] [--image-size 128] [--threads 0 4]

team-nano, with random weights, trains on generated scenes in a fresh process for each row. It validates and
saves after every epoch. Its backbone trains throughout, so that every batch comes from the loader; with
--frozen it replays features instead, and memory grows until that store (at most 800 MB) is full.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from teamdetr.detection.data.synthetic import generate_dataset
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
    parser.add_argument("--frozen", action="store_true")
    arguments = parser.parse_args()
    settings = {
        "image_size": arguments.image_size,
        "architecture.backbone.weights": "random",
        "thaw": int(arguments.frozen),
        "report": False,
        "train.device": "cpu",
        "train.validations": "epoch",
    }
    with tempfile.TemporaryDirectory() as scratch:
        data = generate_dataset(Path(scratch, "scenes"), train=arguments.images, val=4)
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
