"""ultralytics' YOLO as a peer for the benchmarks, set up so that it makes no network call.

    pip install ultralytics      # for benchmarks only: it is AGPL, and the package never imports it

Import it only through ``load_yolo``. Train with ``**OFFLINE_TRAINING``.
"""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

import matplotlib
import torch

# The check of mixed precision downloads a model, and plots fetch fonts.
OFFLINE_TRAINING = {"amp": False, "plots": False}


def load_yolo(scratch: Path, threads: int | None = None) -> Any:
    """The ``YOLO`` class, with its settings, runs and font in ``scratch``.

    Left alone, ultralytics would leave a core idle. It gets ``threads``: by default, as many as we have.
    """
    threads = threads or torch.get_num_threads()
    config = scratch.resolve() / "yolo-config"
    if "ultralytics" in sys.modules and "YOLO_CONFIG_DIR" not in os.environ:
        raise RuntimeError("ultralytics was imported before load_yolo could take it offline.")
    (config / "Ultralytics").mkdir(parents=True, exist_ok=True)
    font = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    for name in ("Arial.ttf", "Arial.Unicode.ttf"):
        shutil.copyfile(font, config / "Ultralytics" / name)
    os.environ.update(
        YOLO_OFFLINE="true",
        YOLO_AUTOINSTALL="false",
        YOLO_CONFIG_DIR=str(config),
        OMP_NUM_THREADS=str(threads),
        # Its exports import these runtimes, which have telemetry of their own.
        ORT_DISABLE_TELEMETRY="1",
        OPENVINO_TELEMETRY_OPTOUT="1",
    )
    import ultralytics.utils.torch_utils

    ultralytics.utils.torch_utils.NUM_THREADS = threads
    folders = {f"{kind}_dir": str(config / kind) for kind in ("runs", "weights", "datasets")}
    ultralytics.settings.update({"sync": False, "mlflow": False, "tensorboard": False, **folders})
    return ultralytics.YOLO
