"""OWL-ViT (Minderer et al., 2022) and OWLv2: a box for each patch of an image, and an embedding of it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import batched_nms, nms

from teamdetr.detection.core.boxes import to_xyxy
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.labelling.published import fetch_tokenizer, from_pretrained
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.runtime.cpu import fast_cpu, has_fast_bfloat16
from teamdetr.runtime.devices import autocast, choose_device

OWL = "google/owlvit-base-patch32"

_MOST_DETECTIONS = 300
_SAME_OBJECT = 0.5  # the IoU from which two boxes of one class are on one object
_SAME_BOX = 0.85  # the same, for two classes: a vest may well cover half of a person


class Patches(NamedTuple):
    """P: patches, D: width. A query q, of length 1, has the logits (embeddings @ q + shifts) * scales."""

    boxes_xyxy: Tensor  # (P, 4) pixels
    embeddings: Tensor  # (P, D), each of length 1
    shifts: Tensor  # (P, 1)
    scales: Tensor  # (P, 1)
    size: tuple[int, int]  # of the image: its width and height


class Owl:
    """Its results are on the CPU, whatever its device."""

    def __init__(self, model: PathLike | None = None, device: str = "auto") -> None:
        name = str(model or OWL)
        self.name = Path(name).resolve().name if Path(name).is_dir() else name  # it is written into datasets
        self._device = choose_device(device)
        self._dtype = torch.bfloat16 if self._device.type == "cpu" and has_fast_bfloat16() else None
        self._kind = from_pretrained("AutoConfig", name).model_type
        if self._kind not in ("owlvit", "owlv2"):
            raise InputError(
                f"'{name}' is a {self._kind} model. Name an OWL-ViT or OWLv2 one, such as {OWL}."
            )
        fetch_tokenizer(name)
        self._processor = from_pretrained("AutoProcessor", name)
        self._model = from_pretrained("AutoModelForZeroShotObjectDetection", name).to(self._device).eval()
        if len(self._processor.tokenizer) < self._model.config.text_config.vocab_size / 2:
            raise InputError(
                f"'{name}': lacks its tokenizer's vocabulary. Copy or download all of its files."
            )

    @torch.no_grad()
    def queries(self, texts: Sequence[str]) -> Tensor:
        """(texts, D), each of length 1."""
        tokens = self._processor.tokenizer(list(texts), padding=True, return_tensors="pt").to(self._device)
        lengths = tokens["attention_mask"].sum(dim=1)
        if lengths.max() > self._model.config.text_config.max_position_embeddings:
            raise InputError(
                f"'{texts[lengths.argmax()]}' is too long for {self.name}. Use a few plain words."
            )
        clip = getattr(self._model, self._kind)
        pooled = clip.text_model(tokens["input_ids"], attention_mask=tokens["attention_mask"])[1]
        return F.normalize(clip.text_projection(pooled), dim=1).cpu()

    @torch.no_grad()
    def patches(self, image: Image.Image) -> Patches:
        head, side = self._model.class_head, self._model.config.vision_config.image_size
        seen = image.reduce(max(max(image.size) // (2 * side), 1))  # the processor is slow on a large one
        pixels = self._processor.image_processor(seen, return_tensors="pt")["pixel_values"]
        with fast_cpu():
            with autocast(self._dtype, self._device):
                grid = self._model.image_embedder(pixels.to(self._device))[0].float()
            features = grid.flatten(1, 2)
            shares = to_xyxy(self._model.box_predictor(features, grid)[0]).cpu()
            embeddings = F.normalize(head.dense0(features[0]), dim=1)
            shifts, scales = head.logit_shift(features[0]), F.elu(head.logit_scale(features[0])) + 1
        corners = torch.tensor(image.size * 2)
        boxes = shares * (corners.max() if self._kind == "owlv2" else corners)  # OWLv2 pads to a square
        boxes = boxes.clamp(min=0).minimum(corners)
        return Patches(boxes, embeddings.cpu(), shifts.cpu(), scales.cpu(), image.size)


def suppress_duplicates(
    boxes_xyxy: Tensor, scores: Tensor, size: tuple[int, int], classes: Sequence[str]
) -> Detections:
    """From a box (P, 4) and the classes' scores (P, C) of each patch: one class and one box for an object."""
    best, labels = scores.max(dim=1)
    rows = batched_nms(boxes_xyxy, best, labels, _SAME_OBJECT)
    rows = rows[nms(boxes_xyxy[rows], best[rows], _SAME_BOX)][:_MOST_DETECTIONS]
    return Detections(
        boxes_xyxy=boxes_xyxy[rows].numpy(),
        scores=best[rows].numpy(),
        labels=np.array(classes)[labels[rows].numpy()],
        width=size[0],
        height=size[1],
    ).clipped()
