"""How soon the command answers, and in how much memory: --help, and the first prediction of each model.

python benchmarks/startup.py [PHOTO MODEL...]
"""

import os
import statistics
import subprocess
import sys
import time

ROUNDS = 7


def measure(arguments: list[str]) -> tuple[float, float, float]:
    """The seconds, the CPU seconds and the peak megabytes of a new Python process. For Linux."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(arguments)}")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


if __name__ == "__main__":  # no torch here: a child's peak memory would start at its parent's
    photo, *models = sys.argv[1:] or [""]
    commands = [["--help"], ["train", "--help"], *(["predict", model, photo, "--json"] for model in models)]
    print("| Arguments of python | Seconds | CPU seconds | Peak MB |\n| --- | --- | --- | --- |")
    for arguments in (["-c", "pass"], *(["-m", "teamdetr", *words] for words in commands)):
        rounds = [measure(arguments) for _ in range(ROUNDS)]
        seconds, cpu, megabytes = map(statistics.median, zip(*rounds, strict=True))
        print(f"| `{' '.join(arguments)}` | {seconds:.2f} | {cpu:.2f} | {megabytes:.0f} |", flush=True)
