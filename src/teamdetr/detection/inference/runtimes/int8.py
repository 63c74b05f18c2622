"""Which operations of a graph get 8-bit weights and activations: some or all of the backbone's.

The rest stays in float32: it would gain a few per cent in speed, and boxes need more than 256 steps.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

# A gate is a convolution on a map of one cell, as in squeeze-and-excitation.
# A linear operation is a product with stored weights, unlike those of attention.
Kind = Literal["convolution", "depthwise", "gate", "linear", "other"]


@dataclass(frozen=True)
class Operation:
    name: str  # tracing names each after its module
    kind: Kind


@dataclass(frozen=True)
class Scope:
    name: str
    operations: frozenset[str]  # the names of those that are quantised
    is_transformer: bool


def scopes(operations: Sequence[Operation]) -> Iterator[Scope]:
    """What to quantise, from the most and fastest to the least and safest."""
    backbone = [op for op in operations if op.name.startswith("/model/backbone/")]
    kinds = {op.kind for op in backbone}
    is_transformer = "linear" in kinds
    if is_transformer:  # its norms and residual sums hold outliers
        backbone = [op for op in backbone if op.kind == "linear"]
    else:  # the first convolution would cause half of all the error, and gains little
        convolutions = [index for index, op in enumerate(backbone) if op.kind == "convolution"]
        backbone = backbone[min(convolutions[1:], default=0) :]
        if "depthwise" in kinds:  # these and their gates lose the most in 8 bits, and run no faster in them
            backbone = [op for op in backbone if op.kind == "convolution"]
    for quarters, part in enumerate(("", "the last three quarters of ", "the last half of ")):
        chosen = backbone[quarters * len(backbone) // 4 :]
        yield Scope(f"{part}the backbone", frozenset(op.name for op in chosen), is_transformer)
