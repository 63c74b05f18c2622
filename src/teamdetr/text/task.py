"""Training a model to write a sentence, token by token, about some source."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from teamdetr.engine import processes
from teamdetr.engine.task import BatchRequest
from teamdetr.settings import override
from teamdetr.taskkit.training import CheckedTask, TaskSettings
from teamdetr.text.batches import TokenBatches, pad
from teamdetr.text.vocabulary import END, PAD, START

Batch = tuple[Tensor, Tensor]  # sources, and sentences from START to END


@dataclass(frozen=True, kw_only=True)
class TextSettings(TaskSettings):
    vocabulary_size: int = 4000  # at most
    batch_tokens: int = 1500  # in one process and pass, padding included


Settings = TypeVar("Settings", bound=TextSettings)


def with_batch_size(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """The engine's sample is a whole batch of tokens here, and each process takes one in each pass."""
    batch_size = processes.world_size() * settings.train.accumulation
    return override(settings, {"train.batch_size": batch_size}, overrides)


def sentence_batch(sentences: Sequence[Sequence[int]]) -> Tensor:
    return pad([[START, *ids, END] for ids in sentences])


_CPU_ROWS = 256  # this many rows of logits stay in the processor's cache


def token_loss(states: Tensor, embeddings: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """``F.cross_entropy(states @ embeddings.T, targets, label_smoothing=smoothing, reduction="sum")``.

    states is (N tokens, D), embeddings is (V pieces, D) and targets is (N,). In a small model the (N, V)
    logits are the largest tensor by far, so they are made a few rows at a time and never kept.
    """
    # -Σ q log softmax(z) = logsumexp(z) - Σ q z, and the second term is linear in the embeddings.
    wanted = (1 - smoothing) * embeddings.index_select(0, targets) + smoothing * embeddings.mean(dim=0)
    with torch.autocast(states.device.type, enabled=False):
        return _SumOfLogSumExp.apply(states.to(embeddings.dtype), embeddings) - (states * wanted).sum()


class _SumOfLogSumExp(torch.autograd.Function):
    """Σ_n logsumexp(states_n @ embeddings.T). Its gradient for the logits is their softmax."""

    @staticmethod
    def forward(context: Any, states: Tensor, embeddings: Tensor) -> Tensor:
        total = states.new_zeros(())
        for_states = []
        for_embeddings = torch.zeros_like(embeddings)
        for rows in states.split(_CPU_ROWS if states.is_cpu else len(states)):
            logits = rows @ embeddings.T
            softmax = logits.softmax(dim=1)
            total += (logits.amax(dim=1) - softmax.amax(dim=1).log()).sum()  # z_i - log p_i, for any i
            for_states.append(softmax @ embeddings)
            for_embeddings.addmm_(softmax.T, rows)
        context.save_for_backward(torch.cat(for_states), for_embeddings)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        for_states, for_embeddings = context.saved_tensors
        return gradient * for_states, gradient * for_embeddings


class TextTask(CheckedTask[Batch]):
    """``model(sources, tokens)`` gives a state for each token, and ``model.embedding`` makes it logits."""

    def __init__(self, settings: TextSettings, sentences: list[list[int]], lengths: Sequence[int]) -> None:
        """``lengths`` are the tokens that each sentence counts for in a batch."""
        super().__init__(zip(sentences, lengths, strict=True))
        self.sentences = sentences
        self.smoothing = settings.label_smoothing
        self.batches = TokenBatches(lengths, settings.batch_tokens)
        self.samples_per_epoch = len(self.batches)

    @abstractmethod
    def sources(self, indices: list[int]) -> Tensor:
        """What the model is given for these sentences."""

    def batch(self, request: BatchRequest) -> Batch:
        indices = [
            index for position in request.samples for index in self.batches.sentences(request.seed, position)
        ]
        return self.sources(indices), sentence_batch([self.sentences[index] for index in indices])

    def loss(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        embeddings = self.model.get_submodule("embedding").get_parameter("weight")
        total, tokens = self.summed_loss(model, embeddings, batch)
        return {"loss": total / tokens}

    def summed_loss(self, model: nn.Module, embeddings: Tensor, batch: Batch) -> tuple[Tensor, int]:
        """The loss over all real tokens, and their number."""
        sources, sentences = batch
        states = model(sources, sentences[:, :-1]).flatten(0, 1)
        wanted = sentences[:, 1:].flatten()
        real = (wanted != PAD).nonzero()[:, 0]
        return token_loss(states.index_select(0, real), embeddings, wanted[real], self.smoothing), len(real)
