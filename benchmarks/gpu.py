"""Everything that needs a CUDA device, with no network: its tests, then the training benchmark.

    python benchmarks/gpu.py [--batch-size 16] [--dry-run]

--dry-run takes the detection tests and a tiny benchmark through the CPU, to check this command without a GPU.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import torch
from train_step import measure

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--batch-size", type=int, default=16, help="The paper's; a small card needs less.")
    parser.add_argument("--dry-run", action="store_true")
    arguments = parser.parse_args()
    if not (arguments.dry_run or torch.cuda.is_available()):
        parser.error("PyTorch finds no CUDA device. --dry-run checks this command on the CPU.")
    os.environ["HF_HUB_OFFLINE"] = "1"
    chosen = ["tests/detection/test_gpu.py", "-m", "slow"] if arguments.dry_run else ["-m", "gpu"]
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", *chosen], cwd=Path(__file__).parents[1])
    if arguments.dry_run:
        measure("cpu", side=96, batch_size=2, rounds=1)
    else:
        measure("cuda", side=800, batch_size=arguments.batch_size, rounds=20, warmups=5)
    sys.exit(tests.returncode)
