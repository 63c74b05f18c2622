"""What a detector found in one image."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True, eq=False)
class Detections:
    """Boxes in pixels of the upright image, the most confident first."""

    boxes_xyxy: NDArray[np.float32]  # (N, 4)
    scores: NDArray[np.float32]  # (N,)
    labels: NDArray[np.str_]  # (N,) class names
    width: int
    height: int

    def __len__(self) -> int:
        return len(self.scores)
