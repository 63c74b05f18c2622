"""The captioning network (Xu et al., 2015). B: images, S: cells, C: channels, T: tokens, D: width."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from teamdetr.attention.layers import Dropout
from teamdetr.taskkit.training import check_numbers
from teamdetr.text.recurrent import Memory, RecurrentDecoder, RecurrentDecoding


@dataclass(frozen=True, kw_only=True)
class Architecture:
    attention: bool = True  # without it, the decoder sees only the mean of the cells
    backbone: str = "facebook/dinov2-small"  # or -base or -large, or a name in timm
    image_size: int = 126  # 9 × 9 of DINOv2's cells
    width: int = 128
    dropout: float = 0.3
    feature_dropout: float = 0.3  # of whole channels of the backbone

    def __post_init__(self) -> None:
        check_numbers(self)
        if self.width < 2:
            raise ValueError(f"width must be 2 or more; got {self.width}.")


class CaptionNetwork(nn.Module):
    """Everything after the backbone: the part that is trained."""

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, channels: int, vocabulary_size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("std", torch.ones(()))
        self.dropout = Dropout(architecture.feature_dropout)
        self.project = nn.Linear(channels, architecture.width)
        self.norm = nn.LayerNorm(architecture.width)
        self.decoder = RecurrentDecoder(
            vocabulary_size, architecture.width, architecture.dropout, architecture.attention
        )

    @property
    def embedding(self) -> nn.Embedding:
        return self.decoder.embedding

    def standardise(self, grids: np.ndarray) -> None:
        """Measure the features on some of the training images, so that any backbone's suit one rate."""
        sample = torch.from_numpy(grids[:: 1 + len(grids) // 256].astype(np.float32))
        self.mean.copy_(sample.mean(dim=(0, 1)))
        self.std.copy_((sample - self.mean).square().mean().sqrt().clamp(min=1e-6))

    def encode(self, grids: Tensor) -> Memory:
        cells = grids.float() if self.decoder.attention else grids.float().mean(dim=1, keepdim=True)
        gains = self.dropout(self.mean.new_ones(len(cells), 1, len(self.mean))) / self.std
        cells = self.project((cells - self.mean).mul_(gains))
        return Memory(self.norm(cells.mean(dim=1)), self.norm(cells), None)

    def forward(self, grids: Tensor, tokens: Tensor) -> Tensor:
        """For grids (B, S, C), the states (B, T, D) that predict the token after each of tokens (B, T)."""
        return self.decoder(tokens, self.encode(grids))[0]

    def begin(self, grids: Tensor) -> RecurrentDecoding:
        return RecurrentDecoding(self.decoder, self.encode(grids))
