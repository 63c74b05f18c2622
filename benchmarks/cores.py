"""How many samples the default model trains on in equal minutes, on one core and on two.

    python benchmarks/cores.py DATA --out DIR [--minutes 1.5] [--rounds 3]

The recipe would give two cores larger images, so their size and the thaw are fixed. A machine's speed drifts,
so the ways take turns, and each is compared with the one-core run of its own round. Linux only, and the
machine should be idle. Runs that DIR holds are not repeated; delete one that was cut short.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

from common.timing import print_table, ratio

from teamdetr.engine.folder import read_history

ONE_CORE = (1, 1, 4)  # cores, processes, batch size
WAYS = ((2, 1, 4), ONE_CORE, (2, 2, 8))  # one core runs next to both of the others


def train(data: Path, out: Path, minutes: float, cores: int, processes: int, batch_size: int) -> None:
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    flags = ["--minutes", minutes, "--processes", processes, "--batch-size", batch_size, "--image-size", 320]
    fixed = ["--set", "thaw=0.15", "--set", "report=false", "--out", out]
    command = ["taskset", "-c", allowed, sys.executable, "-m", "teamdetr", "train", data, *flags, *fixed]
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    subprocess.run(map(str, command), check=True, stdout=sys.stderr, env=environment)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=1.5)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("This needs two cores.")

    samples: dict[tuple[int, int, int], list[int]] = {way: [] for way in WAYS}
    points: dict[tuple[int, int, int], list[float]] = {way: [] for way in WAYS}
    for turn in range(options.rounds):
        for way in WAYS[:: -1 if turn % 2 else 1]:
            run = options.out / "-".join(map(str, (*way, turn)))
            if not run.exists():
                train(options.data, run, options.minutes, *way)
            last = read_history(run)[-1]
            samples[way].append(way[2] * last["step"])
            points[way].append(100 * last["AP"])
    print_table(
        ("Cores", "Processes", "Batch size", "Samples", "Against one core", "Validation AP"),
        (
            (
                *way,
                statistics.median(samples[way]),
                ratio(samples[way], samples[ONE_CORE]),
                f"{statistics.mean(points[way]):.1f}",
            )
            for way in sorted(WAYS)
        ),
    )


if __name__ == "__main__":
    main()
