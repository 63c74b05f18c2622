"""ONNX files, run and quantised by ONNX Runtime."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from teamdetr import files
from teamdetr.detection.inference.runtimes.base import Arrays, Runtime, load, naming_damage
from teamdetr.detection.inference.runtimes.int8 import Kind, Operation, Scope
from teamdetr.detection.storage.export_layout import METADATA_KEY, Description, read_metadata
from teamdetr.runtime.cores import thread_count


class OnnxRuntime(Runtime):
    suffix = ".onnx"
    libraries = ("onnx", "onnxruntime")
    has_int8 = True
    has_end_to_end = True

    def __init__(self, file: Path) -> None:
        self._file = file
        with naming_damage(file, "ONNX Runtime"):
            self._graph = file.read_bytes()
        self._session = self._open(for_single_images=True)
        text = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
        self.description = read_metadata(text, file)

    def __call__(self, pixels: NDArray[Any]) -> Arrays:
        is_batch = pixels.ndim == 4 and len(pixels) != 1
        session = self._session_for_batches if is_batch else self._session
        names = [output.name for output in session.get_outputs()]
        values = session.run(names, {session.get_inputs()[0].name: pixels})
        return dict(zip(names, values, strict=True))

    @classmethod
    def write(cls, graph: Any, description: Description, file: Path) -> None:
        load("onnx").helper.set_model_props(graph, {METADATA_KEY: description.to_text()})
        files.write_bytes(file, graph.SerializeToString())

    def operations(self) -> list[Operation]:
        graph = load("onnx").load_from_string(self._graph).graph
        stored = {tensor.name for tensor in graph.initializer}
        pooled: set[str] = set()  # the maps of one cell
        operations = []
        for node in graph.node:
            computed = set(node.input) - stored
            if node.op_type in ("GlobalAveragePool", "ReduceMean") or (computed and computed <= pooled):
                pooled.update(node.output)
            if not computed:
                stored.update(node.output)
            else:
                operations.append(Operation(node.name, _kind(node, stored, pooled)))
        return operations

    def write_int8(self, scope: Scope, calibration: Sequence[NDArray[Any]], file: Path) -> None:
        quantization = load("onnxruntime.quantization")
        feeds = ({self._session.get_inputs()[0].name: pixels} for pixels in calibration)
        logging.disable(logging.WARNING)  # it gives its advice to the program's root logger
        try:
            with np.errstate(invalid="ignore"):  # it also measures tensors outside the scope, some infinite
                quantization.quantize_static(
                    load("onnx").load_from_string(self._graph),
                    file,
                    SimpleNamespace(get_next=lambda: next(feeds, None)),
                    nodes_to_quantize=sorted(scope.operations),
                    per_channel=True,
                    reduce_range=True,  # 7-bit weights, or sums would saturate on processors without VNNI
                    activation_type=quantization.QuantType.QUInt8,
                )
        finally:
            logging.disable(logging.NOTSET)
        self.write(load("onnx").load(file), self.description, file)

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
        with naming_damage(self._file, "ONNX Runtime"):
            return onnxruntime.InferenceSession(self._graph, options, providers=["CPUExecutionProvider"])


def _kind(node: Any, stored: set[str], pooled: set[str]) -> Kind:
    if node.op_type == "Conv":
        if any(attribute.name == "group" and attribute.i > 1 for attribute in node.attribute):
            return "depthwise"
        return "gate" if node.input[0] in pooled else "convolution"
    return "linear" if node.op_type == "MatMul" and node.input[1] in stored else "other"
