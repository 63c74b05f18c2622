"""The two programs that run exported graphs, on the CPU, with as many threads as PyTorch would use."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from teamdetr.detection.export.tracing import INPUT, OUTPUTS
from teamdetr.detection.inference.exported.description import KEY, Description, from_text
from teamdetr.detection.inference.exported.libraries import load, openvino_core
from teamdetr.detection.storage.export_layout import format_of, weights_of
from teamdetr.errors import InputError

Floats = NDArray[np.float32]


class Runtime(ABC):
    description: Description

    @abstractmethod
    def __call__(self, pixels: Floats) -> tuple[Floats, Floats]:
        """Logits (B, Q, C) and boxes (B, Q, 4) for normalised pixels (B, 3, H, W)."""


class OnnxRuntime(Runtime):
    def __init__(self, file: Path) -> None:
        onnxruntime = load("onnxruntime")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 4  # failures come as exceptions too
        options.add_session_config_entry("session.force_spinning_stop", "1")  # free the cores between runs
        with _naming_damage(file, "ONNX Runtime"):
            self.session = onnxruntime.InferenceSession(
                file.read_bytes(), options, providers=["CPUExecutionProvider"]
            )
        self.description = from_text(self.session.get_modelmeta().custom_metadata_map.get(KEY), file)

    def __call__(self, pixels: Floats) -> tuple[Floats, Floats]:
        logits, boxes = self.session.run(OUTPUTS, {INPUT: pixels})
        return logits, boxes


class OpenVino(Runtime):
    def __init__(self, graph: Any, description: Description) -> None:
        self.graph, self.description = graph, description
        self._compiled: dict[bool, Any] = {}

    @classmethod
    def read(cls, file: Path) -> "OpenVino":
        core = openvino_core()
        if not weights_of(file).is_file():
            raise InputError(
                f"{file}: an OpenVINO model needs its weights, {weights_of(file).name}, beside it."
            )
        with _naming_damage(file, "OpenVINO"):
            graph = core.read_model(file, weights_of(file))
            text = graph.get_rt_info(KEY).astype(str) if graph.has_rt_info(KEY) else None
        return cls(graph, from_text(text, file))

    def __call__(self, pixels: Floats) -> tuple[Floats, Floats]:
        # A graph whose every size is known runs faster, so single images get one where the size is fixed.
        is_static = len(pixels) == 1 and self.description.preprocessing.size is not None
        if is_static not in self._compiled:
            self._compiled[is_static] = self._compile(is_static)
        results = self._compiled[is_static].create_infer_request().infer([pixels], share_inputs=True)
        logits, boxes = (results[name] for name in OUTPUTS)
        return logits, boxes

    def _compile(self, is_static: bool) -> Any:
        graph = self.graph.clone()
        if is_static:
            shape = graph.input().get_partial_shape()
            shape[0] = 1
            graph.reshape(shape)
        options = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "INFERENCE_PRECISION_HINT": "f32",  # some processors would default to 16 bits
            "ENABLE_CPU_PINNING": False,  # pinned, two processes would crowd onto the same cores
        }
        return openvino_core().compile_model(graph, "CPU", options)


def open_runtime(file: Path) -> Runtime:
    if not file.is_file():
        raise InputError(f"{file}: there is no such file.")
    return OnnxRuntime(file) if format_of(file) == "onnx" else OpenVino.read(file)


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
