"""Batches of about equal token count, made of sentences of about equal length."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from teamdetr.text.vocabulary import PAD


def pad(sentences: Sequence[Sequence[int]]) -> Tensor:
    """(sentences, longest) ids, filled with PAD on the right."""
    longest = max(map(len, sentences))
    return torch.tensor([[*ids, *[PAD] * (longest - len(ids))] for ids in sentences], dtype=torch.long)


def group_by_length(lengths: Sequence[int], tokens: int) -> list[list[int]]:
    """Indices, shortest first, in groups that hold at most ``tokens`` once padded (or one sentence)."""
    groups: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not groups or (len(groups[-1]) + 1) * lengths[index] > tokens:
            groups.append([])
        groups[-1].append(index)
    return groups


class TokenBatches:
    """An endless stream of batches. Each epoch holds every sentence once, with new batch mates."""

    def __init__(self, lengths: Sequence[int], tokens: int) -> None:
        self._lengths = np.asarray(lengths)
        # Shuffling only moves sentences among those of equal length, so the cuts hold for all epochs.
        self._cuts = np.cumsum([0, *map(len, group_by_length(lengths, tokens))])
        self._epoch = lru_cache(maxsize=2)(self._shuffle)

    def __len__(self) -> int:
        """Batches in an epoch."""
        return len(self._cuts) - 1

    def sentences(self, seed: int, position: int) -> list[int]:
        """The indices of the batch at this position of the stream."""
        epoch, number = divmod(position, len(self))
        sentences, batches = self._epoch(seed, epoch)
        return sentences[self._cuts[batches[number]] : self._cuts[batches[number] + 1]].tolist()

    def _shuffle(self, seed: int, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng([seed, epoch])
        return np.lexsort((random.random(len(self._lengths)), self._lengths)), random.permutation(len(self))
