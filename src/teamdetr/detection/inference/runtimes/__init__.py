"""The formats of exported models. A new one is a file with a ``Runtime``, and a row in ``RUNTIMES``."""

import os
from pathlib import Path

from teamdetr.detection.inference.runtimes.base import Arrays as Arrays
from teamdetr.detection.inference.runtimes.base import Runtime
from teamdetr.detection.inference.runtimes.base import load as load
from teamdetr.detection.inference.runtimes.litert import LiteRt
from teamdetr.detection.inference.runtimes.onnx import OnnxRuntime
from teamdetr.detection.inference.runtimes.openvino import OpenVino
from teamdetr.detection.inference.runtimes.web import Web
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.stored import find_model_folder

# Of the rows that share a suffix, the first runs such files.
RUNTIMES: dict[str, type[Runtime]] = {
    "onnx": OnnxRuntime,
    "openvino": OpenVino,
    "litert": LiteRt,
    "web": Web,
}


def format_of(file: Path) -> str | None:
    """The format that a file's name stands for, if any."""
    return next((name for name, runtime in RUNTIMES.items() if file.suffix.lower() == runtime.suffix), None)


def exported_file(path: PathLike) -> Path | None:
    """The exported graph that ``path`` names or holds, if any. A folder's PyTorch model comes first."""
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises on an unknown ~user)
    if not os.path.isdir(path):  # noqa: PTH112 (Path's raises on a name that is too long)
        return path if format_of(path) else None
    if find_model_folder(path):
        return None
    inside = (runtime.file_in(path) for runtime in RUNTIMES.values())
    return next((file for file in inside if file.is_file()), None)


def open_runtime(file: Path) -> Runtime:
    if not os.path.isfile(file):  # noqa: PTH113 (Path's raises on a name that is too long)
        raise InputError(f"{file}: there is no such file.")
    format = format_of(file)
    if format is None:
        suffixes = " or ".join(dict.fromkeys(runtime.suffix for runtime in RUNTIMES.values()))
        raise InputError(f"{file}: is not an exported model, whose name ends in {suffixes}.")
    return RUNTIMES[format](file)
