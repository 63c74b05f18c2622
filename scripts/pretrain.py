"""Pretrain a compact detector, backbone included, on many datasets and on DINOv2's features of their images.

    python scripts/pretrain.py DATA... --out RUN [--model team-pico] [--minutes 90] [--start FILE]
    python scripts/pretrain.py DATA... --out RUN      # again, to resume

RUN/model/weights.safetensors is the result, and --start continues from such a file. The first dataset lends
some images for validation.
"""

import argparse
import json
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from pretraining import teacher
from pretraining.classifier import PoolClassifier, set_sources
from pretraining.pool import Pool, PoolBatch, Source
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.evaluation.metrics import evaluate
from teamdetr.detection.evaluation.tables import summary_line
from teamdetr.detection.models.backbones.dinov2 import DetailedDinov2
from teamdetr.detection.models.layers import MLP
from teamdetr.detection.models.nano.config import pico_weights
from teamdetr.detection.models.presets import create_model
from teamdetr.detection.training.augment import AugmentConfig
from teamdetr.detection.training.validation import ValidationPass
from teamdetr.engine.config import TrainConfig
from teamdetr.engine.job import Job, Setup
from teamdetr.engine.launch import run
from teamdetr.engine.task import BatchRequest, ParameterGroup, Task, Validation
from teamdetr.runtime.cpu import has_fast_bfloat16
from teamdetr.settings import override, to_dict

