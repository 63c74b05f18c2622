"""The LSTM decoder of the recurrent translators and the captioner.

B: inputs, K: hypotheses for each, T: output tokens, S: memory entries, D: width.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.attention import AdditiveAttention
from teamdetr.attention.layers import Dropout

LSTMState = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Memory:
    """What an encoder hands the decoder."""

    summary: Tensor  # (B, D): the whole input as one vector
    entries: Tensor  # (B, S, D): its tokens or cells, which only a decoder with attention reads
    padding: Tensor | None  # (B, S), True where excluded

    def select(self, rows: Tensor) -> "Memory":
        padding = None if self.padding is None else self.padding[rows]
        return Memory(self.summary[rows], self.entries[rows], padding)


class RecurrentDecoder(nn.Module):
    """Two LSTM layers with the attention between them, as in Wu et al. (2016).

    The lower layer reads the words so far and says where to look; the upper one reads what was found.
    No layer waits for a later one's previous step, so training runs each over a whole sentence at once.
    Without attention, what is found is always the summary.
    """

    def __init__(self, vocabulary_size: int, width: int, dropout: float, attention: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.start = nn.Linear(width, width)
        self.lower = nn.LSTM(width, width, batch_first=True)
        self.attention = AdditiveAttention(width, width, width // 2) if attention else None
        self.upper = nn.LSTM(2 * width, width, batch_first=True)
        self.readout = nn.Linear(2 * width, width)
        self.norm = nn.LayerNorm(width)
        self.dropout = Dropout(dropout)

    def embed(self, tokens: Tensor) -> Tensor:
        return self.dropout(self.embedding(tokens) * self.embedding.embedding_dim**0.5)

    def forward(self, tokens: Tensor, memory: Memory) -> tuple[Tensor, Tensor | None]:
        """For tokens (B, T): the states (B, T, D) that predict the next ones, and weights (B, T, S)."""
        return RecurrentDecoding(self, memory).read(tokens)


class RecurrentDecoding:
    """A ``RecurrentDecoder`` part-way through a batch."""

    def __init__(self, decoder: RecurrentDecoder, memory: Memory) -> None:
        self.decoder = decoder
        self.memory = memory
        self.keys = None if decoder.attention is None else decoder.attention.input(memory.entries)
        cell = decoder.start(memory.summary)[None]
        self.lower: LSTMState = (cell.tanh(), cell)
        self.upper: LSTMState = (torch.zeros_like(cell), torch.zeros_like(cell))

    def read(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        """Advance by tokens (B·K, T). Returns states (B·K, T, D) and weights (B, K·T, S), if any."""
        decoder = self.decoder
        memory = self.memory
        lower, self.lower = decoder.lower(decoder.embed(tokens), self.lower)
        # The hypotheses of one input are so many more queries, which saves copying its memory.
        queries = lower.reshape(len(memory.summary), -1, lower.shape[-1])
        if decoder.attention is None:
            found = memory.summary[:, None].expand_as(queries)
            weights = None
        else:
            found, weights = decoder.attention(queries, memory.entries, memory.padding, self.keys)
        found = decoder.dropout(found.reshape(lower.shape))
        upper, self.upper = decoder.upper(torch.cat([lower, found], dim=-1), self.upper)
        states = decoder.readout(torch.cat([decoder.dropout(lower + upper), found], dim=-1))
        return decoder.dropout(decoder.norm(states.tanh())), weights

    def step(self, tokens: Tensor) -> Tensor:
        states, _ = self.read(tokens.reshape(-1, 1))
        return F.linear(states.view(*tokens.shape, -1), self.decoder.embedding.weight)

    def select(self, hypotheses: Tensor, inputs: Tensor | None) -> None:
        self.lower = (self.lower[0][:, hypotheses], self.lower[1][:, hypotheses])
        self.upper = (self.upper[0][:, hypotheses], self.upper[1][:, hypotheses])
        if inputs is not None:
            self.memory = self.memory.select(inputs)
            self.keys = None if self.keys is None else self.keys[inputs]
