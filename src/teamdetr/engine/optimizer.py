"""AdamW, with Muon for the matrices if asked. Both clip, and skip a bad step, without asking the host."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from teamdetr.engine.config import TrainConfig
from teamdetr.engine.task import Task

_MOMENTUM = 0.9
_SMALLEST_SIDE = 32  # thinner matrices are heads and input layers, which do better under AdamW


def orthogonalise(matrices: Tensor, iterations: int = 4) -> Tensor:
    """(N, rows, columns), with the same singular vectors and singular values pushed towards 1.

    The quintic Newton-Schulz iteration of Muon (Jordan et al., 2024), in the matrices' own type: PyTorch's
    Muon always iterates in bfloat16, which most CPUs only emulate.
    """
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-9)
    for _ in range(iterations):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if is_tall else x


class Optimizer:
    """Frozen parameters are in it too. It ignores them until they have a gradient."""

    def __init__(self, task: Task[Any], config: TrainConfig) -> None:
        self._config = config
        self._muon_type = torch.bfloat16 if config.precision == "bfloat16" else torch.float32
        groups = task.parameter_groups()
        self.parameters = [parameter for group in groups for parameter in group.parameters]
        tables = {id(module.weight) for module in task.model.modules() if isinstance(module, nn.Embedding)}

        # Matrices that share a shape, a rate and a decay are orthogonalised together.
        self._stacks: dict[tuple[torch.Size, float, float], list[Tensor]] = defaultdict(list)
        adam_groups = []
        for group in groups:
            weight_decay, others = config.weight_decay if group.decays else 0.0, []
            for p in group.parameters:
                is_matrix = p.ndim == 2 and min(p.shape) >= _SMALLEST_SIDE and id(p) not in tables
                if config.optimizer == "muon" and group.muon and is_matrix:
                    self._stacks[p.shape, group.lr_scale, weight_decay].append(p)
                else:
                    others.append(p)
            adam_groups.append({"params": others, "lr_scale": group.lr_scale, "weight_decay": weight_decay})
        self._adam = torch.optim.AdamW(adam_groups, betas=config.betas, eps=config.eps, fused=True)
        self._momenta: dict[Tensor, Tensor] = {}

    @torch.no_grad()
    def step(self, lr: float, loss_scale: Tensor | float = 1.0) -> Tensor:
        """Apply and clear the gradients. Returns their norm; if that is not finite, nothing has changed."""
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients))) / loss_scale
        divisor = ((norm + 1e-6) / (self._config.clip or torch.inf)).clamp(min=1) * loss_scale
        is_finite = norm.isfinite()
        for group in self._adam.param_groups:
            group["lr"] = lr * group["lr_scale"]
        self._step_muon(lr, divisor, is_finite)
        if norm.device.type != "mps":
            # The fused kernel divides by grad_scale and obeys found_inf, as it does for a GradScaler.
            vars(self._adam).update(grad_scale=divisor, found_inf=(~is_finite).float())
            self._adam.step()
        elif is_finite:
            torch._foreach_div_(gradients, divisor)
            self._adam.step()
        for parameter in self.parameters:
            parameter.grad = None
        return norm

    def _step_muon(self, lr: float, divisor: Tensor, is_finite: Tensor) -> None:
        if not self._stacks:
            return
        applies = is_finite.float()
        for (shape, lr_scale, weight_decay), candidates in self._stacks.items():
            matrices = [matrix for matrix in candidates if matrix.grad is not None]
            if not matrices:
                continue
            for matrix in matrices:
                if matrix not in self._momenta:
                    self._momenta[matrix] = torch.zeros_like(matrix)
            momenta = [self._momenta[matrix] for matrix in matrices]
            gradient = torch.stack([matrix.grad for matrix in matrices])  # type: ignore[misc]
            gradient.div_(divisor).nan_to_num_(0, 0, 0)
            momentum = torch.stack(momenta).lerp_(gradient, applies * (1 - _MOMENTUM))
            torch._foreach_copy_(momenta, momentum.unbind())
            nesterov = gradient.lerp_(momentum, _MOMENTUM)
            direction = orthogonalise(nesterov.to(self._muon_type)).to(nesterov.dtype)
            # At 0.2 √(longer side) the update is as large as AdamW's, so one rate serves both.
            rate = applies * (lr * lr_scale)
            if weight_decay:
                torch._foreach_mul_(matrices, 1 - rate * weight_decay)
            torch._foreach_sub_(matrices, direction.mul_(rate * (0.2 * max(shape) ** 0.5)).unbind())

    def state_dict(self) -> dict[str, Any]:
        """By each parameter's place in the task's groups."""
        numbered = list(enumerate(self.parameters))
        return {
            "adamw": {index: self._adam.state[p] for index, p in numbered if p in self._adam.state},
            "muon": {index: self._momenta[p] for index, p in numbered if p in self._momenta},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for index, moments in state["adamw"].items():
            p = self.parameters[index]
            # The fused kernel walks memory in order, so a moment must be laid out like its parameter.
            self._adam.state[p] = {
                name: value.to(p.device) if name == "step" else torch.empty_like(p).copy_(value)
                for name, value in moments.items()
            }
        for index, momentum in state["muon"].items():
            self._momenta[self.parameters[index]] = momentum.to(self.parameters[index].device)
