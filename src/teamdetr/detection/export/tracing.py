"""From a PyTorch detector to an ONNX graph, and the check that both compute the same.

B: images, Q: queries, C: class slots.
"""

import ast
import copy
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count, islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.console import only_errors
from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.core.model_info import Preprocessing
from teamdetr.detection.inference.exported import ExportedPredictor
from teamdetr.detection.inference.runtimes.base import GraphError, load
from teamdetr.detection.models.base import DetectionModel
from teamdetr.errors import TeamDetrError
from teamdetr.version import __version__

INPUT = "pixels"
_EXAMPLE_SIZE = (200, 296)  # where the size is free: large enough that no map has a side of 1
TOLERANCE = 2e-3  # of a score or a mask's probability, and of a box as a share of the image
_FREE_SHAPES = ((1, 231, 170), (3, 128, 193))  # images, height, width: all unlike the traced example's
_ATTEMPTS = 4

Tracer = Callable[["LastLayer", Tensor, dict[int, str]], Any]


class LastLayer(nn.Module):
    """Pixels (B, 3, H, W) to logits (B, Q, C), boxes (B, Q, 4) and each column (B, Q, ...), on a copy."""

    def __init__(self, model: DetectionModel, columns: Sequence[str] = ()) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).to("cpu", torch.float32).requires_grad_(False)
        self.columns = tuple(columns)
        self.outputs = ["logits", "boxes", *columns]
        self.signature: dict[str, Any] = {
            "input_names": [INPUT],
            "output_names": self.outputs,
            "opset_version": 18,
        }
        self.eval()

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        outputs = self.model(pixels)
        return outputs.logits, outputs.boxes, *(outputs.columns[name] for name in self.columns)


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
    model.producer_name = "teamdetr"
    model.producer_version = __version__
    for output, values in zip(model.graph.output, network(example[:1]), strict=True):
        shape = ["batch", *values.shape[1:]]  # a tracer may not see that the other sizes are fixed
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, shape))
    return model


def by_recording(network: LastLayer, example: Tensor, free: dict[int, str]) -> Any:
    """TorchScript's tracer. It takes seconds, but PyTorch has deprecated it."""
    file: Any = io.BytesIO()
    torch.onnx.export(
        network, (example,), file, dynamic_axes={INPUT: free}, dynamo=False, **network.signature
    )
    model = load("onnx").load_from_string(file.getvalue())
    _narrow_float64(model.graph)
    return model


def by_symbols(network: LastLayer, example: Tensor, free: dict[int, str]) -> Any:
    """``torch.export``. It reasons about sizes, which takes over ten times as long."""
    program: Any = torch.onnx.export(
        network, (example,), dynamic_shapes=(free,), dynamo=True, verbose=False, **network.signature
    )
    for node in program.model.graph:  # named as the other tracer names them: /model/backbone/...
        modules = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))[:-1]
        node.name = "/".join(["", *"".join(modules[-1:]).split("."), node.name])
    return program.model_proto


def _narrow_float64(graph: Any) -> None:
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
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.simplefilter("ignore")
        for name in ("torch.onnx", "onnxscript", "onnx_ir"):
            stack.enter_context(only_errors(logging.getLogger(name)))
        yield


def check(exported: ExportedPredictor, network: LastLayer) -> float:
    """The largest difference on generated pictures, at two batch sizes. Too large a one is an error.

    A model that picks its queries may pick another on a near tie, when rounding differs. That happens on a
    rare picture, and a faulty graph differs on all, so a batch that differs is drawn again a few times.
    """
    size, softmax = exported.info.preprocessing.size, exported.info.softmax
    worst = 0.0
    for shape in [(1, *size), (3, *size)] if size else _FREE_SHAPES:
        for pixels in islice(_pictures(*shape), _ATTEMPTS):
            with torch.inference_mode():
                wanted = _rows(softmax, network.columns, *network(pixels))
            if not wanted.isfinite().all():
                raise TeamDetrError("The model's outputs are not finite, so it was not exported. Retrain it.")
            found = exported.run(pixels.numpy())
            outputs = (torch.from_numpy(found[name]) for name in network.outputs)
            gap = difference(_rows(softmax, network.columns, *outputs), wanted)
            if gap <= TOLERANCE:
                break
        else:
            raise GraphError(
                f"The exported graph differs from PyTorch by {gap:.2g} on {shape[0]} image(s) of "
                f"{shape[1]} x {shape[2]} pixels; the limit is {TOLERANCE:g}."
            )
        worst = max(worst, gap)
    return worst


def difference(found: Tensor, wanted: Tensor) -> float:
    """How far any query (B, Q, values) of either is from its nearest in the other. Order means nothing."""
    if found.shape != wanted.shape or not found.isfinite().all():
        return torch.inf
    distances = torch.cdist(found, wanted, p=torch.inf)
    return float(max(distances.amin(dim=1).max(), distances.amin(dim=2).max()))


def _rows(softmax: bool, names: Sequence[str], logits: Tensor, boxes: Tensor, *columns: Tensor) -> Tensor:
    bounded = (
        rows.sigmoid() if COLUMNS[name].is_logits else rows for name, rows in zip(names, columns, strict=True)
    )
    others = [rows.reshape(*boxes.shape[:2], -1) for rows in bounded]
    return torch.cat([logits.softmax(-1) if softmax else logits.sigmoid(), boxes, *others], dim=-1)


def _pictures(batch: int, height: int, width: int) -> Iterator[Tensor]:
    """Patches of colour at several scales, with no flat area in which cells would tie."""
    for seed in count():
        generator = torch.Generator().manual_seed(seed)
        coarse = (torch.randn(batch, 3, side, side, generator=generator) for side in (3, 7, 19, 128))
        yield torch.stack([F.interpolate(grid, (height, width)) for grid in coarse]).sum(0) / 2
