"""Everything that needs a CUDA device, in ten minutes and with no network. The data is generated.

    python benchmarks/gpu.py --pack 3.12    # first, with a network: wheels for that Python, in build/wheels
    python benchmarks/gpu.py                # on the GPU, in a copy of the checkout with those wheels

It runs the GPU tests, the compact models' images a second, and the paper's training step beside transformers.
The machine needs PyTorch, timm, transformers, pytest, hypothesis and the usual scientific packages. Nothing
is installed on it. --dry-run takes small versions of all three through the CPU.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WHEELS = ROOT / "build" / "wheels"
# What an image for deep learning seldom has, and its module. Only what is missing is unpacked.
PACKED = {"defusedxml": "defusedxml", "hotcoco": "hotcoco", "pi-heif": "pi_heif", "shapely": "shapely"}
GPU_TESTS = ("tests/detection/test_gpu.py", "tests/engine/test_gpu.py", "tests/engine/test_devices.py")

# Each stage has the seconds that it may take, its arguments, and those of a dry run.
STAGES = (
    (220, ["-m", "pytest", "-q", *GPU_TESTS], ["-m", "gpu"], ["-m", "slow", "-k", "nano"]),
    (
        170,
        ["benchmarks/throughput.py", "training"],
        ["--device", "cuda"],
        ["--side", "64", "--seconds", "20"],
    ),
    (
        170,
        ["benchmarks/train_step.py"],
        ["--device", "cuda", "--batch-size", "16", "--rounds", "20", "--warmups", "5"],
        ["--side", "96", "--rounds", "1"],
    ),
)


def pack(python: str) -> None:
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(17, 29)]
    wanted = [
        "--only-binary=:all:",
        f"--python-version={python}",
        "--platform=manylinux2014_x86_64",
        *platforms,
    ]
    for old in WHEELS.glob("*.whl"):
        old.unlink()
    pip("download", "--dest", str(WHEELS), *wanted, *PACKED)
    print(f"{sum(wheel.stat().st_size for wheel in WHEELS.glob('*.whl')) / 2**20:.0f} MiB in {WHEELS}")


def pip(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "pip", *arguments, "--no-deps", "--quiet"], check=True)


def run_stages(site: str, is_dry: bool) -> bool:
    """Whether all went well. A stage that fails or overruns does not cost the others."""
    for name, module in PACKED.items():
        if not find_spec(module):
            pip("install", "--no-index", "--find-links", str(WHEELS), "--no-compile", "--target", site, name)
    paths = os.pathsep.join([str(ROOT / "src"), site])
    environment = os.environ | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
    went_well = True
    for seconds, command, on_gpu, dry in STAGES:
        words = [sys.executable, *command, *(dry if is_dry else on_gpu)]
        try:
            subprocess.run(words, cwd=ROOT, env=environment, timeout=None if is_dry else seconds, check=True)
        except subprocess.SubprocessError as error:
            print(error, flush=True)
            went_well = False
    return went_well


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pack", metavar="PYTHON", help="The version of Python on the GPU's machine.")
    parser.add_argument("--dry-run", action="store_true")
    options = parser.parse_args()
    if options.pack:
        pack(options.pack)
        sys.exit()

    import torch

    if not (options.dry_run or torch.cuda.is_available()):
        parser.error("PyTorch finds no CUDA device. --dry-run checks this command on the CPU.")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if run_stages(scratch, options.dry_run) else 1)
