"""From pictures to a model's input, and from its output to ``Detections``."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.inference.detections import Detections, from_slots
from teamdetr.detection.inference.runtimes import Arrays
from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.models.structures import Outputs, Ranked
from teamdetr.errors import InputError
from teamdetr.runtime.cpu import fast_cpu
from teamdetr.runtime.devices import is_out_of_memory, release_device_memory

_ACCELERATOR_BATCH = 16


def to_pixels(images: Sequence[Image.Image], preprocessing: Preprocessing) -> tuple[Tensor, Tensor | None]:
    """Images that are resized already, as normalised pixels (B, 3, H, W) and padding (B, H, W), if any."""
    height, width = max(image.height for image in images), max(image.width for image in images)
    # A row of an image is one axis here: arithmetic that broadcasts over an axis of three is slow.
    mean, std = (torch.tensor(values).repeat(width) for values in (preprocessing.mean, preprocessing.std))
    rows = torch.zeros(len(images), height, 3 * width)
    padding = torch.ones(len(images), height, width, dtype=torch.bool)
    for index, image in enumerate(images):
        length = 3 * image.width
        filled = rows[index, : image.height, :length].copy_(torch.from_numpy(np.array(image)).flatten(1))
        filled.div_(255).sub_(mean[:length]).div_(std[:length])
        padding[index, : image.height, : image.width] = False
    is_uniform = all(image.size == (width, height) for image in images)
    return rows.unflatten(2, (width, 3)).permute(0, 3, 1, 2), None if is_uniform else padding


def to_detections(ranked: Ranked, sizes: Sequence[tuple[int, int]], info: ModelInfo) -> list[Detections]:
    """In pixels of images of these (width, height)."""
    boxes, scores, slots = (t.cpu().numpy() for t in (ranked.boxes_xyxy, ranked.scores, ranked.labels))
    columns = {name: tensor.cpu().numpy() for name, tensor in ranked.columns.items()}
    return [
        from_slots(
            info, size, boxes[n], scores[n], slots[n], {name: rows[n] for name, rows in columns.items()}
        )
        for n, size in enumerate(sizes)
    ]


def batched(
    images: Iterable[Image.Image], preprocessing: Preprocessing, device: torch.device
) -> Iterator[tuple[Tensor, list[tuple[int, int]]]]:
    """Pixels on the device, with the images' own sizes. Nothing is padded: that changes the result."""
    resized = ((preprocessing.resize(image), image.size) for image in images)
    for _, alike in groupby(resized, key=lambda pair: pair[0].size):
        while batch := list(islice(alike, _batch_size(device))):
            pixels, _ = to_pixels([image for image, _ in batch], preprocessing)
            yield pixels.to(device), [size for _, size in batch]


def _batch_size(device: torch.device) -> int:
    """A CPU gains nothing from batches."""
    return 1 if device.type == "cpu" else _ACCELERATOR_BATCH


class ModelPredictor:
    """A model on a device. It applies no threshold."""

    def __init__(self, module: DetectionModel, info: ModelInfo, device: torch.device) -> None:
        self.module, self.info, self.device = module.to(device).eval(), info, device
        self._most_at_once = _ACCELERATOR_BATCH

    @property
    def batch_size(self) -> int:
        """How many images it should be given at once."""
        return _batch_size(self.device)

    def detect(self, images: Iterable[Image.Image], at_least: int = 0) -> Iterator[Detections]:
        keep = max(at_least, self.module.config.detections)
        for pixels, sizes in batched(images, self.info.preprocessing, self.device):
            done = 0
            while done < len(sizes):
                part = slice(done, done + self._most_at_once)
                if ranked := self._rank(pixels[part], keep):
                    done = part.stop
                    yield from to_detections(ranked, sizes[part], self.info)
                else:
                    release_device_memory(self.device)

    def _rank(self, pixels: Tensor, keep: int) -> Ranked | None:
        """None if memory ran out. Batches are half as large from then on."""
        try:
            with torch.inference_mode(), fast_cpu():
                return self.module.postprocess(self.module(pixels), keep)
        except RuntimeError as error:
            if len(pixels) == 1 or not is_out_of_memory(error):
                raise
        self._most_at_once = len(pixels) // 2
        return None


class ExportedModule(nn.Module):
    """An exported graph, called like a detector. It has no parameters, and gives the last layer only."""

    def __init__(self, run: Callable[[NDArray[np.float32]], Arrays]) -> None:
        super().__init__()
        self._run = run

    def forward(self, pixels: Tensor, padding: Tensor | None = None) -> Outputs:
        if padding is not None and padding.any():
            raise InputError("An exported model takes no padding. Batch only images of one size.")
        arrays = self._run(pixels.detach().cpu().float().contiguous().numpy())
        outputs = {name: torch.from_numpy(values) for name, values in arrays.items()}
        logits = outputs.pop("logits")
        boxes = outputs.pop("boxes")
        return Outputs(layer_logits=logits[None], layer_boxes=boxes[None], columns=outputs)
