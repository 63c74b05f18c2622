"""How long the command takes to answer --help, beside a Python that does nothing.

python benchmarks/startup.py
"""

import subprocess
import sys
from functools import partial

from timing import interleaved, medians, print_table

COMMANDS = {
    "teamdetr --help": ["-m", "teamdetr", "--help"],
    "teamdetr train --help": ["-m", "teamdetr", "train", "--help"],
    "python -c pass": ["-c", "pass"],
}

if __name__ == "__main__":
    run = partial(subprocess.run, capture_output=True, check=True)
    seconds = interleaved(
        {name: partial(run, [sys.executable, *words]) for name, words in COMMANDS.items()}, 11
    )
    print_table(["Command", "Median, s"], ([f"`{name}`", f"{s:.3f}"] for name, s in medians(seconds).items()))
