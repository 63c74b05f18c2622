"""The encoder-decoder Transformer (Vaswani et al., 2017).

B: sentences, K: hypotheses for each, S: source tokens, T: target tokens, D: width, H: heads.
"""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.attention import (
    EncoderLayer,
    FeedForward,
    KeyValueCache,
    MultiHeadAttention,
    SinePositions,
    causal_mask,
)
from teamdetr.attention.layers import Dropout
from teamdetr.text.vocabulary import PAD
from teamdetr.translation.architecture import Architecture


class DecoderLayer(nn.Module):
    """Masked self-attention, attention over the source, and feed-forward."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width = architecture.width
        heads = architecture.heads
        self.pre_norm = architecture.pre_norm
        self.self_attention = MultiHeadAttention(width, heads)
        self.cross_attention = MultiHeadAttention(width, heads)
        self.feed_forward = FeedForward(width, architecture.hidden)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.dropout = Dropout(architecture.dropout)

    def forward(
        self,
        x: Tensor,
        past: KeyValueCache,
        source: KeyValueCache,
        padding: Tensor,
        mask: Tensor | None,
        need_weights: bool,
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """x is (B·K, T, D) and padding is (B, S). Returns x and the weights of the two attentions."""
        y = self._before(0, x)
        y, own = self.self_attention(y, y, y, mask=mask, cache=past, need_weights=need_weights)
        x = self._after(0, x, y)
        # The hypotheses of one sentence are so many more queries, which saves copying its keys and values.
        y = self._before(1, x).view(len(padding), -1, x.shape[-1])
        y, cross = self.cross_attention(y, None, None, padding, cache=source, need_weights=need_weights)
        x = self._after(1, x, y.view_as(x))
        return self._after(2, x, self.feed_forward(self._before(2, x))), own, cross

    def remember(self, memory: Tensor) -> KeyValueCache:
        """This layer's keys and values for the encoded source (B, S, D)."""
        return KeyValueCache(self.cross_attention.key(memory), self.cross_attention.value(memory))

    def _before(self, sublayer: int, x: Tensor) -> Tensor:
        return self.norms[sublayer](x) if self.pre_norm else x

    def _after(self, sublayer: int, x: Tensor, change: Tensor) -> Tensor:
        x = x + self.dropout(change)
        return x if self.pre_norm else self.norms[sublayer](x)


class Transformer(nn.Module):
    """One embedding table serves the source, the target and the output."""

    def __init__(self, architecture: Architecture, vocabulary_size: int) -> None:
        super().__init__()
        a = architecture
        self.embedding = nn.Embedding(vocabulary_size, a.width)
        nn.init.normal_(self.embedding.weight, std=a.width**-0.5)
        self.positions = SinePositions(a.width)
        self.dropout = Dropout(a.dropout)
        self.encoder = nn.ModuleList(
            EncoderLayer(a.width, a.heads, a.hidden, dropout=a.dropout, inner_dropout=0, pre_norm=a.pre_norm)
            for _ in range(a.layers)
        )
        self.decoder = nn.ModuleList(DecoderLayer(a) for _ in range(a.layers))
        self.encoder_norm = nn.LayerNorm(a.width) if a.pre_norm else nn.Identity()
        self.decoder_norm = nn.LayerNorm(a.width) if a.pre_norm else nn.Identity()

    def embed(self, tokens: Tensor, start: int = 0) -> Tensor:
        x = self.embedding(tokens) * self.embedding.embedding_dim**0.5
        return self.dropout(x + self.positions(x, start))

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """The states (B, T, D) that predict the token after each of target (B, T)."""
        return self.begin(source).read(target)

    def begin(self, source: Tensor) -> "TransformerDecoding":
        return TransformerDecoding(self, source)

    def attention(self, source: Tensor, target: Tensor) -> dict[str, Tensor]:
        """Weights (B, layers, H, queries, keys) of the ``encoder``, the ``decoder`` and ``cross``."""
        decoding = TransformerDecoding(self, source, need_weights=True)
        decoding.read(target)
        return {kind: torch.stack(layers, dim=1) for kind, layers in decoding.weights.items()}


class TransformerDecoding:
    """An encoded batch, and the keys and values of the target tokens read so far."""

    def __init__(self, model: Transformer, source: Tensor, need_weights: bool = False) -> None:
        self.model = model
        self.need_weights = need_weights
        self.weights: dict[str, list[Tensor]] = {}
        self.padding = source == PAD
        memory = model.embed(source)
        for layer in model.encoder:
            memory, weights = layer(memory, padding=self.padding, need_weights=need_weights)
            self._keep("encoder", weights)
        memory = model.encoder_norm(memory)
        self.sources = [cast(DecoderLayer, layer).remember(memory) for layer in model.decoder]
        self.pasts = [KeyValueCache() for _ in model.decoder]
        self.length = 0

    def read(self, tokens: Tensor) -> Tensor:
        """Advance by tokens (B·K, T) and return their states (B·K, T, D)."""
        x = self.model.embed(tokens, self.length)
        count = tokens.shape[1]
        self.length += count
        mask = causal_mask(self.length, x.device)[-count:] if count > 1 else None
        for layer, past, source in zip(self.model.decoder, self.pasts, self.sources, strict=True):
            x, own, cross = layer(x, past, source, self.padding, mask, self.need_weights)
            self._keep("decoder", own)
            self._keep("cross", cross)
        return self.model.decoder_norm(x)

    def step(self, tokens: Tensor) -> Tensor:
        return F.linear(self.read(tokens.reshape(-1, 1)).view(*tokens.shape, -1), self.model.embedding.weight)

    def select(self, hypotheses: Tensor, inputs: Tensor | None) -> None:
        for past in self.pasts:
            past.select(hypotheses)
        if inputs is not None:
            self.padding = self.padding[inputs]
            for source in self.sources:
                source.select(inputs)

    def _keep(self, kind: str, weights: Tensor | None) -> None:
        if weights is not None:
            self.weights.setdefault(kind, []).append(weights)
