"""Denoising queries (DN-DETR, Li et al., 2022; contrastive in DINO, Zhang et al., 2022).

In training, the decoder also gets corrupted copies of the true objects and must restore them, which needs
no matching. Their S slots come before the Q ordinary queries, in G groups. With M the most objects that an
image of the batch has, a group is M positive slots, then, if contrastive, M negative ones: copies moved
further, which must be called background.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from teamdetr.detection.core.boxes import logit, to_cxcywh, to_xyxy
from teamdetr.detection.models.structures import Assignment, Denoised, Targets
from teamdetr.errors import InputError


@dataclass(frozen=True, kw_only=True)
class DenoisingConfig:
    """The defaults are DINO's."""

    contrastive: bool = True
    slots: int = 200  # as many groups as fit into this many slots, but at least one
    groups: int | None = None  # a fixed number of groups instead
    label_noise: float = 0.25  # the chance that a copy's label is drawn anew
    box_noise: float = 1.0  # how far a positive copy may move, in halves of its width and height

    def __post_init__(self) -> None:
        if self.slots < 1 or (self.groups is not None and self.groups < 1):
            raise InputError(f"slots and groups must be at least 1; got {self.slots} and {self.groups}.")
        if not (0 <= self.label_noise <= 1 and self.box_noise >= 0):
            raise InputError("label_noise is a probability, and box_noise cannot be negative.")


@dataclass(frozen=True, kw_only=True)
class NoisyCopies:
    """The denoising queries of a batch. S is 0 if it has no object."""

    labels: Tensor  # (B, S); -1 on unused slots
    boxes: Tensor  # (B, S, 4)
    groups: int
    targets: Sequence[Targets]

    @property
    def slots(self) -> int:
        return self.labels.shape[1]

    def content(self, label_table: Tensor) -> Tensor:
        """(B, S, D): each slot's row of label_table (classes, D); zero on unused slots."""
        rows = torch.nn.functional.embedding(self.labels.clamp(min=0), label_table)
        return rows * (self.labels >= 0)[..., None]

    def references(self) -> Tensor:
        """(B, S, 4): the boxes, kept off 0 and 1; all 0.5 on unused slots."""
        return (logit(self.boxes) * (self.labels >= 0)[..., None]).sigmoid()

    def attention_mask(self, num_queries: int, among_queries: Tensor | None = None) -> Tensor:
        """(S + Q, S + Q), True where the row must not see the column; among_queries (Q, Q) is the teams'.

        A slot sees its own group and every ordinary query. Those see no slot, which would give answers away.
        """
        slots, device = self.slots, self.labels.device
        group = torch.arange(slots, device=device) // max(1, slots // self.groups)
        mask = torch.zeros(slots + num_queries, slots + num_queries, dtype=torch.bool, device=device)
        mask[:slots, :slots] = group[:, None] != group
        mask[slots:, :slots] = True
        if among_queries is not None:
            mask[slots:, slots:] = among_queries
        return mask

    def split(self, layer_logits: Tensor, layer_boxes: Tensor) -> tuple[Tensor, Tensor, Denoised]:
        """Part the decoder's predictions (L, B, S + Q, ·): the ordinary logits and boxes, and the slots'."""
        counts = torch.tensor([len(t.labels) for t in self.targets])
        images = torch.repeat_interleave(counts)
        objects = torch.arange(len(images))
        within_image = objects - (counts.cumsum(0) - counts)[images]
        slots = torch.arange(self.groups)[:, None] * (self.slots // self.groups) + within_image
        pairs = torch.stack([images.repeat(self.groups), slots.flatten(), objects.repeat(self.groups)])
        denoised = Denoised(
            layer_logits=layer_logits[:, :, : self.slots],
            layer_boxes=layer_boxes[:, :, : self.slots],
            matches=Assignment.of(pairs[:, None].expand(-1, len(layer_logits), -1), self.targets),
            is_used=self.labels >= 0,
            groups=self.groups,
        )
        return layer_logits[:, :, self.slots :], layer_boxes[:, :, self.slots :], denoised


@torch.no_grad()
def corrupt(targets: Sequence[Targets], config: DenoisingConfig, num_classes: int) -> NoisyCopies:
    """Draw a batch's denoising queries, from torch's global generator."""
    labels = pad_sequence([t.labels for t in targets], batch_first=True, padding_value=-1)  # (B, M)
    boxes = pad_sequence([t.boxes.float() for t in targets], batch_first=True)
    most, kinds = labels.shape[1], 2 if config.contrastive else 1
    groups = config.groups or max(1, config.slots // (kinds * max(most, 1)))
    labels, boxes = labels.repeat(1, groups * kinds), boxes.repeat(1, groups * kinds, 1)

    is_redrawn = (torch.rand_like(boxes[..., 0]) < config.label_noise) & (labels >= 0)
    labels = torch.where(is_redrawn, torch.randint_like(labels, num_classes), labels)
    draws = 2 * torch.rand_like(boxes) - 1
    if config.contrastive:
        is_negative = torch.arange(labels.shape[1], device=labels.device) // max(most, 1) % 2
        draws += draws.sign() * is_negative[:, None]
    return NoisyCopies(labels=labels, boxes=move_boxes(boxes, draws, config), groups=groups, targets=targets)


def move_boxes(boxes: Tensor, draws: Tensor, config: DenoisingConfig) -> Tensor:
    """DINO moves each corner coordinate by its draw; DN-DETR moves the centre and the size."""
    size = boxes[..., 2:]
    if config.contrastive:
        moves = draws * torch.cat([size, size], dim=-1) * (config.box_noise / 2)
        return to_cxcywh((to_xyxy(boxes) + moves).clamp(0, 1))  # crossed corners give a negative size
    return (boxes + draws * torch.cat([size / 2, size], dim=-1) * config.box_noise).clamp(0, 1)
