"""RUN/checkpoint: the two latest states of a run, each in a file whose name holds its checksum."""

import io
import pickle
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from teamdetr.console import log
from teamdetr.errors import InputError
from teamdetr.files import reading, write_bytes
from teamdetr.stored import Fields, Format

_NAME = re.compile(r"([0-9]+)-([0-9a-f]{8})\.pt")  # serial number, CRC-32


def _from_version_1(state: Fields) -> Fields:
    """A detector's state named neither its parent nor its images, and at first had no count of passes."""
    return {**state, "task": {"passes": 0, "parent": None, "images": [], **state["task"]}}


FORMAT = Format("a teamdetr checkpoint", {}, [_from_version_1])


def _files(folder: Path) -> list[tuple[int, int, Path]]:
    """Serial number, checksum and path of each checkpoint, the latest first."""
    matches = ((_NAME.fullmatch(path.name), path) for path in folder.glob("*.pt"))
    files = [(int(match[1]), int(match[2], 16), path) for match, path in matches if match]
    return sorted(files, reverse=True)


def save_checkpoint(folder: Path, state: dict[str, Any], keep: int = 2) -> None:
    """Older checkpoints are removed only once the new one is safely on the disk."""
    buffer = io.BytesIO()
    torch.save(FORMAT.stamp(state), buffer)
    data, older = buffer.getvalue(), _files(folder)
    serial = older[0][0] + 1 if older else 1
    write_bytes(folder / f"{serial:06d}-{zlib.crc32(data):08x}.pt", data)
    for path in (*(path for _, _, path in older[keep - 1 :]), *folder.glob(".*.partial")):
        with suppress(PermissionError):  # Windows, while a backup reads it: the next save will remove it
            path.unlink(missing_ok=True)


def sharing(tensors: dict[str, Tensor], others: dict[str, Tensor]) -> dict[str, Tensor]:
    """``tensors``, but each that equals its namesake in ``others`` is that one, and so is stored once."""
    return {name: others[name] if torch.equal(own, others[name]) else own for name, own in tensors.items()}


def load_checkpoint(folder: Path) -> dict[str, Any] | None:
    """The latest state that is intact, or None if the run has saved none yet."""
    damaged = []
    for _, checksum, path in _files(folder):
        with reading(path):
            data = path.read_bytes()
        if zlib.crc32(data) != checksum:
            damaged.append(path)
            continue
        state = _parse(data, path)
        for bad in damaged:
            log.warning(f"{bad} is damaged. Continuing from the checkpoint before it.")
            bad.replace(bad.with_suffix(".damaged"))  # or it would count as one of the two that are kept
        return state
    if damaged:
        raise InputError(
            f"{damaged[0]}: the checkpoint is damaged, and there is no intact one before it. Restore it from "
            "a copy, or start a new run. The saved model is not affected."
        )
    return None


def _parse(data: bytes, path: Path) -> dict[str, Any]:
    try:
        state = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise InputError(
            f"{path}: is not a teamdetr checkpoint; those hold only tensors and values."
        ) from error
    return FORMAT.read(state, path)
