"""The layer that every decoder is made of. Designs differ in the attention that they give it."""

from torch import Tensor, nn

from teamdetr.attention import FeedForward, MultiHeadAttention
from teamdetr.detection.models.layers import AddNorm
from teamdetr.detection.models.paper.config import DetrConfig
from teamdetr.detection.models.structures import AttentionTrace


class DecoderLayer(nn.Module):
    """Self-attention among queries, cross-attention to the memory, feed-forward; each with its norm."""

    def __init__(
        self, config: DetrConfig, cross_attention: nn.Module, self_attention: nn.Module | None = None
    ) -> None:
        super().__init__()
        width, dropout = config.width, config.dropout
        self.self_attention = self_attention or SelfAttention(width, config.heads, dropout)
        self.norm1 = AddNorm(width, dropout)
        self.cross_attention = cross_attention
        self.norm2 = AddNorm(width, dropout)
        hidden = config.decoder_ffn_width or config.ffn_width
        self.feed_forward = FeedForward(width, hidden, config.activation, dropout)
        self.norm3 = AddNorm(width, dropout)

    def forward(
        self, content: Tensor, position: Tensor, mask: Tensor | None, *context: object
    ) -> tuple[Tensor, AttentionTrace | None]:
        """content is (B, Q, D), position (B or 1, Q, D); mask (Q, Q) is True where a query must not look.

        The cross-attention gets content, position and ``context``, and returns an update and perhaps a trace.
        """
        content = self.norm1(content, self.self_attention(content, position, mask))
        update, seen = self.cross_attention(content, position, *context)
        content = self.norm2(content, update)
        return self.norm3(content, self.feed_forward(content)), seen


class SelfAttention(MultiHeadAttention):
    """Positions are added to the queries and keys, not to the values."""

    def forward(self, content: Tensor, position: Tensor, mask: Tensor | None) -> Tensor:  # type: ignore[override]
        placed = content + position
        return super().forward(placed, placed, content, mask=mask)[0]
