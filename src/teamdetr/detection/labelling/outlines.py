"""Masks from boxes, by Segment Anything (Kirillov et al., 2023)."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.detection.core.model_info import Preprocessing
from teamdetr.detection.core.windows import windows
from teamdetr.detection.data.cache import cache_folder
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.inference.pytorch import to_pixels
from teamdetr.detection.labelling.published import from_pretrained
from teamdetr.detection.labelling.resuming import Journal, fingerprint, with_estimate
from teamdetr.imaging.images import load_image
from teamdetr.runtime.cpu import fast_cpu
from teamdetr.runtime.devices import choose_device

SAM = "facebook/sam-vit-base"

_Window = tuple[int, int, int, int]

_SIDE = 448  # pixels: two of the encoder's attention windows, so that no work is spent on padding
_LEAST_OBJECT = 24  # pixels a side in the input; in a large image, a smaller object is looked at more closely
_ZOOM = 3
_EDGE_LOGIT = -1.0  # people outline objects a little more generously than SAM does
_BOXES_AT_ONCE = 32


class Outliner:
    """SAM, on images stretched to ``side`` pixels in place of its own 1024."""

    def __init__(self, device: str = "auto", side: int = _SIDE) -> None:
        self._device = choose_device(device)
        self._model = from_pretrained("SamModel", SAM).to(self._device).eval()
        self._preprocessing = Preprocessing(mode="stretch", size=(side, side))
        self._image: Image.Image | None = None
        self._embeddings: dict[_Window, Tensor] = {}  # of that image

        encoder, prompts = self._model.vision_encoder, self._model.prompt_encoder
        cells = side // encoder.config.patch_size
        table = encoder.pos_embed.permute(0, 3, 1, 2)
        table = F.interpolate(table, (cells, cells), mode="bilinear", antialias=True)
        encoder.pos_embed = nn.Parameter(table.permute(0, 2, 3, 1))
        encoder.patch_embed.image_size = side, side
        prompts.image_embedding_size = cells, cells
        self._model.config.prompt_encoder_config.image_embedding_size = cells

    def outline(self, image: Image.Image, boxes_xyxy: ArrayLike) -> Masks:
        """A mask inside each box. The slow encoder does not run again while the image object is the same."""
        if image is not self._image:
            self._image, self._embeddings = image, {}
        boxes = np.asarray(boxes_xyxy, np.float64).reshape(-1, 4)
        views = [_best_window(box, image.size) for box in boxes]
        masks: dict[int, Mask] = {}
        for window in dict.fromkeys(views):
            inside = [row for row, view in enumerate(views) if view == window]
            for start in range(0, len(inside), _BOXES_AT_ONCE):
                rows = inside[start : start + _BOXES_AT_ONCE]
                for row, logits in zip(rows, self._logits(image, window, boxes[rows]), strict=True):
                    masks[row] = _to_mask(logits, window, boxes[row], image.size)
        return Masks(tuple(masks[row] for row in range(len(boxes))), *image.size)

    def _logits(self, image: Image.Image, window: _Window, boxes: NDArray[np.float64]) -> NDArray[np.float32]:
        """(N, S, S), over the window."""
        low, high = np.reshape(window, (2, 2))
        shares = (boxes - np.tile(low, 2)) / np.tile(high - low, 2)
        prompts = torch.tensor(shares[None], dtype=torch.float32, device=self._device)
        with torch.inference_mode(), fast_cpu():
            if window not in self._embeddings:
                pixels, _ = to_pixels([self._preprocessing.resize(image.crop(window))], self._preprocessing)
                self._embeddings[window] = self._model.get_image_embeddings(pixels.to(self._device))
            output = self._model(
                image_embeddings=self._embeddings[window],
                input_boxes=prompts * self._model.prompt_encoder.input_image_size,
                multimask_output=False,
            )
        return output.pred_masks[0, :, 0].cpu().numpy()


def _best_window(box: NDArray[np.float64], size: tuple[int, int]) -> _Window:
    """The whole image or, for a small object in a large one, the tile in which it lies most centrally."""
    whole = (0, 0, *size)
    is_small = np.prod((box[2:] - box[:2]) / size) < (_LEAST_OBJECT / _SIDE) ** 2
    if not is_small or max(size) < 2 * _SIDE:
        return whole
    tiles = np.array([window.box for window in windows(size, max(size) // _ZOOM + 1) if window.level == 0])
    margins = ((box - tiles) * (1, 1, -1, -1)).min(axis=1)
    return tuple(tiles[margins.argmax()].tolist()) if margins.max() >= 0 else whole


def _to_mask(
    logits: NDArray[np.float32], window: _Window, box: NDArray[np.float64], size: tuple[int, int]
) -> Mask:
    """Where SAM sees nothing in the box, the mask is the box."""
    levels = (0.5 + (logits - _EDGE_LOGIT) / 32).clip(0, 1)  # linear, since the edge is interpolated
    mask = Mask.from_array(levels, window).clipped(box)
    if not mask.crop(*size)[2].any():
        mask = Mask.from_polygons([box[[0, 1, 2, 1, 2, 3, 0, 3]]])
    return Mask.from_rle(mask.rle(*size))


@contextmanager
def outlined(
    splits: Mapping[str, Sequence[Sample]], device: str = "auto"
) -> Iterator[dict[str, list[Sample]]]:
    """The samples, with a mask for each object that has none.

    The work is saved in the cache until the block ends without an error, so the same call resumes it.
    """
    samples = [sample for split in splits.values() for sample in split if _bare_rows(sample)]
    keys = {s: fingerprint(s.digest or s.path, s.objects.boxes_xyxy[_bare_rows(s)].tolist()) for s in samples}
    journal = Journal(cache_folder() / "outlines" / f"{fingerprint(SAM, _SIDE, *keys.values())}.jsonl")
    if remaining := [sample for sample in samples if keys[sample] not in journal]:
        outliner = Outliner(device)
        for sample in with_estimate(remaining, "Outlining", len(remaining), len(samples)):
            boxes = sample.objects.boxes_xyxy[_bare_rows(sample)]
            journal[keys[sample]] = outliner.outline(load_image(sample.source), boxes).rles()

    def completed(sample: Sample) -> Sample:
        new = map(Mask.from_rle, journal[keys[sample]])
        masks = Masks(tuple(mask or next(new) for mask in _masks(sample)), sample.width, sample.height)
        return replace(sample, objects=sample.objects.with_columns(masks=masks))

    yield {name: [completed(s) if s in keys else s for s in split] for name, split in splits.items()}
    journal.file.unlink(missing_ok=True)


def _masks(sample: Sample) -> Sequence[Mask | None]:
    return [None] * len(sample.objects) if sample.objects.masks is None else sample.objects.masks.items


def _bare_rows(sample: Sample) -> list[int]:
    return [row for row, mask in enumerate(_masks(sample)) if mask is None]
