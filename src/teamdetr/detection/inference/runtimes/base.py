"""What a format of exported models must say about itself, and how its libraries are imported."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import NDArray

from teamdetr.detection.inference.runtimes.int8 import Operation, Scope
from teamdetr.detection.storage.export_layout import Description
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.extras import require

Arrays = dict[str, NDArray[Any]]  # a graph's outputs, by name

# ONNX Runtime, OpenVINO and NNCF report to their makers by default, from the moment that they are imported.
_OPT_OUT = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1"}


class GraphError(TeamDetrError):
    """No graph could be made, or it computes something other than the model does."""


class Runtime(ABC):
    """The class recognises and writes a format's files. An instance is one of them, open to run on the CPU.

    A subclass is built from the file's path, and sets ``description`` from the file's metadata.
    """

    suffix: ClassVar[str]  # of the graph's file
    libraries: ClassVar[tuple[str, ...]] = ()  # that writing needs
    extra: ClassVar[str] = "export"  # that installs them
    converts_onnx: ClassVar[bool] = True  # or else ``write`` is given the PyTorch network
    has_int8: ClassVar[bool] = False  # whether ``operations`` and ``write_int8`` work
    has_end_to_end: ClassVar[bool] = False  # whether it can run the operators of an end-to-end graph
    is_site: ClassVar[bool] = False  # whether it is a folder of its own: that graph, and the ``site_files``

    description: Description

    @abstractmethod
    def __init__(self, file: Path) -> None: ...

    @abstractmethod
    def __call__(self, pixels: NDArray[Any]) -> Arrays:
        """The graph's outputs."""

    @classmethod
    @abstractmethod
    def write(cls, graph: Any, description: Description, file: Path) -> None:
        """Convert ``graph``, an ``onnx.ModelProto``, and store ``description.to_text()`` with it."""

    @classmethod
    def file_in(cls, folder: Path) -> Path:
        return folder / f"model{cls.suffix}"

    @classmethod
    def parts(cls, file: Path) -> tuple[Path, ...]:
        """All the files that ``write`` makes, with ``file`` last."""
        return (file,)

    @classmethod
    def site_files(cls, description: Description, package: Path | None) -> dict[str, bytes]:
        """The folder's other files, by relative path. ``package`` is the user's copy of what is fetched."""
        return {}

    def operations(self) -> list[Operation]:
        """Those of the graph, in the order in which they run."""
        raise NotImplementedError

    def write_int8(self, scope: Scope, calibration: Sequence[NDArray[Any]], file: Path) -> None:
        """Write a quantised copy. ``calibration`` holds inputs like those that the model will meet."""
        raise NotImplementedError


def load(name: str, extra: str = "export") -> Any:
    """Import a library with its telemetry off."""
    os.environ.update(_OPT_OUT)
    library = require(name, extra)
    if name == "onnxruntime":
        library.disable_telemetry_events()  # for the Windows builds that ignore the variable
    return library


@contextmanager
def naming_damage(file: Path, library: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the libraries' errors share no narrower base
        raise InputError(
            f"{file}: {library} cannot load it ({last_line(error)}). If it is cut short or damaged, "
            "copy or export it again."
        ) from error


def last_line(error: Exception) -> str:
    """The cause, without the lines of C++ locations that come before it."""
    return str(error).strip().rpartition("\n")[2][:200]
