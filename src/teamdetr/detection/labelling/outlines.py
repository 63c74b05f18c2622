"""Masks from boxes and clicks, by Segment Anything 2 (Ravi et al., 2024)."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from scipy import ndimage
from torch import Tensor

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

SAM = "facebook/sam2.1-hiera-tiny"

_Window = tuple[int, int, int, int]
Click = tuple[float, float, bool]  # x and y in pixels, and whether it is inside the object

_SIDE = 672  # pixels: three of the encoder's attention windows, so that no work is spent on padding
SIDE_FOR_CLICKS = 1024  # a click says less than a box, so it gains more from detail
_LEAST_OBJECT = 24  # pixels a side in the input; in a large image, a smaller object is looked at more closely
_ZOOM = 3
_EDGE_LOGIT = -1.0  # people outline objects a little more generously than SAM does
_LEAST_PART = 0.1  # of the largest part's area
_ANSWERS_KEPT = 32


@dataclass(frozen=True, kw_only=True, eq=False)
class Embedding:
    """What the encoder made of a ``window`` of an image."""

    window: _Window
    size: tuple[int, int]  # of the whole image
    features: list[Tensor]
    answers: dict[Any, Tensor] = field(default_factory=dict)  # the latest logits, by their prompts


class Outliner:
    """SAM 2, on images stretched to ``side`` pixels. It was trained at 1024."""

    def __init__(self, device: str = "auto", side: int = _SIDE) -> None:
        self._device = choose_device(device)
        self._model = from_pretrained("Sam2Model", SAM).to(self._device).eval()
        self._preprocessing = Preprocessing(mode="stretch", size=(side, side))
        self._model.backbone_feature_sizes = [(side // stride, side // stride) for stride in (4, 8, 16)]
        self._model.prompt_encoder.image_embedding_size = side // 16, side // 16
        self._model.prompt_encoder.mask_input_size = side // 4, side // 4

    def embed(self, image: Image.Image, window: _Window | None = None) -> Embedding:
        """The slow part. It serves any number of prompts."""
        window = window or (0, 0, *image.size)
        pixels, _ = to_pixels([self._preprocessing.resize(image.crop(window))], self._preprocessing)
        with torch.inference_mode(), fast_cpu():
            features = self._model.get_image_embeddings(pixels.to(self._device))
        return Embedding(window=window, size=image.size, features=features)

    def outline(self, image: Image.Image, boxes_xyxy: ArrayLike) -> Masks:
        """A mask inside each box."""
        boxes = np.asarray(boxes_xyxy, np.float64).reshape(-1, 4).tolist()
        views = [_best_window(np.array(box), image.size) for box in boxes]
        masks: list[Mask | None] = [None] * len(boxes)
        for window in dict.fromkeys(views):
            embedding = self.embed(image, window)
            for row in (row for row, view in enumerate(views) if view == window):
                masks[row] = self.segment(embedding, box=boxes[row])
        return Masks(tuple(masks), *image.size)

    def segment(
        self,
        embedding: Embedding,
        clicks: Sequence[Click] = (),
        box: Sequence[float] | None = None,
        choice: int = 0,
    ) -> Mask | None:
        """The object that the clicks, in their order, and the box point at; None if there is none.

        With only a box, the mask lies inside it, and is the box itself where SAM sees nothing. A first
        click has three answers, of which ``choice`` 0 is the likeliest.
        """
        with torch.inference_mode(), fast_cpu():
            answers = self._logits(embedding, tuple(clicks), box and tuple(box), choice)
        logits = answers[choice % len(answers)].cpu().numpy()
        if box and not clicks:
            x1, y1, x2, y2 = box
            filled = Mask.from_polygons([[x1, y1, x2, y1, x2, y2, x1, y2]])
            return _to_mask(logits, embedding, box) or Mask.from_rle(filled.rle(*embedding.size))
        return _to_mask(_without_specks(logits, _shares(embedding, clicks), clicks), embedding)

    def _logits(self, embedding: Embedding, clicks: tuple[Click, ...], box: Any, choice: int) -> Tensor:
        """(answers, S, S), over the window. Each click refines the answer before it, as SAM was trained."""
        key = clicks, box, choice if len(clicks) > 1 else 0
        if (known := embedding.answers.get(key)) is not None:
            return known
        side = self._model.prompt_encoder.input_image_size
        prompts = {}
        if box:
            prompts["input_boxes"] = side * _shares(embedding, [box[:2], box[2:]]).reshape(1, 1, 4)
        if clicks:
            prompts["input_points"] = side * _shares(embedding, clicks)[None, None]
        inputs = {name: torch.tensor(values, dtype=torch.float32) for name, values in prompts.items()}
        if clicks:
            inputs["input_labels"] = torch.tensor([[[int(is_inside) for _, _, is_inside in clicks]]])
        if len(clicks) + bool(box) > 1:
            earlier = self._logits(embedding, clicks[:-1], box, choice)
            inputs["input_masks"] = earlier[choice % len(earlier)][None, None]
        output = self._model(
            image_embeddings=embedding.features,
            multimask_output=len(clicks) == 1 and not box,  # one click may mean a part, or the whole
            **{name: tensor.to(self._device) for name, tensor in inputs.items()},
        )
        logits = _likeliest_first(output.pred_masks[0, 0], output.iou_scores[0, 0])
        if len(embedding.answers) >= _ANSWERS_KEPT:
            embedding.answers.clear()
        embedding.answers[key] = logits
        return logits


def _likeliest_first(logits: Tensor, predicted_iou: Tensor) -> Tensor:
    """SAM's own confidence favours parts, such as a sleeve. Labels are of whole objects, with firm edges."""
    areas = (logits > _EDGE_LOGIT).sum(dim=(1, 2)).clamp(min=1)
    stability = (logits > -_EDGE_LOGIT).sum(dim=(1, 2)) / areas
    return logits[(predicted_iou + stability + 0.25 * areas.log()).argsort(descending=True)]


