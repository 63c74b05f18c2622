"""The two programs that run exported graphs on the CPU. They are imported with their telemetry off."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from teamdetr.detection.storage.export_layout import METADATA_KEY, format_of, read_metadata, weights_of
from teamdetr.errors import InputError
from teamdetr.extras import require
from teamdetr.runtime.cores import thread_count

Arrays = dict[str, NDArray[Any]]  # a graph's outputs, by name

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


class OnnxRuntime:
    def __init__(self, file: Path) -> None:
        self._file, self._graph = file, file.read_bytes()
        self._session = self._open(for_single_images=True)
        text = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
        self.description = read_metadata(text, file)

    def __call__(self, pixels: NDArray[Any]) -> Arrays:
        is_batch = pixels.ndim == 4 and len(pixels) != 1
        session = self._session_for_batches if is_batch else self._session
        names = [output.name for output in session.get_outputs()]
        values = session.run(names, {session.get_inputs()[0].name: pixels})
        return dict(zip(names, values, strict=True))

    @cached_property
    def _session_for_batches(self) -> Any:
        return self._open(for_single_images=False)

    def _open(self, for_single_images: bool) -> Any:
        onnxruntime = load("onnxruntime")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count()
        options.log_severity_level = 4  # failures come as exceptions too
        options.add_session_config_entry("session.force_spinning_stop", "1")  # free the cores between runs
        if for_single_images:  # the hundreds of operations that work out shapes then become constants
            options.add_free_dimension_override_by_name("batch", 1)
        with _naming_damage(self._file, "ONNX Runtime"):
            return onnxruntime.InferenceSession(self._graph, options, providers=["CPUExecutionProvider"])


class OpenVino:
    def __init__(self, file: Path) -> None:
        core = openvino_core()
        if not weights_of(file).is_file():
            raise InputError(
                f"{file}: an OpenVINO model needs its weights, {weights_of(file).name}, beside it."
            )
        with _naming_damage(file, "OpenVINO"):
            self.graph = graph = core.read_model(file, weights_of(file))
            text = graph.get_rt_info(METADATA_KEY).astype(str) if graph.has_rt_info(METADATA_KEY) else None
        self.description = read_metadata(text, file)
        self._compiled: dict[bool, Any] = {}

    def __call__(self, pixels: NDArray[Any]) -> Arrays:
        # A graph whose every size is known runs faster, so single images get one where the size is fixed.
        is_static = len(pixels) == 1 and self.description.preprocessing.size is not None
        if is_static not in self._compiled:
            self._compiled[is_static] = self._compile(is_static)
        results = self._compiled[is_static].create_infer_request().infer([pixels], share_inputs=True)
        return {name: values for output, values in results.items() for name in output.get_names()}

    def _compile(self, is_static: bool) -> Any:
        graph = self.graph.clone()
        if is_static:
            shape = graph.input().get_partial_shape()
            shape[0] = 1
            graph.reshape(shape)
        options = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": thread_count(),
            "INFERENCE_PRECISION_HINT": "f32",  # some processors would default to 16 bits
            "ENABLE_CPU_PINNING": False,  # pinned, two processes would crowd onto the same cores
        }
        return openvino_core().compile_model(graph, "CPU", options)


def open_runtime(file: Path) -> OnnxRuntime | OpenVino:
    if not file.is_file():
        raise InputError(f"{file}: there is no such file.")
    return OnnxRuntime(file) if format_of(file) == "onnx" else OpenVino(file)


@contextmanager
def _naming_damage(file: Path, library: str) -> Iterator[None]:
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
