"""A small task with all that a real one has: dropout, a batch norm, a frozen part, state, a hook.

Run as a module it is a command: ``python -m tests.engine.toy (--out | --resume) FOLDER KEY=VALUE...``.
"""

import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from teamdetr.engine import processes
from teamdetr.engine.checkpoints import load_checkpoint
from teamdetr.engine.config import TrainConfig
from teamdetr.engine.folder import read_history
from teamdetr.engine.job import Job
from teamdetr.engine.launch import run
from teamdetr.engine.loading import sample_indices
from teamdetr.engine.task import Task, Validation
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.files import write_json
from teamdetr.settings import collect, override

ROOT = Path(__file__).parents[2]
needs_posix_signals = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals between processes")


class StepClock:
    """A clock on which a step takes one second, and nothing else takes any."""

    def __init__(self, seconds=0):
        self.now = seconds

    def seconds(self):
        return self.now


@dataclass(frozen=True, kw_only=True)
class Mishap:
    """Something that goes wrong on purpose."""

    signal: str = ""  # sent to the process itself...
    step: int = -1  # ...at this step
    rank: int = 0
    target: str = "self"  # or "parent"
    nan_steps: tuple[int, ...] = ()
    refusing_rank: int = -1
    is_wider: bool = False  # the recipe of the other processes chooses another width, as on other hardware


@dataclass(frozen=True, kw_only=True)
class ToySettings:
    samples: int = 40
    width: int | None = None  # derived from the data
    noisy: bool = True  # dropout and batch statistics, which depend on how a batch is divided
    thaw: float = 0.5
    scores: tuple[float, ...] = ()  # reported instead of the real ones
    step_seconds: float = 0.0
    mishap: Mishap = field(default_factory=Mishap)
    train: TrainConfig = field(default_factory=lambda: TrainConfig(batch_size=8, lr=0.02, device="cpu"))


class Network(nn.Module):
    def __init__(self, width, noisy):
        super().__init__()
        self.stem = nn.Linear(4, width).requires_grad_(False)
        self.noise = nn.Sequential(nn.BatchNorm1d(width), nn.Dropout(0.1)) if noisy else nn.Identity()
        self.head = nn.Linear(width, 1)
        self.rare = nn.Parameter(torch.zeros(()))  # in the graph only for some batches
        self.register_buffer("offset", torch.zeros(()))

    def forward(self, x):
        y = self.head(self.noise(self.stem(x)).tanh()).squeeze(1) + self.offset
        is_rare = x[:, 0] > 1.2
        return y + self.rare * is_rare if is_rare.any() else y


class Toy(Task):
    def __init__(self, settings, clock=None):
        self.settings, self.clock = settings, clock
        self.model = Network(settings.width, settings.noisy)
        self.samples_per_epoch = settings.samples
        self.x = torch.randn(settings.samples + 7, 4, generator=torch.Generator().manual_seed(1))
        self.y = self.x @ torch.tensor([0.5, -0.3, 0.2, 0.1])
        self.validations = 0

    def batch(self, request):
        chosen = sample_indices(request, self.samples_per_epoch)
        return request.step, self.x[chosen], self.y[chosen]

    def loss(self, model, batch):
        step, x, y = batch
        mishap = self.settings.mishap
        time.sleep(self.settings.step_seconds)
        if isinstance(self.clock, StepClock):
            self.clock.now += 1
        if processes.rank() == mishap.rank:
            if step == mishap.step:
                number = getattr(signal, mishap.signal)
                signal.raise_signal(number) if mishap.target == "self" else os.kill(os.getppid(), number)
            if step in mishap.nan_steps:
                x = x * torch.nan
        error = model(x) - y
        return {"loss": error.square().mean(), "l1": error.abs().mean()}

    def on_progress(self, progress):
        self.model.stem.requires_grad_(progress >= self.settings.thaw)

    def validate(self, model, progress):
        mine = list(processes.shard(range(self.samples_per_epoch, len(self.x))))
        parts = processes.gather((model(self.x[mine]) - self.y[mine]).square())
        error = torch.cat(parts).mean().item()
        score = self.settings.scores[self.validations] if self.settings.scores else -error
        self.validations += 1
        metrics = {"error": error, "counted": sum(map(len, parts)), "progress": progress}
        return Validation(
            score=score, metrics=metrics, summary=f"{error:.3f}", arrays={"offset": model.offset}
        )

    def save(self, model, folder):
        save_file(model.state_dict(), folder / "model.safetensors")
        write_json(folder / "config.json", {"validations": self.validations})

    def after_validation(self, models):
        for model in models:
            model.offset.fill_(self.validations / 1000)

    def begin(self, run):
        write_json(run / "split.json", [])

    def finish(self, run):
        assert (run / "model/config.json").exists() and processes.is_first()

    def state_dict(self):
        return {"validations": self.validations}

    def load_state_dict(self, state):
        self.validations = state["validations"]


def build_toy(setup):
    if setup.settings.mishap.refusing_rank == processes.rank():
        raise InputError("data.txt: is empty.")
    width = 6 + setup.settings.mishap.is_wider * processes.rank()
    settings = override(setup.settings, {"width": width, "train.epochs": 4}, setup.overrides)
    return Toy(settings, setup.clock), settings


JOB = Job(
    command="toy", settings=ToySettings, build=build_toy, movable=("mishap.step",), files=("split.json",)
)


def train(out, *assignments, clock=None):
    return run(JOB, collect(ToySettings, assignments=assignments), out=out, clock=clock)


def resume(folder, *assignments, clock=None):
    overrides = collect(ToySettings, assignments=("mishap.step=-1", *assignments))
    return run(JOB, overrides, resume=folder, clock=clock)


def command(*arguments):
    words = [sys.executable, "-m", "tests.engine.toy", *map(str, arguments)]
    return subprocess.run(words, cwd=ROOT, capture_output=True, text=True, timeout=300)


def outcome(folder):
    """All that a finished run computed."""
    state = load_checkpoint(folder / "checkpoint")
    lines = [
        {k: v for k, v in line.items() if k not in ("seconds", "arrays")} for line in read_history(folder)
    ]
    return {"model": state["model"], "average": state["average"], "lines": lines}


def assert_same(folder, other, tolerance=0):
    torch.testing.assert_close(outcome(folder), outcome(other), atol=tolerance, rtol=tolerance)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


if __name__ == "__main__":
    from tests.engine import toy

    try:
        (toy.train if sys.argv[1] == "--out" else toy.resume)(*sys.argv[2:])
    except TeamDetrError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
