"""From a PyTorch detector to an ONNX graph. B: images, Q: queries, C: class slots."""

import ast
import copy
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from teamdetr.detection.core.model_info import Preprocessing
from teamdetr.detection.inference.exported.libraries import load
from teamdetr.detection.models.base import DetectionModel
from teamdetr.errors import TeamDetrError

INPUT = "pixels"
OUTPUTS = ("logits", "boxes")
_SIGNATURE: dict[str, Any] = {"input_names": [INPUT], "output_names": [*OUTPUTS], "opset_version": 18}
_EXAMPLE_SIZE = (200, 296)  # where the size is free: large enough that no map has a side of 1

Tracer = Callable[["LastLayer", Tensor, dict[int, str]], Any]


class GraphError(TeamDetrError):
    """No graph could be made, or it computes something other than the model does."""


class LastLayer(nn.Module):
    """Pixels (B, 3, H, W) to logits (B, Q, C) and boxes (B, Q, 4), on a copy of the model."""

    def __init__(self, model: DetectionModel) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).to("cpu", torch.float32).requires_grad_(False)
        self.eval()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.model(pixels)
        return outputs.logits, outputs.boxes


def trace(network: LastLayer, preprocessing: Preprocessing, tracer: Tracer) -> Any:
    """An ``onnx.ModelProto`` for any batch size, and for any image size unless the model has a fixed one."""
    onnx = load("onnx")
    free = {0: "batch"} if preprocessing.size else {0: "batch", 2: "height", 3: "width"}
    example = torch.zeros(2, 3, *(preprocessing.size or _EXAMPLE_SIZE))
    try:
        with _quietly():
            model = tracer(network, example, free)
    except Exception as error:  # a tracer passes on whatever the traced code raises
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise GraphError(f"PyTorch could not turn this model into an ONNX graph ({cause}).") from error
    _drop_debugging_notes(model.graph)
    for output, values in zip(model.graph.output, network(example[:1]), strict=True):
        shape = ["batch", *values.shape[1:]]  # a tracer may not see that the other sizes are fixed
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, shape))
    return model


def by_recording(network: LastLayer, example: Tensor, free: dict[int, str]) -> Any:
    """TorchScript's tracer. It takes seconds, but PyTorch has deprecated it."""
    file: Any = io.BytesIO()
    torch.onnx.export(network, (example,), file, dynamic_axes={INPUT: free}, dynamo=False, **_SIGNATURE)
    model = load("onnx").load_from_string(file.getvalue())
    _narrow_doubles(model.graph)
    return model


def by_symbols(network: LastLayer, example: Tensor, free: dict[int, str]) -> Any:
    """``torch.export``. It reasons about sizes, which takes over ten times as long."""
    program: Any = torch.onnx.export(
        network, (example,), dynamic_shapes=(free,), dynamo=True, verbose=False, **_SIGNATURE
    )
    for node in program.model.graph:  # named as the other tracer names them: /model/backbone/...
        modules = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))[:-1]
        node.name = "/".join(["", *"".join(modules[-1:]).split("."), node.name])
    return program.model_proto


def _narrow_doubles(graph: Any) -> None:
    """The tracer takes a ratio of sizes for a double, and widens all that follows. PyTorch does not."""
    onnx = load("onnx")
    attributes = [(node.op_type, attribute) for node in graph.node for attribute in node.attribute]
    for operation, attribute in attributes:
        if (operation, attribute.name, attribute.i) == ("Cast", "to", onnx.TensorProto.DOUBLE):
            attribute.i = onnx.TensorProto.FLOAT
    for tensor in (*graph.initializer, *(attribute.t for _, attribute in attributes)):
        if tensor.data_type == onnx.TensorProto.DOUBLE:
            values = onnx.numpy_helper.to_array(tensor).astype("float32")
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))


def _drop_debugging_notes(graph: Any) -> None:
    """The exporter attaches a stack trace to each node, with the paths of the user's machine."""
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's remarks concern its own internals; the check against PyTorch is what counts."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
