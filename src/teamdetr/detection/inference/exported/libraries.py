"""The optional libraries, imported with their telemetry off."""

import os
from functools import cache
from typing import Any

from teamdetr.extras import require

# ONNX Runtime, OpenVINO and NNCF report to their makers by default, from the moment that they are imported.
_OPT_OUT = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1"}


def load(name: str) -> Any:
    os.environ.update(_OPT_OUT)
    library = require(name, "export")
    if name == "onnxruntime":
        library.disable_telemetry_events()  # for the Windows builds that ignore the variable
    return library


@cache
def openvino_core() -> Any:
    """The one Core of the process, which keeps OpenVINO's CPU plugin loaded for good.

    On Linux the plugin gives the thread that loads it a signal stack in its own memory. If the garbage
    collector unloaded it from another thread, the next signal, such as Ctrl-C, would crash the process.
    """
    core = load("openvino").Core()
    core.get_property("CPU", "FULL_DEVICE_NAME")  # loads the plugin
    return core
