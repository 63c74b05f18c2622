"""A training step of team-dab-detr-r50 against transformers' DAB-DETR with auxiliary losses.

    python benchmarks/train_step.py [--device cuda] [--side 800] [--batch-size 2] [--rounds 5]

A step is forward, loss, backward, clipping and fused AdamW, in bfloat16 on a GPU and float32 on the CPU.
Both programs get the same batches, generated scenes under the paper's augmentation, train the same layers
from random weights, and take turns, each in its own process. It needs no network, and Linux or macOS.
"""

import argparse
import resource
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from common.dab_peer import random_dab
from common.isolated import Isolated
from common.timing import interleaved, machine, medians, print_table, ratio

from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.synthetic import SceneConfig, generate_dataset
from teamdetr.detection.models.presets import create_model
from teamdetr.detection.training.augment import AugmentConfig
from teamdetr.detection.training.views import AugmentedImages, Batch
from teamdetr.engine.config import TrainConfig
from teamdetr.engine.stepping import Stepper
from teamdetr.engine.task import BatchRequest, Task
from teamdetr.runtime.cpu import fast_cpu
from teamdetr.runtime.devices import to_device

MODEL = "team-dab-detr-r50"
COCO_IMAGES, EPOCHS = 118_287, 12
_LR, _CLIP = 1e-5, 0.1


class Contestant:
    """Takes the batches in a folder one after another."""

    def __init__(self, folder: Path, device: str) -> None:
        self._files, self.device = iter(sorted(folder.glob("*.pt"))), torch.device(device)

    def step(self) -> float:
        """The seconds that the next batch takes, its way to the device included."""
        batch = torch.load(next(self._files), weights_only=False)  # written by this program a moment ago
        start = time.perf_counter()
        is_finite = self.train_on(batch).isfinite().item()  # which waits for the device
        if not is_finite:
            raise RuntimeError("The gradient is not finite, so the step's time would mean nothing.")
        return time.perf_counter() - start

    def train_on(self, batch: Batch) -> torch.Tensor:
        """Returns the norm of the gradient."""
        raise NotImplementedError

    def peak_bytes(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated()
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class StepTask(Task[Batch]):
    """The least that the engine's step needs."""

    batch = validate = save = None

    def __init__(self, model: Any) -> None:
        self.model = model

    def loss(self, model: Any, batch: Batch) -> dict[str, torch.Tensor]:
        return model.loss(model(batch.pixels, batch.padding, batch.targets), batch.targets)


class Ours(Contestant):
    def __init__(self, folder: Path, device: str, batch_size: int) -> None:
        super().__init__(folder, device)
        task = StepTask(create_model(MODEL, pretrained=False).to(device).train())
        self._stepper = Stepper(task, TrainConfig(batch_size=batch_size, clip=_CLIP), self.device)
        self._request = BatchRequest(seed=0, step=0, samples=range(batch_size), progress=0)

    def train_on(self, batch: Batch) -> torch.Tensor:
        with fast_cpu():  # as in every run
            return self._stepper.step(iter([(self._request, batch)]), _LR)["gradient_norm"]


class Transformers(Contestant):
    def __init__(self, folder: Path, device: str) -> None:
        super().__init__(folder, device)
        self._model = random_dab(auxiliary_loss=True).to(device).train()
        self._trained = [parameter for parameter in self._model.parameters() if parameter.requires_grad]
        self._optimizer = torch.optim.AdamW(self._trained, _LR, fused=True)

    def train_on(self, batch: Batch) -> torch.Tensor:
        batch = to_device(batch, self.device)
        labels = [{"class_labels": targets.labels, "boxes": targets.boxes} for targets in batch.targets]
        is_image = None if batch.padding is None else (~batch.padding).long()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.device.type == "cuda"):
            loss = self._model(batch.pixels.contiguous(), is_image, labels=labels).loss
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self._trained, _CLIP)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return norm


