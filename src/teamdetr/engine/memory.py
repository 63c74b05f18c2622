"""Finding by trial into how many passes a batch must be split to fit a device's memory."""

import math
from dataclasses import replace
from typing import Any

import torch

from teamdetr.engine import processes
from teamdetr.engine.config import TrainConfig
from teamdetr.engine.stepping import Stepper
from teamdetr.engine.task import BatchRequest, Task
from teamdetr.runtime.devices import is_out_of_memory, memory_limit, release_device_memory

_TRIAL_SHARE = 0.85  # of the memory; later batches have more objects, or in the paper's recipe more pixels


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
