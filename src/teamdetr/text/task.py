"""Training a model to write a sentence, token by token, about some source."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor, nn

from teamdetr.engine import processes
from teamdetr.engine.task import BatchRequest
from teamdetr.settings import override
from teamdetr.taskkit.settings import TaskSettings
from teamdetr.taskkit.training import CheckedTask
from teamdetr.text.batches import TokenBatches, pad
from teamdetr.text.loss import token_loss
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
        total, tokens = self.summed_loss(
            model, self.model.get_submodule("embedding").get_parameter("weight"), batch
        )
        return {"loss": total / tokens}

    def summed_loss(self, model: nn.Module, embeddings: Tensor, batch: Batch) -> tuple[Tensor, int]:
        """The loss over all real tokens, and their number."""
        sources, sentences = batch
        states, wanted = model(sources, sentences[:, :-1]).flatten(0, 1), sentences[:, 1:].flatten()
        real = (wanted != PAD).nonzero()[:, 0]
        return token_loss(states.index_select(0, real), embeddings, wanted[real], self.smoothing), len(real)