def _shares(embedding: Embedding, points: Sequence[Sequence[float]]) -> NDArray[np.float64]:
    """(N, 2) of the window's width and height."""
    low, high = np.reshape(embedding.window, (2, 2))
    return (np.array([point[:2] for point in points]) - low) / (high - low)


def _without_specks(
    logits: NDArray[np.float32], shares: NDArray[np.float64], clicks: Sequence[Click]
) -> NDArray[np.float32]:
    """A stray speck would stretch the box. Parts that are large, or were clicked on, stay."""
    parts, _ = ndimage.label(logits > _EDGE_LOGIT, np.ones((3, 3)))
    areas = np.bincount(parts.ravel())
    is_kept = areas >= _LEAST_PART * areas[1:].max(initial=0)
    columns, rows = (shares[[bool(click[2]) for click in clicks]] * len(logits)).clip(0, len(logits) - 1).T
    is_kept[parts[rows.astype(int), columns.astype(int)]] = True
    is_kept[0] = True
    return np.where(is_kept[parts], logits, np.float32(-32))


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
    logits: NDArray[np.float32], embedding: Embedding, box: Sequence[float] | None = None
) -> Mask | None:
    """At the image's resolution, and cut at the box."""
    rows, columns = (logits > _EDGE_LOGIT).nonzero()
    if not len(rows):
        return None
    low, high = np.reshape(embedding.window, (2, 2))
    cells = np.array([[columns.min() - 1, rows.min() - 1], [columns.max() + 2, rows.max() + 2]])
    around = (low + cells * (high - low) / len(logits)).ravel()  # so that only this part is drawn
    # Levels hold only logits near the edge, so steep ones are first interpolated as they are.
    finer = np.asarray(Image.fromarray(logits).resize((4 * len(logits),) * 2, Image.Resampling.BILINEAR))
    levels = (0.5 + (finer - _EDGE_LOGIT) / 32).clip(0, 1)  # linear, since the edge is interpolated
    drawn = Mask.from_array(levels, embedding.window).clipped(around).clipped(box or embedding.window)
    mask = Mask.from_rle(drawn.rle(*embedding.size))
    return mask if mask.bounds[2] > mask.bounds[0] else None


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