HELD_OUT = 200
CALIBRATION_VIEWS = 32
TRAIN = TrainConfig(
    batch_size=16,
    optimizer="muon",
    lr=2.5e-3,
    weight_decay=0.05,
    betas=(0.9, 0.99),
    warmup=0.02,
    decay="linear",
    decay_start=0.3,
    average=0.03,
    validations=10,
    checkpoint_minutes=5,
    device="cpu",
    loader_threads=0,
    precision="bfloat16" if has_fast_bfloat16() else "float32",
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    data: tuple[str, ...] = ()
    model: str = "team-pico"
    start: str | None = None  # weights to continue from; tensors of other shapes start afresh
    teacher_cache: str = "runs/teacher"
    teacher_weight: float = 3.0  # of the loss on DINOv2's features
    size: tuple[int, int] = (224, 288)
    last_size: tuple[int, int] = (288, 352)  # while the augmentation is mild
    backbone_lr: float = 0.08  # as a multiple of train.lr; at 0 it is frozen, and not saved
    classifier_lr: float = 2.0
    augment: AugmentConfig = AugmentConfig(zoom=2.0, mosaic=0.5, flip=0.05, degrade=0.25, mild=0.12)
    train: TrainConfig = TRAIN


class Pretraining(Task[PoolBatch]):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._sources = read_sources(settings)
        first, *others = self._sources
        self.samples_per_epoch = sum(len(source.samples) for source in self._sources)
        counts = [len(source.classes) for source in self._sources]
        # With frozen norms, the features grow tenfold within a thousand steps and lose their variety.
        norms = "trainable" if settings.backbone_lr else "frozen"
        overrides = {"num_queries": 40, "backbone.norms": norms, "backbone.frozen_depthwise": True}
        self.model = model = create_model(settings.model, max(counts), overrides)
        backbone = model.config.backbone
        seen = Preprocessing(mode="stretch", size=settings.last_size, mean=backbone.mean, std=backbone.std)
        trained_on = [replace(first, samples=first.samples[:-HELD_OUT]), *others]
        self._pool = Pool(trained_on, seen, settings.train.seed)
        if not model.config.head_file:
            model.calibrate(
                self._pool.batch(range(CALIBRATION_VIEWS), settings.size, settings.augment).pixels
            )
            if isinstance(model.backbone, DetailedDinov2):
                start_as_pico(model)
        for head in (model.propose, *model.decoder.layers):
            head.classes = PoolClassifier(head.classes, counts)
        if settings.teacher_weight:
            model.student = MLP(model.config.width, 2 * teacher.WIDTH, teacher.WIDTH)
        if not settings.backbone_lr:
            model.backbone.requires_grad_(False)
        if settings.start:
            own = model.state_dict()
            given = load_file(settings.start)
            fitting = {k: v for k, v in given.items() if k in own and own[k].shape == v.shape}
            model.load_state_dict(fitting, strict=False)

        names = first.classes + (None,) * (max(counts) - len(first.classes))
        info = ModelInfo(
            name=settings.model, classes=names, category_ids=(None,) * len(names), preprocessing=seen
        )
        self._validation = ValidationPass(first.samples[-HELD_OUT:], info, torch.device("cpu"))

    def parameter_groups(self) -> list[ParameterGroup]:
        settings = self._settings
        groups: dict[tuple[float, bool], list[nn.Parameter]] = {}
        for name, parameter in self.model.named_parameters():
            scale = settings.classifier_lr if ".corrections." in name else 1.0
            scale = settings.backbone_lr if name.startswith("backbone.") else scale
            groups.setdefault((scale, parameter.ndim > 1), []).append(parameter)
        return [
            ParameterGroup(parameters=parameters, lr_scale=scale, decays=decays)
            for (scale, decays), parameters in groups.items()
        ]

    def batch(self, request: BatchRequest) -> PoolBatch:
        settings = self._settings
        if settings.augment.is_mild_at(request.progress):
            return self._pool.batch(request.samples, settings.last_size, settings.augment.milder())
        return self._pool.batch(request.samples, settings.size, settings.augment)

    def loss(self, model: nn.Module, batch: PoolBatch) -> dict[str, Tensor]:
        set_sources(model, batch.sources)
        if not self._settings.teacher_weight:
            return self.model.loss(model(batch.pixels), batch.targets)
        taught = []
        level = self.model.pyramid.norms[1]  # at stride 16
        with level.register_forward_hook(lambda _module, _inputs, cells: taught.append(cells)):
            terms = self.model.loss(model(batch.pixels), batch.targets)
        wanted = batch.features.flatten(1, 2)
        likeness = F.cosine_similarity(self.model.student(taught[0]).float(), wanted, dim=-1)
        distance = 1 - likeness[wanted.any(dim=-1)].mean()
        return terms | {"loss": terms["loss"] + self._settings.teacher_weight * distance, "teacher": distance}

    def validate(self, model: nn.Module, progress: float) -> Validation:
        set_sources(model, torch.tensor([1]))
        found = self._validation.run(model, None, is_frozen=False)
        scores = evaluate(self._validation.samples, found, self._sources[0].classes)
        # The last model is kept: so few images cannot tell two late ones apart.
        return Validation(score=progress, metrics=scores, summary=summary_line(scores))

    def save(self, model: nn.Module, folder: Path) -> None:
        """Matrices in half precision. A norm's variance can be too small or too large for that."""
        left_out = ("anchors",) if self._settings.backbone_lr else ("anchors", "backbone.")
        state = {key: tensor for key, tensor in model.state_dict().items() if not key.startswith(left_out)}
        small = {key: (t.half() if t.ndim > 1 else t).contiguous() for key, t in state.items()}
        classes = {source.name: source.classes for source in self._sources}
        save_file(small, folder / "weights.safetensors", {"classes": json.dumps(classes)})


def start_as_pico(model: nn.Module) -> None:
    """With team-pico's head. DINOv2's channels, which come first, count for nothing yet."""
    pico = pico_weights("")
    for key, own in model.state_dict().items():
        if key not in pico or key.startswith("backbone."):
            continue
        if key.startswith("standardise."):
            own[-len(pico[key]) :] = pico[key]
        elif key.startswith("pyramid.laterals."):
            own.copy_(F.pad(pico[key], (own.shape[-1] - pico[key].shape[-1], 0)))
        else:
            own.copy_(pico[key])


def read_sources(settings: Settings) -> list[Source]:
    datasets = {Path(path).name: read_dataset(path) for path in settings.data}
    samples = {
        name: [sample for split in dataset.splits.values() for sample in split]
        for name, dataset in datasets.items()
    }
    if settings.teacher_weight:
        features = teacher.teacher_features(samples, Path(settings.teacher_cache))
    else:
        features = {name: torch.zeros(len(each), 1, 1, 1) for name, each in samples.items()}
    return [
        Source(name=name, classes=dataset.classes, samples=samples[name], features=features[name])
        for name, dataset in datasets.items()
    ]


def build(setup: Setup[Settings]) -> tuple[Pretraining, Settings]:
    return Pretraining(setup.settings), setup.settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default=Settings.model)
    parser.add_argument("--minutes", type=float, default=90)
    parser.add_argument("--start")
    parser.add_argument("--set", type=json.loads, default={}, help='other settings: {"train.lr": 0.002}')
    options = parser.parse_args()
    job = Job(command="pretrain", settings=Settings, build=build)
    if options.out.exists():
        run(job, {}, resume=options.out)
        return
    train = replace(TRAIN, minutes=options.minutes)
    asked = Settings(data=tuple(options.data), model=options.model, start=options.start, train=train)
    run(job, to_dict(override(asked, options.set)), out=options.out)


if __name__ == "__main__":
    main()
