"""A detector of transformers as its users run it: a picture in, boxes out."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import torch
from PIL import Image

DETR = "facebook/detr-resnet-50"


class Transformers:
    """It holds its pictures, so that a call from another process need not send one."""

    def __init__(self, model: str, images: Sequence[Image.Image], side: int = 800) -> None:
        import transformers

        self._model = transformers.AutoModelForObjectDetection.from_pretrained(model).eval()
        is_detr = self._model.config.model_type == "detr"
        kind = transformers.DetrImageProcessor if is_detr else transformers.ConditionalDetrImageProcessor
        self._processor = kind(size={"shortest_edge": side, "longest_edge": 1333})
        self._images = cycle(images)

    @torch.inference_mode()
    def predict(self) -> np.ndarray:
        """The scores of the next picture's detections, best first."""
        image = next(self._images)
        outputs = self._model(**self._processor(images=image, return_tensors="pt"))
        (found,) = self._processor.post_process_object_detection(outputs, 0, [image.size[::-1]])
        return found["scores"].sort(descending=True).values.numpy()
