"""The machine that a job runs on: its devices, its threads and its clock."""

import re

DEVICE_NAME = re.compile(r"auto|cpu|mps|cuda(:[0-9]+)?")
