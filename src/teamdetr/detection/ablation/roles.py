"""The paper's mechanism, measured: how narrow each query's role is, and how steadily objects keep a query."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

ROLES = {
    "scale_spread": "Spread of a query's scales (octaves)",
    "centre_spread": "Spread of its centres (share of the image)",
    "switching": "Objects that change query between validations",
}


def measure(validations: Sequence[Mapping[str, NDArray]]) -> dict[str, float]:
    """From the arrays that ``log_assignments`` keeps, of two validations or more.

    The spreads are standard deviations about each query's own mean, pooled over the queries, at the last
    validation. Switching is DN-DETR's instability, averaged over the run.
    """
    queries, boxes = validations[-1]["object_queries"], validations[-1]["object_boxes"]
    queries, boxes = queries[queries >= 0], boxes[queries >= 0]
    changes = [(a["object_queries"] != b["object_queries"]).mean() for a, b in pairwise(validations)]
    return {
        "scale_spread": _pooled_spread(np.log2(boxes[:, 2:].prod(axis=1, keepdims=True)) / 2, queries),
        "centre_spread": _pooled_spread(boxes[:, :2], queries),
        "switching": float(np.mean(changes)),
    }


def _pooled_spread(values: NDArray, groups: NDArray) -> float:
    members = [values[groups == group] for group in np.unique(groups)]
    squares = sum(np.square(own - own.mean(axis=0)).sum() for own in members)
    return float(np.sqrt(squares / max(1, len(values) - len(members))))
