"""How a model is trained. Every task's settings hold one of these under the key ``train``."""

import math
from dataclasses import dataclass, field
from typing import Literal

from teamdetr.errors import InputError
from teamdetr.runtime import check_device_name


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """Shares are shares of the whole run, from 0 to 1, so that they suit short and long runs alike."""

    # The length of the run is one of these. If the user gives neither, the task chooses.
    epochs: int | float | None = field(default=None, metadata={"excludes": "minutes"})
    minutes: float | None = field(default=None, metadata={"excludes": "epochs"})  # of the whole command

    batch_size: int = 16  # samples in one optimiser step, over all processes and passes
    accumulation: int = 1  # passes that each process splits its part of a batch into, to save memory

    optimizer: Literal["adamw", "muon"] = "adamw"  # muon: Muon for weight matrices, AdamW for the rest
    lr: float = 5e-4  # peak learning rate
    weight_decay: float = 1e-4
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    clip: float | None = 1.0  # largest norm of the whole gradient

    warmup: float = 0.05  # share over which the rate rises from 0
    decay: Literal["cosine", "linear", "step"] = "cosine"
    decay_start: float = 0.5  # share after which the rate falls; "step" drops it there at once
    decay_to: float = 0.02  # the last rate, as a multiple of lr
    average: float | None = 0.05  # share that the EMA of the weights looks back over

    validations: int | Literal["epoch"] = 8  # evenly spaced, at most one an epoch; the last ends the run
    validation_share: float = 0.08  # of ``minutes``; validations that would take more are put off
    patience: int | None = None  # stop after this many validations without a better score
    checkpoint_minutes: float = 1.0  # longest time between checkpoints, unless they are slow to write
    tensorboard: bool = False  # also log the figures there
    mlflow: bool = False
    wandb: bool = False  # Weights & Biases

    seed: int = 0
    device: str = "auto"
    processes: int = 1  # on this machine; torchrun sets its own number
    loader_threads: int | None = None  # per process; 0 loads between steps; null suits the device
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"  # auto: bfloat16 if CUDA has it
    compile: bool = False

    def __post_init__(self) -> None:
        if self.epochs is not None and self.minutes is not None:
            raise InputError("epochs and minutes both set the length of the run. Give one of them.")
        positive = ("epochs", "minutes", "batch_size", "accumulation", "lr", "eps", "clip", "average")
        for name in (*positive, "validations", "patience", "checkpoint_minutes", "processes"):
            if isinstance(value := getattr(self, name), int | float) and not 0 < value < math.inf:
                raise InputError(f"{name} must be a finite number above 0; got {value}.")
        for name in ("weight_decay", "seed", "loader_threads"):
            if (value := getattr(self, name)) is not None and not 0 <= value < math.inf:
                raise InputError(f"{name} must be a finite number, 0 or more; got {value}.")
        for name in ("warmup", "decay_start", "decay_to", "average", "validation_share"):
            if (value := getattr(self, name)) is not None and not 0 <= value <= 1:
                raise InputError(f"{name} is a share, from 0 to 1; got {value}.")
        if not all(0 <= beta < 1 for beta in self.betas):
            raise InputError(f"betas must each be from 0 to below 1; got {list(self.betas)}.")
        check_device_name(self.device)
