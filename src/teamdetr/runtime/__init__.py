"""The machine that a job runs on: its devices, its cores and its clock."""

import re

from teamdetr.errors import InputError


def check_device_name(name: str) -> None:
    """PyTorch itself calls Apple's GPU ``mps:0`` once a tensor is on it."""
    if not re.fullmatch(r"auto|cpu|mps(:0)?|cuda(:[0-9]+)?", name):
        raise InputError(f"device must be auto, cpu, cuda, cuda:N or mps; got '{name}'.")
