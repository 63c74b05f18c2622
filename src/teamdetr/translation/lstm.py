"""The recurrent translator, with and without attention. B: sentences, S and T: source and target tokens."""

import torch
from torch import Tensor, nn

from teamdetr.text.recurrent import Memory, RecurrentDecoder, RecurrentDecoding
from teamdetr.text.vocabulary import PAD
from teamdetr.translation.architecture import Architecture


class RecurrentTranslator(nn.Module):
    """An LSTM reads the source in each direction, and their final states start the decoder.

    Without attention that is all the decoder learns of the source (Sutskever et al., 2014); with it,
    the decoder looks back at every state (Bahdanau et al., 2015). Methods are those of ``Transformer``.
    """

    def __init__(self, architecture: Architecture, vocabulary_size: int) -> None:
        super().__init__()
        width = architecture.width
        attention = architecture.kind == "lstm-attention"
        self.decoder = RecurrentDecoder(vocabulary_size, width, architecture.dropout, attention)
        self.rightwards = nn.LSTM(width, width // 2, batch_first=True)
        self.leftwards = nn.LSTM(width, width // 2, batch_first=True)
        self.norm = nn.LayerNorm(width)

    @property
    def embedding(self) -> nn.Embedding:
        return self.decoder.embedding

    def encode(self, source: Tensor) -> Memory:
        padding = source == PAD
        rows = torch.arange(len(source), device=source.device)
        last = (~padding).sum(dim=1) - 1
        # Reversing each sentence within its own length keeps the padding last. Packed sequences would do
        # the same, but miss the fused CPU kernel.
        backwards = (last[:, None] - torch.arange(source.shape[1], device=source.device)) % source.shape[1]
        words = self.decoder.embed(source)
        rightwards, _ = self.rightwards(words)
        leftwards, _ = self.leftwards(words[rows[:, None], backwards])
        summary = torch.cat([rightwards[rows, last], leftwards[rows, last]], dim=-1)
        states = torch.cat([rightwards, leftwards[rows[:, None], backwards]], dim=-1)
        return Memory(self.norm(summary), self.norm(states), padding)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        return self.decoder(target, self.encode(source))[0]

    def begin(self, source: Tensor) -> RecurrentDecoding:
        return RecurrentDecoding(self.decoder, self.encode(source))

    def attention(self, source: Tensor, target: Tensor) -> dict[str, Tensor]:
        _, weights = self.decoder(target, self.encode(source))
        return {} if weights is None else {"cross": weights[:, None, None]}
