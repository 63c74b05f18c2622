"""One optimiser step: passes forward and back, then the update; and how many passes a device's memory needs.

On CUDA no part of a step waits for the device.
"""

import inspect
import math
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from teamdetr.engine import processes
from teamdetr.engine.config import TrainConfig
from teamdetr.engine.optimizer import Optimizer
from teamdetr.engine.task import BatchRequest, Task
from teamdetr.runtime.devices import (
    Uploader,
    autocast,
    autocast_type,
    is_out_of_memory,
    memory_limit,
    release_device_memory,
    seed_device,
)

_TRIAL_SHARE = 0.85  # of the memory; later batches have more objects, or in the paper's recipe more pixels


def derived_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class Stepper:
    def __init__(self, task: Task[Any], config: TrainConfig, device: torch.device) -> None:
        self._task, self._config, self._device = task, config, device
        self._optimizer, self._upload = Optimizer(task, config), Uploader(device)
        self._autocast_type = autocast_type(config.precision, device)
        # float16 gradients underflow unless the loss is scaled up, by 2 to the whole part of this.
        self._scale_exponent = torch.tensor(10.0, device=device)
        self._is_scaled = self._autocast_type is torch.float16
        self._trained: list[bool] = []
        self.passes = config.accumulation
        self.can_repeat = True  # after a step has failed: whether the weights are still as they were
        self._shared = self._callable = task.model

    def step(self, batches: Iterator[tuple[BatchRequest, Any]], lr: float) -> dict[str, Tensor]:
        """Returns this process's loss terms and ``gradient_norm``. If that is not finite, nothing changed."""
        self._wrap_model()
        terms: dict[str, Tensor] = {}
        for remaining in reversed(range(self.passes)):
            holds_back = remaining and isinstance(self._shared, DistributedDataParallel)
            with self._shared.no_sync() if holds_back else nullcontext():  # type: ignore[operator]
                for name, value in self._forward_and_back(*next(batches)).items():
                    terms[name] = terms[name] + value if name in terms else value
        self.can_repeat = False
        terms["gradient_norm"] = norm = self._optimizer.step(lr, self._loss_scale())
        self.can_repeat = True
        if self._is_scaled:  # halved after an overflow, doubled after 2,000 steps without one
            self._scale_exponent += torch.where(norm.isfinite(), 1 / 2000, -1.0)
        return terms

    def _forward_and_back(self, request: BatchRequest, batch: Any) -> dict[str, Tensor]:
        batch = self._upload(batch)
        seed_device(derived_seed(request.seed, request.samples.start), self._device)
        with autocast(self._autocast_type, self._device):
            terms = self._task.loss(self._callable, batch)
        # Passes may differ in size. DDP takes the mean over processes, hence their number.
        share = len(request.samples) * processes.world_size() / self._config.batch_size
        loss = terms["loss"].float()
        # 0 × a non-finite loss is NaN. It spreads to the gradient, where every process sees it.
        loss.backward(share * self._loss_scale() + 0 * loss.detach())
        return {
            name: value.detach() if share == 1 else value.detach() * share for name, value in terms.items()
        }

    def _loss_scale(self) -> Tensor | float:
        return self._scale_exponent.floor().exp2() if self._is_scaled else 1.0

    def _wrap_model(self) -> None:
        """DDP shares the gradients of what was trainable when it was made, so a thaw needs a new one."""
        trained = [parameter.requires_grad for parameter in self._optimizer.parameters]
        if trained == self._trained:
            return
        self._trained = trained
        self._shared = self._callable = self._task.model  # the old wrapper takes its hooks with it
        if processes.world_size() > 1:
            self._shared = self._callable = _distribute(self._task.model, self._device)
        if self._config.compile:
            self._callable = torch.compile(self._shared)  # type: ignore[assignment]

    def state_dict(self) -> dict[str, Any]:
        return {**self._optimizer.state_dict(), "scale_exponent": self._scale_exponent.item()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state)
        self._scale_exponent.fill_(state["scale_exponent"])


class _WithSpare(nn.Module):
    """A model, and a parameter that is never used. Without one, DDP warns against looking for them."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.spare = nn.Parameter(torch.zeros(1))

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return self.model(*arguments, **keywords)


def _distribute(model: nn.Module, device: torch.device) -> nn.Module:
    # A depthwise kernel's gradient has another stride in its dimension of size 1, which is harmless.
    warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
    # Buffers are shared before a validation, not at every step. PyTorch 2.13 renamed the option.
    is_renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    options: dict[str, Any] = {"forward_sync_buffers" if is_renamed else "broadcast_buffers": False}
    return DistributedDataParallel(
        # An unused parameter would make DDP wait for a GPU at the end of every backward pass.
        model if device.type == "cuda" else _WithSpare(model),
        device_ids=[device] if device.type == "cuda" else None,
        find_unused_parameters=True,  # a batch with no objects leaves some without a gradient
        **options,
    )


def passes_that_fit(task: Task[Any], config: TrainConfig, device: torch.device) -> int:
    """At least ``config.accumulation``, and the same in all processes."""
    per_process = config.batch_size / processes.world_size()
    passes = config.accumulation
    with processes.alone(), memory_limit(device, _TRIAL_SHARE):
        while not _fits(task, config, device, math.ceil(per_process / passes)) and passes < int(per_process):
            passes = min(2 * passes, int(per_process))
    return max(processes.gather(passes))


def _fits(task: Task[Any], config: TrainConfig, device: torch.device, samples: int) -> bool:
    """Tries steps at a rate of 0, which leave no trace."""
    buffers = [(buffer, buffer.clone()) for buffer in task.model.buffers()]
    try:
        _try_steps(task, replace(config, accumulation=1, compile=False), device, samples)
        return True
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return False
    finally:
        task.model.zero_grad()
        for buffer, before in buffers:
            buffer.copy_(before)
        release_device_memory(device)


def _try_steps(task: Task[Any], config: TrainConfig, device: torch.device, samples: int) -> None:
    """The last is as at the run's end, when all has thawed and the optimiser's state takes its room."""
    state = task.state_dict()
    task.model.train()
    stepper = Stepper(task, config, device)
    try:
        for progress in (0.0, 1.0, 1.0):
            task.on_progress(progress)
            request = BatchRequest(seed=config.seed, step=0, samples=range(samples), progress=progress)
            with torch.enable_grad():
                stepper.step(iter([(request, task.batch(request))]), lr=0.0)["loss"].item()
    finally:
        task.load_state_dict(state)
