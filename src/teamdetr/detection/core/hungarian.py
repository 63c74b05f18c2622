"""The Hungarian assignment, with pairs that may be ruled out."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from torch import Tensor

_WORST = 1e4  # stands for a cost that is not finite, so that it is the loss that reports a diverged model
_FORBIDDEN = 1e9  # dearer than any set of allowed pairs, so as many of those as possible are chosen


def forbid(cost: Tensor, allowed: Tensor | None) -> Tensor:
    """The cost, finite and bounded, and prohibitive where a pair is not allowed."""
    cost = cost.float().nan_to_num(_WORST).clamp(-_WORST, _WORST)
    return cost if allowed is None else cost.masked_fill(~allowed, _FORBIDDEN)


def assign(cost: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns of the Hungarian assignment, less the pairs that ``forbid`` ruled out."""
    rows, columns = linear_sum_assignment(cost)
    is_allowed = cost[rows, columns] < _FORBIDDEN
    return rows[is_allowed], columns[is_allowed]
