"""The decoder: each query reads points around its box, then corrects the box and its class scores."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from teamdetr.attention import FeedForward, MultiHeadAttention
from teamdetr.attention.deformable import DeformableAttention
from teamdetr.detection.models.layers import MLP
from teamdetr.detection.models.nano.config import NanoConfig
from teamdetr.detection.models.nano.proposals import move, take
from teamdetr.detection.models.nano.pyramid import Memory
from teamdetr.detection.models.structures import AttentionTrace

_STEP_SCALE = 0.5  # corrections are finer than the proposals' steps
_DUPLICATE_PENALTY = 4.0  # off the logits of a query that repeats a better one
_SHAKE = 0.2  # standard deviation of the steps that move a denoising query's box


@dataclass(frozen=True, kw_only=True)
class Queries:
    content: Tensor  # (B, Q, D)
    boxes: Tensor  # (B, Q, 4)
    logits: Tensor  # (B, Q, C)
    overlap_ahead: Tensor  # (B, Q, 1) the largest IoU with a better proposal, of any team

    def pick(self, index: Tensor) -> "Queries":
        return Queries(**{name: take(rows, index) for name, rows in vars(self).items()})

    def with_denoising(self, count: int, max_overlap: float) -> "Queries":
        """Append shaken copies of confident, distinct queries.

        One-to-one matching trains the decoder on one box per object. The copies give it several.
        Unlike DN-DETR's, they start from what the decoder will really be given, not from the labels.
        """
        confidence = self.logits.amax(dim=-1).sigmoid() * (self.overlap_ahead[..., 0] <= max_overlap)
        copies = self.pick(torch.multinomial(confidence.nan_to_num() + 1e-6, count, replacement=True))
        copies = replace(copies, boxes=move(copies.boxes, _SHAKE * torch.randn_like(copies.boxes)))
        return Queries(**{k: torch.cat([rows, getattr(copies, k)], dim=1) for k, rows in vars(self).items()})


class DecoderLayer(nn.Module):
    """Pre-norm, since a post-norm decoder collapses at the learning rates of a short run."""

    def __init__(self, config: NanoConfig, levels: int) -> None:
        super().__init__()
        width = config.width
        self.self_attention = MultiHeadAttention(width, config.heads)
        self.cross_attention = DeformableAttention(width, config.heads, levels, config.points)
        # Projecting every cell, in order to read a few, would cost more than the rest of the layer.
        self.cross_attention.add_module("value", nn.Identity())
        # Nothing is mixed in at first, or a query would be drowned in the mean of its team.
        nn.init.zeros_(self.self_attention.output.weight)
        self.feed_forward = FeedForward(width, 2 * width, "gelu")
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(4))
        self.classes = nn.Linear(width, config.num_classes)
        self.steps = nn.Linear(width, 4)
        for head in (self.classes, self.steps):  # so the decoder starts out as good as the proposals
            nn.init.zeros_(head.weight)
            nn.init.zeros_(head.bias)

    def forward(
        self,
        content: Tensor,
        position: Tensor,
        boxes: Tensor,
        memory: Memory,
        mask: Tensor | None,
        trace: bool,
    ) -> tuple[Tensor, Tensor, Tensor, AttentionTrace | None]:
        """The new content, the corrections to logits and boxes, and with ``trace`` where the layer looked."""
        values = self.norms[0](content)
        content = content + self.self_attention(values + position, values + position, values, mask=mask)[0]
        placed, reference, seen = self.norms[1](content) + position, (boxes * memory.filled)[:, :, None], None
        if trace:
            points, weights = self.cross_attention.locate(placed, reference, memory.shapes)
            seen = AttentionTrace(points=points.flatten(2, 4), weights=weights.flatten(2) / weights.shape[2])
        content = content + self.cross_attention(placed, reference, memory.cells, memory.shapes)
        content = content + self.feed_forward(self.norms[2](content + position))
        hidden = self.norms[3](content)
        return content, self.classes(hidden).float(), self.steps(hidden).float(), seen


class Decoder(nn.Module):
    def __init__(self, config: NanoConfig, levels: int) -> None:
        super().__init__()
        self.max_overlap = config.max_overlap
        self.position = MLP(6, config.width, config.width)
        self.layers = nn.ModuleList(DecoderLayer(config, levels) for _ in range(config.decoder_layers))

    def forward(
        self, queries: Queries, memory: Memory, mask: Tensor | None, trace: bool
    ) -> tuple[Tensor, Tensor, Tensor, tuple[AttentionTrace, ...]]:
        """Each layer's logits (L, B, Q, C) and boxes (L, B, Q, 4), the last content, and the traces."""
        confidence = queries.logits.amax(dim=-1, keepdim=True).sigmoid()
        standing = 2 * torch.cat([queries.overlap_ahead, confidence], dim=-1)
        first_logits = queries.logits - _DUPLICATE_PENALTY * (queries.overlap_ahead > self.max_overlap)
        content, boxes = queries.content, queries.boxes
        layer_logits, layer_boxes, traces = [], [], []
        for layer in self.layers:
            position = self.position(torch.cat([centred(boxes), standing], dim=-1))
            content, correction, steps, seen = layer(content, position, boxes, memory, mask, trace)
            layer_logits.append(first_logits + correction)
            layer_boxes.append(move(boxes, _STEP_SCALE * steps))
            traces += [seen] if seen else []
            boxes = layer_boxes[-1].detach()
        return torch.stack(layer_logits), torch.stack(layer_boxes), content, tuple(traces)


def centred(boxes: Tensor) -> Tensor:
    """Boxes as four numbers of about unit range around 0, for a network to read."""
    return torch.cat([2 * boxes[..., :2] - 1, boxes[..., 2:].log() + 2], dim=-1)
