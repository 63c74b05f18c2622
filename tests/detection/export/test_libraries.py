import subprocess
import sys

import pytest

SCRIPT = """
import gc, signal, threading
from teamdetr.detection.inference.runtimes import load
from teamdetr.detection.inference.runtimes.openvino import openvino_core

openvino, operations = load("openvino"), load("openvino.opset13")
given = operations.parameter([1], openvino.Type.f32)
held = [openvino_core().compile_model(openvino.Model([operations.relu(given)], [given]), "CPU")]
collector = threading.Thread(target=lambda: (held.clear(), gc.collect()))
collector.start()
collector.join()
signal.signal(signal.SIGINT, lambda *_: print("handled"))
signal.raise_signal(signal.SIGINT)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="OpenVINO installs a signal stack only on Linux")
def test_ctrl_c_still_works_after_another_thread_has_freed_an_openvino_model():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "handled\n"
