"""What a task hands the engine. The engine knows nothing else about it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from torch import Tensor, nn

Batch = TypeVar("Batch")


@dataclass(frozen=True, kw_only=True)
class BatchRequest:
    """Which samples a batch holds. A batch is a function of its request and nothing else.

    A run consumes one endless stream of samples, numbered from 0. Each optimiser step takes the next
    ``batch_size`` of them and deals them out to processes and accumulation passes, so the stream is
    the same however the work is divided.
    """

    seed: int
    step: int  # optimiser steps before this one
    samples: range  # the positions in the stream that this process takes in this pass
    progress: float  # share of the run done at this step; an estimate in a run bounded by the clock


@dataclass(frozen=True, kw_only=True)
class ParameterGroup:
    parameters: Sequence[nn.Parameter]  # may be frozen now and thawed later
    lr_scale: float = 1.0  # times the run's learning rate
    decays: bool = True  # whether weight decay applies
    muon: bool = True  # False keeps the group's matrices on AdamW when the run's optimizer is Muon


@dataclass(frozen=True, kw_only=True)
class Validation:
    score: float  # higher is better; decides which model is kept. Equal on all processes.
    metrics: dict[str, Any]  # JSON values; they become keys of this validation's line in metrics.jsonl
    summary: str  # one line for the user
    arrays: dict[str, Tensor] = field(default_factory=dict)  # kept beside metrics.jsonl (anchors, say)


class Task(ABC, Generic[Batch]):
    """A model, its data and its loss. The engine moves ``model`` to the device before anything else."""

    model: nn.Module  # its EMA is a deep copy
    samples_per_epoch: int

    # A model that scores no better has learned nothing. If given, the score, rather than the loss, tells
    # whether a run learns: a detector's loss can fall while it finds nothing, and rise while it improves.
    chance_score: float | None = None

    # The share of a CPU's threads that ``batch`` gets, where it does much of the computing. Small steps
    # use a second thread poorly, so they gain more if it prepares their batches. ``on_progress`` may end it.
    loader_share: float = 0.0

    # For runs bounded by the clock.
    validation_cost: float = 0.0  # a validation takes about as long as training on this many samples
    reserve_seconds: float = 0.0  # for work after the run, and for what the last validation does extra

    def parameter_groups(self) -> list[ParameterGroup]:
        """By default everything trains at one rate, and only matrices decay."""
        parameters = list(self.model.parameters())
        return [
            ParameterGroup(parameters=[p for p in parameters if p.ndim > 1]),
            ParameterGroup(parameters=[p for p in parameters if p.ndim <= 1], decays=False),
        ]

    @abstractmethod
    def batch(self, request: BatchRequest) -> Batch:
        """Load a batch on the CPU. May run ahead on another thread: use no global random state.

        The engine moves the tensors in it (inside tuples, lists, dicts and dataclasses) to the device.
        """

    @abstractmethod
    def loss(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Scalar terms to log; ``"loss"`` is the one minimised.

        ``model`` is ``self.model`` in training mode, perhaps wrapped for many processes: call it once.
        The engine seeds torch's global generator from the request first, for dropout and noise.
        Non-finite outputs must not raise: the engine skips such a step.
        """

    @abstractmethod
    def validate(self, model: nn.Module, progress: float) -> Validation:
        """Score ``model`` (the EMA, if there is one), in evaluation mode, without gradients.

        Every process calls this. ``progress`` is the share of the run at which the validation fell
        due: exactly 8 / 12 after the eighth of twelve epochs, and 1 for the last of the schedule.
        """

    @abstractmethod
    def save(self, model: nn.Module, folder: Path) -> None:
        """Write the model that was just validated into an empty folder. Only the first process calls this."""

    def begin(self, run: Path) -> None:
        """Called on the first process whenever the run starts or resumes: for the job's own ``files``."""

    def after_validation(self, models: Sequence[nn.Module]) -> None:
        """Called once the validated model is saved, with the trained model and its EMA, if any."""

    def finish(self, run: Path) -> None:
        """Called on the first process once the run has ended and its files are in place: for a report, say.

        ``reserve_seconds`` keeps the time for it.
        """

    def on_progress(self, progress: float) -> None:
        """Called before every step and validation. May thaw parameters of ``model``."""

    def state_dict(self) -> dict[str, Any]:
        """What resuming needs beyond the weights: tensors, numbers, strings, lists and dicts."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what ``state_dict`` returned."""