def write_batches(folder: Path, count: int, batch_size: int, side: int) -> float:
    """Returns the CPU seconds that it takes to load one from JPEG files."""
    scenes = SceneConfig(size=(640, 480), objects=(3, 12))  # like COCO's images
    dataset = read_dataset(generate_dataset(folder / "scenes", scenes, train=16, val=1))
    classes = tuple(dataset.classes)
    preprocessing = Preprocessing(short_side=side)
    info = ModelInfo(
        name=MODEL, classes=classes, category_ids=(None,) * len(classes), preprocessing=preprocessing
    )
    views, seconds = AugmentedImages(dataset.splits["train"], classes, info, AugmentConfig(), 0), []
    for number in range(count):
        start = time.process_time()
        batch = views.batch(range(number * batch_size, (number + 1) * batch_size))
        seconds.append(time.process_time() - start)
        torch.save(batch, folder / f"{number:04d}.pt")
    return statistics.mean(seconds)


def cost_of_teams(batch: Batch, rounds: int) -> list[str]:
    """What teams add, timed in the decoder and the loss alone: the rest is the same, and would be noise."""
    models = {team: create_model(MODEL, team=team, pretrained=False) for team in (True, False)}
    image = batch.pixels[:1, :, : batch.targets[0].size[0], : batch.targets[0].size[1]]

    def encode(pixels: torch.Tensor, padding: torch.Tensor | None) -> Any:
        return models[False].encoder(models[False].backbone(pixels), padding)

    def train(model: Any, memory: Any) -> None:
        model.loss(model.decoder(memory, False, model.teams.mask), batch.targets)["loss"].backward()

    @torch.no_grad()
    def predict(model: Any, memory: Any) -> None:
        model.decoder(memory, False, model.teams.mask)

    def added(action: Any, memory: Any, rounds: int, whole: Any) -> str:
        seconds = interleaved(
            {team: partial(action, model, memory) for team, model in models.items()}, rounds
        )
        extra = statistics.median(a - b for a, b in zip(seconds[True], seconds[False], strict=True))
        return f"{extra / medians(interleaved({'': whole}, 1))['']:+.1%}"

    with fast_cpu():
        with torch.no_grad():
            of_batch, of_image = encode(batch.pixels, batch.padding), encode(image, None)
        whole_step = lambda: train(models[False], encode(batch.pixels, batch.padding))  # noqa: E731
        whole_prediction = torch.no_grad()(lambda: models[False](image))
        return [
            added(train, of_batch, 3 * rounds, whole_step),
            added(predict, of_image, 8 * rounds, whole_prediction),
        ]


def measure(device: str, side: int, batch_size: int, rounds: int, warmups: int = 1) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        loading = write_batches(folder, warmups + rounds, batch_size, side)
        seconds: dict[str, list[float]] = {"teamdetr": [], "transformers": []}
        with (
            Isolated(Ours, folder, device, batch_size) as ours,
            Isolated(Transformers, folder, device) as theirs,
        ):
            contestants = dict(zip(seconds, (ours, theirs), strict=True))
            for turn in range(warmups + rounds):
                for name in list(seconds)[:: -1 if turn % 2 else 1]:
                    seconds[name].append(contestants[name].call("step"))
            peaks = {name: contestant.call("peak_bytes") for name, contestant in contestants.items()}
        first = torch.load(folder / "0000.pt", weights_only=False)
    seconds = {name: values[warmups:] for name, values in seconds.items()}
    means = {name: statistics.mean(values) for name, values in seconds.items()}

    where = torch.cuda.get_device_name() if device == "cuda" else machine()
    print(f"{where}; batches of {batch_size}, short sides up to {side}, mean of {rounds} steps\n")
    print_table(
        ["", "Step, s", "Images a second", "Peak memory, GB", f"Hours for {EPOCHS} epochs of COCO"],
        (
            [
                name,
                f"{mean:.2f}",
                f"{batch_size / mean:.2f}",
                f"{peaks[name] / 1e9:.2f}",
                f"{EPOCHS * COCO_IMAGES * mean / batch_size / 3600:.1f}",
            ]
            for name, mean in means.items()
        ),
    )
    rows = [
        ["Speed-up", ratio(seconds["transformers"], seconds["teamdetr"])],
        ["CPU time to load a batch, as a share of our step", f"{loading / means['teamdetr']:.1%}"],
    ]
    if device == "cpu":
        step, prediction = cost_of_teams(first, rounds)
        rows += [["Teams add to a step", step], ["Teams add to a prediction", prediction]]
    print_table(["", ""], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--side", type=int, default=800, help="The largest short side of an image.")
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--warmups", type=int, default=1)
    measure(**vars(parser.parse_args()))
