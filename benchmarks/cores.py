"""How many samples the default model trains on in equal minutes, on one core and on two.

    python benchmarks/cores.py DATA --out DIR [--minutes 1.5]

The recipe would give two cores larger images, so their size and the thaw are fixed. Linux only, and the
machine should be idle.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from timing import machine, print_table

from teamdetr.engine.folder import read_history

WAYS = {"One core": (1, 1), "Two threads": (2, 1), "Two processes": (2, 2)}  # cores, processes
BATCH_SIZE = 4


def samples(data: Path, out: Path, minutes: float, cores: int, processes: int) -> int:
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    flags = ["--minutes", minutes, "--processes", processes, "--batch-size", BATCH_SIZE, "--image-size", 320]
    fixed = ["--set", "thaw=0.15", "--set", "report=false", "--out", out]
    command = ["taskset", "-c", allowed, sys.executable, "-m", "teamdetr", "train", data, *flags, *fixed]
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    subprocess.run(map(str, command), check=True, stdout=sys.stderr, env=environment)
    return BATCH_SIZE * read_history(out)[-1]["step"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=1.5)
    options = parser.parse_args()
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("This needs two cores.")

    counts = {
        name: samples(options.data, options.out / name.lower().replace(" ", "-"), options.minutes, *way)
        for name, way in WAYS.items()
    }
    print(f"\n{options.minutes:g} minutes; {machine()}.\n")
    rows = [(name, f"{count:,}", f"{count / counts['One core']:.2f}") for name, count in counts.items()]
    print_table(("Run", "Samples", "Against one core"), rows)


if __name__ == "__main__":
    main()
