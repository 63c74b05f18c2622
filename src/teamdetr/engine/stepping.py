"""One optimiser step: passes forward and back, clipping, AdamW. On CUDA none of it waits for the device."""

import inspect
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from teamdetr.engine import processes
from teamdetr.engine.config import TrainConfig
from teamdetr.engine.devices import autocast_type, seed_device, to_device
from teamdetr.engine.task import Draw, Task


def derived_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class Stepper:
    def __init__(self, task: Task[Any], config: TrainConfig, device: torch.device) -> None:
        self._task, self._config, self._device = task, config, device
        self._groups = [group for group in task.parameter_groups() if group.parameters]
        self._parameters = [parameter for group in self._groups for parameter in group.parameters]
        # Frozen parameters are in the optimiser too. It ignores them until they have a gradient.
        self._optimizer = torch.optim.AdamW(
            [{"params": list(g.parameters)} for g in self._groups], fused=True
        )
        for settings, group in zip(self._optimizer.param_groups, self._groups, strict=True):
            weight_decay = config.weight_decay if group.decays else 0.0
            settings.update(betas=config.betas, eps=config.eps, weight_decay=weight_decay)
        self._autocast_type = autocast_type(config.precision, device)
        self._scaler = torch.amp.GradScaler(
            device.type, 2.0**10, enabled=self._autocast_type is torch.float16
        )
        self._trained: list[bool] = []
        self._shared = self._callable = task.model

    def step(self, batches: Iterator[tuple[Draw, Any]], lr: float) -> dict[str, Tensor]:
        """Returns this process's loss terms and ``gradient_norm``. If that is not finite, nothing changed."""
        self._wrap_model()
        terms: dict[str, Tensor] = {}
        for remaining in reversed(range(self._config.accumulation)):
            holds_back = remaining and isinstance(self._shared, DistributedDataParallel)
            with self._shared.no_sync() if holds_back else nullcontext():  # type: ignore[operator]
                for name, value in self.forward_and_back(*next(batches)).items():
                    terms[name] = terms[name] + value if name in terms else value
        for settings, group in zip(self._optimizer.param_groups, self._groups, strict=True):
            settings["lr"] = lr * group.lr_scale
        terms["gradient_norm"] = self._update()
        self._optimizer.zero_grad()
        return terms

    def forward_and_back(self, draw: Draw, batch: Any) -> dict[str, Tensor]:
        if self._device.type != "cpu":
            batch = to_device(batch, self._device)
        seed_device(derived_seed(draw.seed, draw.samples.start), self._device)
        with torch.autocast(self._device.type, self._autocast_type) if self._autocast_type else nullcontext():
            terms = self._task.loss(self._callable, batch)
        # Passes may differ in size. DDP takes the mean over processes, hence their number.
        share = len(draw.samples) * processes.world_size() / self._config.batch_size
        loss = terms["loss"].float()
        # 0 × a non-finite loss is NaN. It spreads to the gradient, where every process sees it.
        self._scaler.scale(loss).backward(share + 0 * loss.detach())
        return {
            name: value.detach() if share == 1 else value.detach() * share for name, value in terms.items()
        }

    def _update(self) -> Tensor:
        self._scaler.unscale_(self._optimizer)
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        excess = ((norm + 1e-6) / self._config.clip).clamp(min=1) if self._config.clip else None
        if self._scaler.is_enabled() or self._device.type == "mps":
            if excess is not None:
                torch._foreach_div_(gradients, excess)
            if self._scaler.is_enabled() or norm.isfinite():  # the scaler skips by itself
                self._scaler.step(self._optimizer)
            self._scaler.update()
        else:
            # The fused kernel divides by grad_scale and obeys found_inf, as it does for a GradScaler.
            # That clips without another pass over the gradients, and skips without asking the host.
            vars(self._optimizer).update(grad_scale=excess, found_inf=(~norm.isfinite()).float())
            self._optimizer.step()
        return norm

    def _wrap_model(self) -> None:
        """DDP shares the gradients of what was trainable when it was made, so a thaw needs a new one."""
        trained = [parameter.requires_grad for parameter in self._parameters]
        if trained == self._trained:
            return
        self._trained = trained
        self._shared = self._callable = self._task.model  # the old wrapper takes its hooks with it
        if processes.world_size() > 1:
            self._shared = self._callable = _distribute(self._task.model, self._device)
        if self._config.compile:
            self._callable = torch.compile(self._shared)  # type: ignore[assignment]

    def state_dict(self) -> dict[str, Any]:
        return {"moments": self._optimizer.state_dict()["state"], "scaler": self._scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for index, moments in state["moments"].items():
            parameter = self._parameters[index]
            # The fused kernel walks memory in order, so a moment must be laid out like its parameter.
            self._optimizer.state[parameter] = {
                name: value.to(self._device) if name == "step" else torch.empty_like(parameter).copy_(value)
                for name, value in moments.items()
            }
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])


class _WithSpare(nn.Module):
    """A model, and a parameter that is never used. Without one, DDP warns against looking for them."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        super().__init__()
        self.model = model
        self.spare = nn.Parameter(torch.zeros(1, device=device))

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return self.model(*arguments, **keywords)


def _distribute(model: nn.Module, device: torch.device) -> nn.Module:
    # Buffers are shared before a validation, not at every step. PyTorch 2.13 renamed the option.
    is_renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    options: dict[str, Any] = {"forward_sync_buffers" if is_renamed else "broadcast_buffers": False}
    return DistributedDataParallel(
        _WithSpare(model, device),
        device_ids=[device] if device.type == "cuda" else None,
        find_unused_parameters=True,  # a batch with no objects leaves some without a gradient
        **options,
    )
