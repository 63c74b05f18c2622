"""An exported model behind the interface of a PyTorch one, so that ``predict`` and ``eval`` take either."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from teamdetr.detection.core.model_info import Preprocessing
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.exported.runtimes import Floats, Runtime, last_line, open_runtime
from teamdetr.detection.inference.pytorch import to_detections
from teamdetr.detection.models.postprocess import rank
from teamdetr.detection.models.structures import Outputs
from teamdetr.detection.storage.export_layout import exported_file
from teamdetr.errors import InputError


class ExportedModule(nn.Module):
    """Called like a detector. It has no parameters, and gives the last layer only."""

    def __init__(self, runtime: Runtime, source: object) -> None:
        super().__init__()
        self.runtime, self.source = runtime, source

    def forward(self, pixels: Tensor, padding: Tensor | None = None) -> Outputs:
        if padding is not None and padding.any():
            raise InputError("An exported model takes no padding. Batch only images of one size.")
        description = self.runtime.description
        try:
            logits, boxes = self.runtime(pixels.detach().cpu().float().contiguous().numpy())
        except Exception as error:  # the runtimes' errors share no narrower base
            raise InputError(
                f"{self.source}: cannot be run on pixels of shape {list(pixels.shape)} ({last_line(error)})."
            ) from error
        if (slots := logits.shape[-1] - description.softmax) != len(description.classes):
            raise InputError(
                f"{self.source}: its metadata names {len(description.classes)} classes for {slots} slots."
            )
        return Outputs(layer_logits=torch.from_numpy(logits)[None], layer_boxes=torch.from_numpy(boxes)[None])


class ExportedPredictor:
    device = torch.device("cpu")

    def __init__(self, runtime: Runtime, source: object = "The exported model") -> None:
        self.module, self.info = ExportedModule(runtime, source), runtime.description

    @classmethod
    def open(cls, path: Path, device: str = "auto") -> "ExportedPredictor":
        if device not in ("auto", "cpu"):
            raise InputError(f"{path}: exported models run on the CPU here, not on '{device}'.")
        file = exported_file(path) or path
        return cls(open_runtime(file), file)

    def detect(self, images: Iterable[Image.Image], at_least: int = 0) -> Iterator[Detections]:
        """The best detections of each upright RGB image: as many as the model keeps, or ``at_least``."""
        keep = max(at_least, self.info.detections)
        for image in images:
            outputs = self.module(torch.from_numpy(prepare(image, self.info.preprocessing)))
            ranked = rank(outputs.logits, outputs.boxes, keep, softmax=self.info.softmax)
            yield from to_detections(ranked, [image.size], self.info)


def prepare(image: Image.Image, preprocessing: Preprocessing) -> Floats:
    """Pixels (1, 3, H, W). In NumPy, since PyTorch's threads would keep spinning on the runtime's cores."""
    pixels = np.asarray(preprocessing.resize(image)).transpose(2, 0, 1).astype(np.float32, order="C")
    pixels -= 255 * np.array(preprocessing.mean, np.float32)[:, None, None]
    pixels *= 1 / (255 * np.array(preprocessing.std, np.float32)[:, None, None])
    return pixels[None]
