"""Pretrain the pyramid, proposals and decoder of a compact detector on many datasets, over a frozen backbone.

    python scripts/pretrain.py DATA... --out RUN [--model team-nano] [--minutes 60] [--start HEAD]
    python scripts/pretrain.py DATA... --out RUN      # again, to resume

RUN/model/head.safetensors is the result; the package's own lie in detection/models/nano/heads/.

Each dataset labels only its own classes, so each has its own classifier, and a mosaic never mixes datasets.
A class's logit is a shared "object" logit plus its own correction. Only the shared one is kept.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.data.dataset import Sample, new_sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.evaluation.metrics import evaluate
from teamdetr.detection.evaluation.scoring import summary_line
from teamdetr.detection.models.presets import create_model
from teamdetr.detection.models.structures import Targets
from teamdetr.detection.training.augment import AugmentConfig
from teamdetr.detection.training.feature_cache import CachedBatch, FeatureCache
from teamdetr.detection.training.validation import ValidationPass
from teamdetr.detection.training.views import AugmentedImages, Batch
from teamdetr.engine.config import TrainConfig
from teamdetr.engine.launch import Job, Setup, run
from teamdetr.engine.task import BatchRequest, ParameterGroup, Task, Validation
from teamdetr.runtime.cpu import has_fast_bfloat16
from teamdetr.runtime.devices import autocast_type
from teamdetr.settings import to_dict

SLOTS = 18  # a dataset with more classes is taught as one class
CLASS_AGNOSTIC = 0.3  # share of the images on which only the shared logit is trained
HELD_OUT = 4  # images of each dataset
AUGMENT = AugmentConfig(zoom=2.0, mosaic=0.6, flip=0.1)
TRAIN = TrainConfig(
    batch_size=8,
    optimizer="muon",
    lr=4e-3,
    weight_decay=0.05,
    betas=(0.9, 0.99),
    warmup=0.01,
    decay="linear",
    decay_start=0.4,
    average=0.03,
    validations=12,
    checkpoint_minutes=5,
    device="cpu",
    precision="bfloat16" if has_fast_bfloat16() else "float32",
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    data: tuple[str, ...] = ()
    model: str = "team-nano"
    start: str | None = None  # a head to continue from; tensors of other shapes start afresh
    side: int = 256
    reuse: int = 3
    train: TrainConfig = TRAIN


@dataclass(frozen=True, kw_only=True)
class PoolTargets(Targets):
    source: int  # 0 for a class-agnostic image, otherwise the dataset's number from 1


class Pool:
    """Augmented images of all the datasets. One with few images and many objects is drawn more often."""

    def __init__(self, sources: Sequence[Sequence[Sample]], info: ModelInfo, seed: int) -> None:
        self._seed, self.config = seed, AUGMENT
        self._sources = [
            AugmentedImages(samples, info.classes, info, AUGMENT, seed + number)
            for number, samples in enumerate(sources)
        ]
        weights = np.array([len(s) ** 0.7 * sum(len(x.objects) for x in s) ** 0.3 for s in sources])
        self._shares = weights / weights.sum()

    def batch(self, numbers: Sequence[int], is_mild: bool = False) -> Batch:
        pixels, targets = [], []
        for number in numbers:
            rng = np.random.default_rng([self._seed, number])
            source, is_agnostic = rng.choice(len(self._shares), p=self._shares), rng.random() < CLASS_AGNOSTIC
            drawn = self._sources[source].batch([number], is_mild)
            own = replace(drawn.targets[0], labels=drawn.targets[0].labels * (not is_agnostic))
            pixels.append(drawn.pixels)
            targets.append(PoolTargets(**vars(own), source=0 if is_agnostic else int(source) + 1))
        return Batch(torch.cat(pixels), None, targets)


class PoolClassifier(nn.Module):
    """Stands in for a linear classifier. ``sources`` (B,) must be set before each call."""

    def __init__(self, shared: nn.Linear, class_counts: Sequence[int]) -> None:
        super().__init__()
        self.weight = nn.Parameter(shared.weight[:1].detach().clone())
        self.bias = nn.Parameter(shared.bias[:1].detach().clone())
        self.own_weight = nn.Parameter(torch.zeros(1 + len(class_counts), SLOTS, shared.in_features))
        self.own_bias = nn.Parameter(torch.zeros(1 + len(class_counts), SLOTS))
        self._is_used = torch.arange(SLOTS) < torch.tensor([1, *class_counts])[:, None]
        self.sources = torch.zeros(1, dtype=torch.long)

    def forward(self, hidden: Tensor) -> Tensor:
        is_used, has_own = self._is_used[self.sources], (self.sources > 0)[:, None]
        weight = (self.weight + self.own_weight[self.sources] * has_own[..., None]) * is_used[..., None]
        bias = torch.where(is_used, self.bias + self.own_bias[self.sources] * has_own, -15.0)
        return torch.baddbmm(bias[:, None], hidden, weight.mT)


class Pretraining(Task[CachedBatch]):
    def __init__(self, settings: Settings) -> None:
        sources, counts, held_out = zip(*map(read_source, settings.data), strict=True)
        self.samples_per_epoch = sum(map(len, sources))
        self.model = model = create_model(
            settings.model, SLOTS, {"num_queries": 40, "pretrained_head": False}
        )
        model.backbone.requires_grad_(False)
        size, backbone = (settings.side, settings.side), model.config.backbone
        info = ModelInfo(
            name=settings.model,
            classes=tuple(map(str, range(SLOTS))),
            category_ids=tuple(range(SLOTS)),
            preprocessing=Preprocessing(mode="stretch", size=size, mean=backbone.mean, std=backbone.std),
        )
        pool = Pool(sources, info, settings.train.seed)
        model.calibrate(pool.batch(range(64)).pixels)
        for head in (model.propose, *model.decoder.layers):
            head.classes = PoolClassifier(head.classes, counts)
        if settings.start:
            own, given = model.state_dict(), load_file(settings.start)
            fitting = {k: v for k, v in given.items() if k in own and own[k].shape == v.shape}
            model.load_state_dict(fitting, strict=False)
        train, dtype = settings.train, autocast_type(settings.train.precision, torch.device("cpu"))
        self._cache = FeatureCache(model, pool, size, train.batch_size, settings.reuse, 2048, dtype)
        self._validation = ValidationPass([s for some in held_out for s in some], info, torch.device("cpu"))

    def parameter_groups(self) -> list[ParameterGroup]:
        groups = super().parameter_groups()
        return [replace(g, parameters=[p for p in g.parameters if p.requires_grad]) for g in groups]

    def batch(self, request: BatchRequest) -> CachedBatch:
        return self._cache.batch(request)

    def loss(self, model: nn.Module, batch: CachedBatch) -> dict[str, Tensor]:
        maps, targets = batch.unpack()
        set_sources(model, [t.source for t in targets])
        return self.model.loss(model(maps), targets)

    def validate(self, model: nn.Module, progress: float) -> Validation:
        """The AP of finding objects of any class."""
        set_sources(model, [0])
        scores = evaluate(self._validation.samples, self._validation.run(model, None, True), ["0"])
        # The last model is kept: so few images cannot tell two late ones apart.
        return Validation(score=progress, metrics=scores, summary=summary_line(scores))

    def save(self, model: nn.Module, folder: Path) -> None:
        state = model.state_dict().items()
        head = {
            k: v.half() for k, v in state if not k.startswith(("backbone.", "anchors")) and ".own_" not in k
        }
        save_file(head, folder / "head.safetensors")


def read_source(path: str) -> tuple[list[Sample], int, list[Sample]]:
    """A dataset's training images, its number of classes, and its held-out images, labelled as one class."""
    dataset = read_dataset(path)
    samples = [sample for split in dataset.splits.values() for sample in split]
    merged = [
        new_sample(s.path, (s.width, s.height), s.objects.boxes_xyxy, 0 * s.objects.labels) for s in samples
    ]
    if len(dataset.classes) > SLOTS:
        return merged[HELD_OUT:], 1, merged[:HELD_OUT]
    return samples[HELD_OUT:], len(dataset.classes), merged[:HELD_OUT]


def set_sources(model: nn.Module, sources: Sequence[int]) -> None:
    for module in model.modules():
        if isinstance(module, PoolClassifier):
            module.sources = torch.tensor(sources)


def build(setup: Setup[Settings]) -> tuple[Pretraining, Settings]:
    return Pretraining(setup.settings), setup.settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="team-nano")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--start")
    options = vars(parser.parse_args())
    job, out = Job(command="pretrain", settings=Settings, build=build), options.pop("out")
    if out.exists():
        run(job, {}, resume=out)
    else:
        minutes = options.pop("minutes")
        run(job, {**options, "train": to_dict(replace(TRAIN, minutes=minutes))}, out=out)


if __name__ == "__main__":
    main()
