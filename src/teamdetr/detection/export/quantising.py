"""8-bit weights and activations for the backbone of an OpenVINO graph, calibrated by NNCF.

The rest stays in float32: it would gain a few per cent in speed, and boxes need more than 256 steps.
"""

import io
import logging
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

from teamdetr.detection.inference.exported import Floats
from teamdetr.detection.inference.runtimes import load


@dataclass(frozen=True)
class Scope:
    name: str
    operations: frozenset[str]  # the names of those that are quantised
    is_transformer: bool


def scopes(graph: Any) -> Iterator[Scope]:
    """What to quantise, from the most and fastest to the least and safest."""
    # Tracing names each operation after its module. Constants have no inputs.
    ordered = (op for op in graph.get_ordered_ops() if op.inputs())
    backbone = [op for op in ordered if op.get_friendly_name().startswith("/model/backbone/")]
    is_transformer = any(map(_is_linear, backbone))
    if is_transformer:  # its norms and residual sums hold outliers
        backbone = [op for op in backbone if _is_linear(op)]
    else:  # the first convolution would cause half of all the error, and gains little
        convolutions = [index for index, op in enumerate(backbone) if op.get_type_name() == "Convolution"]
        backbone = backbone[min(convolutions[1:], default=0) :]
        if any(op.get_type_name() == "GroupConvolution" for op in backbone):
            # Depthwise convolutions and their gates lose the most in 8 bits, and run no faster in them.
            backbone = [op for op in backbone if _is_dense_convolution(op)]
    for quarters, part in enumerate(("", "the last three quarters of ", "the last half of ")):
        chosen = backbone[quarters * len(backbone) // 4 :]
        yield Scope(f"{part}the backbone", frozenset(op.get_friendly_name() for op in chosen), is_transformer)


def quantise(graph: Any, scope: Scope, calibration: Sequence[Floats]) -> Any:
    """A new graph. ``calibration`` holds inputs like those that the model will meet."""
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF has it look for CUDA
    nncf = load("nncf")
    nncf.set_log_level(logging.ERROR)
    names = [op.get_friendly_name() for op in graph.get_ordered_ops() if op.inputs()]
    others = [name for name in names if name not in scope.operations]
    with redirect_stdout(io.StringIO()):  # NNCF draws its progress there
        return nncf.quantize(
            graph,
            nncf.Dataset(calibration),
            subset_size=len(calibration),
            preset=nncf.QuantizationPreset.MIXED,
            model_type=nncf.ModelType.TRANSFORMER if scope.is_transformer else None,
            ignored_scope=nncf.IgnoredScope(names=others, validate=False),
            # Weights use 7 of their 8 bits, or sums would saturate on processors without VNNI.
            advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE),
        )


def _is_dense_convolution(op: Any) -> bool:
    """Over a whole map, unlike those of a squeeze-and-excitation gate."""
    return op.get_type_name() == "Convolution" and op.get_output_partial_shape(0)[2] != 1


def _is_linear(op: Any) -> bool:
    """A product with stored weights, unlike those of attention."""
    return op.get_type_name() == "MatMul" and op.input_value(1).get_node().get_type_name() == "Constant"
