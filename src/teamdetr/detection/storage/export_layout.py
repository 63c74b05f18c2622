"""Where an exported model's files lie."""

import os
from pathlib import Path

from teamdetr.errors import InputError, suggest

SUFFIXES = {"onnx": ".onnx", "openvino": ".xml"}


def exported_file(path: Path) -> Path | None:
    """The .onnx or .xml file that ``path`` names or holds. A folder's PyTorch model comes first."""
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises on an unknown ~user)
    if not os.path.isdir(path):  # noqa: PTH112 (Path's raises on a name that is too long)
        return path if path.suffix.lower() in SUFFIXES.values() else None
    if (path / "config.json").is_file() or (path / "model" / "config.json").is_file():
        return None
    inside = (path / f"model{suffix}" for suffix in SUFFIXES.values())
    return next((file for file in inside if file.is_file()), None)


def format_of(file: Path) -> str | None:
    return next((name for name, suffix in SUFFIXES.items() if file.suffix.lower() == suffix), None)


def weights_of(file: Path) -> Path:
    """OpenVINO keeps the graph in an .xml file and the weights beside it."""
    return file.with_suffix(".bin")


def destination(out: Path, format: str) -> Path:
    """The file to write: ``out`` if it has the format's suffix, or else a file in the folder ``out``."""
    if format not in SUFFIXES:
        raise InputError(f"There is no format '{format}'. {suggest(format, SUFFIXES)}")
    if format_of(out) not in (None, format):
        raise InputError(f"{out}: the format {format} needs a name that ends in {SUFFIXES[format]}.")
    file = out if format_of(out) else out / f"model{SUFFIXES[format]}"
    for path in (file, weights_of(file)) if format == "openvino" else (file,):
        if os.path.lexists(path):
            raise InputError(f"{path}: exists already, and nothing is overwritten. Choose another name.")
    nearest = next(folder for folder in file.absolute().parents if os.path.lexists(folder))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{nearest}: is not a folder that can be written to. Choose another place.")
    return file


def is_exported(model: str | os.PathLike[str]) -> bool:
    """Whether this names an exported model, or a folder that holds one."""
    return exported_file(Path(model)) is not None
