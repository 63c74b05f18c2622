"""How many samples the default model trains on in equal minutes, on one core and on two.

    python benchmarks/cores.py DATA --out DIR [--minutes 1.5]

The recipe would give two cores larger images, so their size and the thaw are fixed. Linux only, and the
machine should be idle. Runs that DIR holds are not repeated; delete one that was cut short.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from timing import print_table

from teamdetr.engine.folder import read_history

WAYS = ((1, 1, 4), (2, 1, 4), (2, 2, 4), (2, 1, 8), (2, 2, 8))  # cores, processes, batch size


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
    options = parser.parse_args()
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("This needs two cores.")

    rows, on_one_core = [], 0
    for way in WAYS:
        run = options.out / "-".join(map(str, way))
        if not run.exists():
            train(options.data, run, options.minutes, *way)
        last = read_history(run)[-1]
        samples = way[2] * last["step"]
        on_one_core = on_one_core or samples
        rows.append((*way, samples, f"{samples / on_one_core:.2f}", f"{100 * last['AP']:.1f}"))
    print_table(("Cores", "Processes", "Batch size", "Samples", "Against one core", "Validation AP"), rows)


if __name__ == "__main__":
    main()
