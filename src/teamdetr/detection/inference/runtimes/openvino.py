"""OpenVINO's files: the graph in an .xml file, and the weights beside it. NNCF quantises them."""

import io
import logging
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from teamdetr.detection.inference.runtimes.base import Arrays, GraphError, Runtime, load, naming_damage
from teamdetr.detection.inference.runtimes.int8 import Kind, Operation, Scope
from teamdetr.detection.storage.export_layout import METADATA_KEY, Description, read_metadata
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.runtime.cores import thread_count


class OpenVino(Runtime):
    suffix = ".xml"
    libraries = ("onnx", "openvino")
    has_int8 = True

    def __init__(self, file: Path) -> None:
        core = openvino_core()
        weights, _ = self.parts(file)
        if not weights.is_file():
            raise InputError(f"{file}: an OpenVINO model needs its weights, {weights.name}, beside it.")
        with naming_damage(file, "OpenVINO"):
            self._graph = graph = core.read_model(file, weights)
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

    @classmethod
    def write(cls, graph: Any, description: Description, file: Path) -> None:
        try:
            converted = openvino_core().read_model(graph.SerializeToString())
        except Exception as error:  # OpenVINO's errors share no narrower base
            raise GraphError(f"OpenVINO cannot convert the graph: {error}") from error
        _save(converted, description, file)

    @classmethod
    def parts(cls, file: Path) -> tuple[Path, ...]:
        return file.with_suffix(".bin"), file

    def operations(self) -> list[Operation]:
        computed = (op for op in self._graph.get_ordered_ops() if op.inputs())  # constants have no inputs
        return [Operation(op.get_friendly_name(), _kind(op)) for op in computed]

    def write_int8(self, scope: Scope, calibration: Sequence[NDArray[Any]], file: Path) -> None:
        logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF has it look for CUDA
        nncf = load("nncf")
        nncf.set_log_level(logging.ERROR)
        others = [op.name for op in self.operations() if op.name not in scope.operations]
        with redirect_stdout(io.StringIO()):  # NNCF draws its progress there
            quantised = nncf.quantize(
                self._graph,
                nncf.Dataset(calibration),
                subset_size=len(calibration),
                preset=nncf.QuantizationPreset.MIXED,
                model_type=nncf.ModelType.TRANSFORMER if scope.is_transformer else None,
                ignored_scope=nncf.IgnoredScope(names=others, validate=False),
                # Weights use 7 of their 8 bits, or sums would saturate on processors without VNNI.
                advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE),
            )
        _save(quantised, self.description, file)

    def _compile(self, is_static: bool) -> Any:
        graph = self._graph.clone()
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


@cache
def openvino_core() -> Any:
    """The one Core of the process, which keeps OpenVINO's CPU plugin loaded for good.

    On Linux the plugin gives the thread that loads it a signal stack in its own memory. If the garbage
    collector unloaded it from another thread, the next signal, such as Ctrl-C, would crash the process.
    """
    core = load("openvino").Core()
    core.get_property("CPU", "FULL_DEVICE_NAME")  # loads the plugin
    return core


def _save(graph: Any, description: Description, file: Path) -> None:
    graph.set_rt_info(description.to_text(), METADATA_KEY)
    try:
        load("openvino").save_model(graph, file, compress_to_fp16=False)
    except RuntimeError as error:
        raise TeamDetrError(f"{file}: cannot be written. Is the disk full?") from error


def _kind(op: Any) -> Kind:
    match op.get_type_name():
        case "GroupConvolution":
            return "depthwise"
        case "Convolution":
            return "gate" if op.get_output_partial_shape(0)[2] == 1 else "convolution"
        case "MatMul" if op.input_value(1).get_node().get_type_name() == "Constant":
            return "linear"
    return "other"
