import subprocess
import sys

import pytest

PROGRAM = """
import os, time, torch
from teamdetr.runtime.cores import release_threads

torch.set_num_threads(3)
torch.ones(10**6).exp()
before = len(os.listdir("/proc/self/task"))
release_threads()
deadline = time.monotonic() + 20
while (ended := before - len(os.listdir("/proc/self/task"))) < 2 and time.monotonic() < deadline:
    time.sleep(0.01)
print(ended, torch.ones(10**6).sum().item())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP is PyTorch's on Linux")
def test_released_helpers_end_and_pytorch_still_computes():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split() == ["2", "1000000.0"]
