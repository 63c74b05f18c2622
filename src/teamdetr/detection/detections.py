"""What a detector found in one image."""

from dataclasses import dataclass, replace
from typing import Any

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

    def __getitem__(self, rows: Any) -> "Detections":
        """The detections that an index, a slice or a mask selects, as in ``found[found.labels == "cat"]``."""
        rows = np.atleast_1d(np.arange(len(self))[rows])
        return replace(
            self, boxes_xyxy=self.boxes_xyxy[rows], scores=self.scores[rows], labels=self.labels[rows]
        )

    def clipped(self) -> "Detections":
        """With the boxes cut at the image's border."""
        limits = np.array([self.width, self.height] * 2, np.float32)
        return replace(self, boxes_xyxy=self.boxes_xyxy.clip(0, limits))

    def to_dict(self) -> dict[str, Any]:
        """As the JSON values that ``teamdetr predict`` prints."""
        rows = zip(self.boxes_xyxy.tolist(), self.scores.tolist(), self.labels.tolist(), strict=True)
        found = [{"box": box, "score": score, "label": label} for box, score, label in rows]
        return {"width": self.width, "height": self.height, "detections": found}
