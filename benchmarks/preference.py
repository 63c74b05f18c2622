"""What one preference extraction does to a model that is still learning.

    python benchmarks/preference.py DIR-pooled [--seeds N] [--steps 600]

It takes the pooled images, the model and the stored features of benchmarks/teams.py. Team DAB-DETR trains for
so many steps, with an extraction after every hundred. Copies of it then train for a last hundred on the same
batches, and differ only in when and how their anchors move. So the differences owe little to the seed.
"""

import argparse
import copy
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from teams import SETTINGS

from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.evaluation.metrics import box_scores
from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.teams import PreferenceTracker
from teamdetr.detection.training.launch import JOB
from teamdetr.engine.averaging import ModelEma
from teamdetr.engine.launch import Setup
from teamdetr.engine.stepping import Stepper
from teamdetr.engine.task import BatchRequest
from teamdetr.runtime.clock import Clock
from teamdetr.settings import build, merge

STRETCH = 100  # steps between the first part's extractions, and of the last part
AVERAGE = 0.05  # the horizon of the averaged weights, as a share of the run
COLUMNS = ("Anchors move", "AP straight after", "AP at the end", "With averaged weights")


@dataclass(frozen=True)
class Plan:
    steps: tuple[int, ...] = (0,)  # of the last part, before which anchors move
    tau: int = SETTINGS["team"]["tau"]
    forgets: bool = False  # the optimiser's state


PLANS = {
    "Never again": Plan(steps=()),
    "Once, 100 steps before the end": Plan(),
    "The same, and the optimiser's state is cleared": Plan(forgets=True),
    "The same, with τ = 300": Plan(tau=300),
    "The same, with τ = 4": Plan(tau=4),
    "Once, 10 steps before the end": Plan(steps=(90,)),
    "Every 10 steps": Plan(steps=tuple(range(0, STRETCH, 10))),
}


class Run:
    def __init__(self, data: Path, seed: int, steps: int, folder: Path) -> None:
        overrides = merge(SETTINGS, {"data": str(data), "train.seed": seed, "train.epochs": 1})
        device = torch.device("cpu")
        torch.manual_seed(seed)
        self._task, settings = JOB.build(
            Setup(
                folder=folder,
                device=device,
                settings=build(JOB.settings, overrides),
                overrides=overrides,
                resuming=False,
                restored=False,
                is_first=True,
                clock=Clock(),
            )
        )
        self._config, self._first, self._classes = settings.train, steps, read_dataset(data).classes
        self._model = self._task.model
        self._stepper, self._average = (
            Stepper(self._task, self._config, device),
            ModelEma(self._model, AVERAGE),
        )

    def compare(self) -> list[list[float]]:
        """The COLUMNS of each plan. The first two are of its first extraction."""
        for step in range(self._first):
            if step and step % STRETCH == 0:
                self._extract(Plan.tau)
            self._train(step)
        parts = (self._model, self._average.model, self._stepper)
        states, progress = copy.deepcopy([part.state_dict() for part in parts]), self._average.progress
        rows = []
        for plan in PLANS.values():
            for part, state in zip(parts, copy.deepcopy(states), strict=True):
                part.load_state_dict(state)
            self._average.progress = progress
            rows.append(self._follow(plan))
        return rows

    def _follow(self, plan: Plan) -> list[float]:
        moved = change = 0.0
        for step in range(STRETCH):
            if step in plan.steps[:1]:
                before, moved = self._score(self._model), self._extract(plan.tau)
                change = self._score(self._model) - before
            elif step in plan.steps:
                self._extract(plan.tau)
            if step in plan.steps and plan.forgets:
                self._stepper = Stepper(self._task, self._config, torch.device("cpu"))
            self._train(self._first + step)
        return [moved, change, self._score(self._model), self._score(self._average.complete(1.0))]

    def _train(self, step: int) -> None:
        """The rate rises, falls to a half by the end of the first part, and to nothing in the last."""
        config, total = self._config, self._first + STRETCH
        rate = config.lr * np.interp(step + 1, [0, 0.05 * total, self._first, total], [0, 1, 0.5, 0])
        samples = range(step * config.batch_size, (step + 1) * config.batch_size)
        request = BatchRequest(seed=config.seed, step=step, samples=samples, progress=step / total)
        self._model.train()
        self._stepper.step(iter([(request, self._task.batch(request))]), float(rate))
        self._average.update((step + 1) / total)

    @torch.no_grad()
    def _extract(self, tau: int) -> float:
        """Returns the mean change of the anchors' coordinates, as a share of the image."""
        tracker, old = PreferenceTracker(tau), self._model.get_anchors().clone()
        self._task._preference.run(self._model.eval(), tracker, is_frozen=True)
        for model in (self._model, self._average.model):
            model.set_anchors(tracker.anchors(old))
        return (self._model.get_anchors() - old).abs().mean().item()

    @torch.no_grad()
    def _score(self, model: DetectionModel) -> float:
        validation = self._task._validation
        found = validation.run(model.eval(), None, is_frozen=True)
        return 100 * box_scores(validation.samples, found, self._classes)["AP"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--steps", type=int, default=600, help="before the copies part")
    options = parser.parse_args()

    results = []
    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory() as folder:
            results.append(Run(options.data.resolve(), seed, options.steps, Path(folder)).compare())
        print(f"\n| Extraction | {' | '.join(COLUMNS)} |\n{'| --- ' * (len(COLUMNS) + 1)}|")
        for name, columns in zip(PLANS, np.transpose(results, (1, 2, 0)), strict=True):
            cells = (
                ", ".join(format(value, style) for value in seeds)
                for seeds, style in zip(columns, (".3f", "+.1f", ".1f", ".1f"), strict=True)
            )
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
