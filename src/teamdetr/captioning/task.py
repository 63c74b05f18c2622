"""Training a captioner."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from teamdetr.captioning.captioner import Captioner, Config
from teamdetr.captioning.data import open_dataset
from teamdetr.captioning.features import Backbone
from teamdetr.captioning.model import Architecture, CaptionNetwork
from teamdetr.console import log
from teamdetr.engine.config import TrainConfig
from teamdetr.engine.job import Job, Setup
from teamdetr.engine.task import Validation
from teamdetr.files import PathLike
from teamdetr.runtime.clock import Clock
from teamdetr.settings import override
from teamdetr.taskkit.training import TrainOptions, start, with_length
from teamdetr.text.batches import group_by_length
from teamdetr.text.task import TextSettings, TextTask, sentence_batch, with_batch_size
from teamdetr.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MOST_VALIDATION_IMAGES = 1000

_RECIPE = TrainConfig(
    optimizer="muon",
    lr=5e-3,
    betas=(0.9, 0.98),
    weight_decay=0.1,
    decay="linear",
    decay_start=0.2,
    validations=12,
)


@dataclass(frozen=True, kw_only=True)
class Settings(TextSettings):
    model: Literal["attention", "plain"] = "attention"
    architecture: Architecture = field(default_factory=Architecture)
    pretrained: bool = True  # start from the backbone's published weights; it is never trained here
    batch_tokens: int = 800
    train: TrainConfig = _RECIPE


class CaptionTask(TextTask):
    def __init__(self, settings: Settings, device: torch.device) -> None:
        train, val = open_dataset(Path(settings.data)).for_training(settings.train_split, settings.val_split)
        self.val = val[:: math.ceil(len(val) / _MOST_VALIDATION_IMAGES)]
        captions = [caption for photo in train for caption in photo.captions]
        # A piece has to occur often enough to be learned, so a small set gets a small vocabulary.
        size = min(settings.vocabulary_size, max(len(captions) // 5, 2 * len(set("".join(captions))) + 100))
        self.vocabulary = Vocabulary.learn(captions, size)
        sentences = self.vocabulary.encode(captions)
        super().__init__(settings, sentences, [len(ids) + 1 for ids in sentences])
        self.photo_of = [number for number, photo in enumerate(train) for _ in photo.captions]
        self.batch_tokens = settings.batch_tokens
        log.info(
            f"{len(captions):,} captions of {len(train):,} training images, {len(self.val):,} validation "
            f"images, {len(self.vocabulary):,} pieces."
        )

        architecture = settings.architecture
        self.config = Config(architecture=architecture, max_tokens=max(map(len, sentences)))
        backbone = Backbone(architecture.backbone, architecture.image_size, settings.pretrained)
        self.backbone = backbone.to(device)
        grids = self.backbone.extract([photo.path for photo in (*train, *self.val)])
        self.grids = grids[: len(train)]
        self.val_grids = grids[len(train) :]
        self.model = network = CaptionNetwork(architecture, self.backbone.channels, len(self.vocabulary))
        network.standardise(self.grids)
        self.validation_cost = math.ceil(len(self.val) * len(self.batches) / len(train))

    def sources(self, indices: list[int]) -> Tensor:
        return torch.from_numpy(self.grids[[self.photo_of[index] for index in indices]])

    def score(self, model: CaptionNetwork) -> Validation:
        captioner = Captioner(self.backbone, model, self.vocabulary, self.config)
        bleu4, _ = captioner.score(self.val_grids, [photo.captions for photo in self.val])
        # BLEU-4 on a few hundred images is too noisy to choose a model by.
        loss = self._validation_loss(model)
        metrics = {"bleu4": bleu4, "val_loss": loss}
        return Validation(score=-loss, metrics=metrics, summary=f"BLEU-4 {bleu4:.1f}, val loss {loss:.3f}")

    def _validation_loss(self, model: CaptionNetwork) -> float:
        photo_of = [number for number, photo in enumerate(self.val) for _ in photo.captions]
        sentences = self.vocabulary.encode([caption for photo in self.val for caption in photo.captions])
        device = model.mean.device
        parts = []
        for group in group_by_length([len(ids) + 1 for ids in sentences], self.batch_tokens):
            grids = torch.from_numpy(self.val_grids[[photo_of[index] for index in group]])
            batch = grids.to(device), sentence_batch([sentences[index] for index in group]).to(device)
            parts.append(self.summed_loss(model, model.embedding.weight, batch))
        return sum(total.item() for total, _ in parts) / sum(tokens for _, tokens in parts)

    def save(self, model: Any, folder: Path) -> None:
        Captioner(self.backbone, model, self.vocabulary, self.config).save(folder)


def _build(setup: Setup[Settings]) -> tuple[CaptionTask, Settings]:
    attention = {"architecture.attention": setup.settings.model == "attention"}
    settings = with_batch_size(override(setup.settings, attention, setup.overrides), setup.overrides)
    task = CaptionTask(settings, setup.device)
    return task, with_length(settings, task.samples_per_epoch, steps=30000, most_epochs=12)


JOB = Job(command="caption train", settings=Settings, build=_build, movable=("data",))


def train(
    data: PathLike | None = None, *, model: str | None = None, **options: "Unpack[TrainOptions]"
) -> Captioner:
    """Train on ``data``, a folder laid out as Flickr8k or COCO captions, and return the best model.

    ``model`` is "attention", the default, or "plain".
    ``options`` are ``out``, ``resume``, ``epochs``, ``minutes``, ``seed``, ``device``, ``config`` and
    ``set``, as in ``teamdetr caption train``.

    >>> small = {"architecture.backbone": "test_resnet", "architecture.image_size": 64, "pretrained": False}
    >>> train("captioned", epochs=1, out="runs/colours", set=small).config.architecture.attention
    True
    """
    finished = start(JOB, data, {"model": model}, options, Clock())
    return Captioner.load(finished.model, options.get("device") or "auto")
