"""DAB-DETR's decoder (Liu et al., 2022), and DN-DETR's (Li et al., 2022), which adds label embeddings."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.detection.models.layers import MLP, encode_place, xavier
from teamdetr.detection.models.paper.config import DetrConfig
from teamdetr.detection.models.paper.decoders.conditional import conditional_layers
from teamdetr.detection.models.paper.decoders.refining import RefiningDecoder
from teamdetr.detection.models.paper.denoising import NoisyCopies
from teamdetr.detection.models.paper.encoders import Memory
from teamdetr.detection.models.structures import AttentionTrace
from teamdetr.detection.teams import Teams


class DabDecoder(RefiningDecoder):
    """Conditional DETR's layers, with positions rebuilt from the reference box in each."""

    def __init__(self, config: DetrConfig, teams: Teams) -> None:
        super().__init__(config, teams, conditional_layers(config))
        width = config.width
        self.spatial_scale = MLP(width, width, width)
        self.size_head = MLP(width, width, 2)
        xavier(self.spatial_scale)
        xavier(self.size_head)

    def first_content(self) -> Tensor:
        return self.anchors.new_zeros(1, self.config.width)

    def step(
        self, index: int, content: Tensor, reference: Tensor, mask: Tensor | None, memory: Memory, trace: bool
    ) -> tuple[Tensor, AttentionTrace | None]:
        width = self.config.width
        place = encode_place(reference, width)  # (B, Q, 2D): y, x, w, h
        spatial = place[..., :width] * self.spatial_scale(content) if index else place[..., :width]
        # A larger box flattens the positional attention along its axis: y by h' / h, x by w' / w.
        ratios = self.size_head(content).sigmoid() / reference[..., 2:]
        spatial = (spatial.unflatten(-1, (2, -1)) * ratios.flip(-1)[..., None]).flatten(-2)
        return self.layers[index](content, self.position_head(place), mask, spatial, memory, trace)


class DnDecoder(DabDecoder):
    """Content starts as a label's embedding, and a last channel that is 1 on denoising queries."""

    def __init__(self, config: DetrConfig, teams: Teams) -> None:
        super().__init__(config, teams)
        self.labels = nn.Parameter(torch.randn(config.num_classes + 1, config.width - 1))

    def first_content(self) -> Tensor:
        return F.pad(self.labels[-1:], (0, 1))  # the last row stands for "unknown"

    def copy_content(self, copies: NoisyCopies) -> Tensor:
        return copies.content(F.pad(self.labels, (0, 1), value=1))
