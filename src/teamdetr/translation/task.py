"""Training a translator."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from teamdetr.console import log
from teamdetr.engine.config import TrainConfig
from teamdetr.engine.job import Job, Setup
from teamdetr.engine.task import Validation
from teamdetr.errors import InputError, suggest
from teamdetr.files import PathLike
from teamdetr.runtime.clock import Clock
from teamdetr.settings import override
from teamdetr.taskkit.training import TrainOptions, start, with_length
from teamdetr.text.batches import pad
from teamdetr.text.task import TextSettings, TextTask, with_batch_size
from teamdetr.text.vocabulary import END, Vocabulary
from teamdetr.translation.architecture import MODELS, Architecture
from teamdetr.translation.data import Pair, open_dataset
from teamdetr.translation.translator import Config, Network, Translator, make_network

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MOST_VALIDATION_PAIRS = 3000

_RECIPE = TrainConfig(
    optimizer="muon",
    lr=5e-3,
    betas=(0.9, 0.98),
    weight_decay=0.05,
    decay="linear",
    decay_start=0.2,
    average=0.03,
    validations=5,
    validation_share=0.03,
)


@dataclass(frozen=True, kw_only=True)
class Settings(TextSettings):
    source: str = ""  # the languages, as the files' names end
    target: str = ""
    model: str = "transformer"
    architecture: Architecture = field(default_factory=Architecture)
    skip_long: bool = False  # leave out pairs beyond architecture.max_tokens, instead of refusing them
    train: TrainConfig = _RECIPE

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.source or not self.target:
            raise ValueError("Name the languages as the files' names end, such as --source en --target de.")
        if self.model not in MODELS:
            raise ValueError(f"'{self.model}' is not a translation model. {suggest(self.model, MODELS)}")


class TranslationTask(TextTask):
    def __init__(self, settings: Settings) -> None:
        splits = open_dataset(Path(settings.data), settings.source, settings.target)
        train, val = splits.for_training(settings.train_split, settings.val_split)
        texts = [text for pair in train for text in (pair.source, pair.target) if text]
        if not texts:
            raise InputError(f"{train[0].files[0]}: has only empty lines. Give it a sentence on each line.")
        self.vocabulary = Vocabulary.learn(texts, settings.vocabulary_size)
        self.config = Config(
            architecture=settings.architecture, source=settings.source, target=settings.target
        )

        train, self.source_ids, targets = self._usable(train, settings)
        val, _, _ = self._usable(val, settings)
        self.val = val[:: math.ceil(len(val) / _MOST_VALIDATION_PAIRS)]
        lengths = [1 + max(map(len, both)) for both in zip(self.source_ids, targets, strict=True)]
        super().__init__(settings, targets, lengths)
        self.model = make_network(settings.architecture, len(self.vocabulary))
        self.validation_cost = math.ceil(len(self.val) * len(self.batches) / len(train))
        log.info(
            f"{len(train):,} training pairs in {len(self.batches):,} batches, {len(self.val):,} validation "
            f"pairs, {len(self.vocabulary):,} pieces."
        )

    def _usable(
        self, pairs: list[Pair], settings: Settings
    ) -> tuple[list[Pair], list[list[int]], list[list[int]]]:
        """The pairs that can be learned from, with the ids of their sources and targets."""
        sources = self.vocabulary.encode([pair.source for pair in pairs])
        targets = self.vocabulary.encode([pair.target for pair in pairs])
        most = settings.architecture.max_tokens
        kept = []
        for index, (pair, *sides) in enumerate(zip(pairs, sources, targets, strict=True)):
            for file, ids in zip(pair.files, sides, strict=True):
                if len(ids) > most and not settings.skip_long:
                    raise InputError(
                        f"{file}, line {pair.line}: is too long, with {len(ids):,} tokens where the limit is "
                        f"{most:,}. Split it, raise architecture.max_tokens, or add --set skip_long=true."
                    )
            if all(0 < len(ids) <= most for ids in sides):
                kept.append(index)
        names = " and ".join(map(str, pairs[0].files))
        if not kept:
            raise InputError(f"{names}: every pair has an empty or over-long side. Give them sentences.")
        if len(kept) < len(pairs):
            log.warning(
                f"{names}: left out {len(pairs) - len(kept):,} pairs with an empty or over-long side."
            )
        return [pairs[i] for i in kept], [sources[i] for i in kept], [targets[i] for i in kept]

    def sources(self, indices: list[int]) -> Tensor:
        return pad([[*self.source_ids[index], END] for index in indices])

    def score(self, model: Network) -> Validation:
        translator = Translator(model, self.vocabulary, self.config)
        translations = translator.translate([pair.source for pair in self.val], beam=1)
        score, _ = translator.bleu(translations, [pair.target for pair in self.val])
        return Validation(score=score, metrics={"bleu": score}, summary=f"BLEU {score:.1f} (greedy)")

    def save(self, model: Any, folder: Path) -> None:
        Translator(model, self.vocabulary, self.config).save(folder)


def _build(setup: Setup[Settings]) -> tuple[TranslationTask, Settings]:
    settings = override(setup.settings, MODELS[setup.settings.model], setup.overrides)
    settings = with_batch_size(settings, setup.overrides)
    task = TranslationTask(settings)
    return task, with_length(settings, task.samples_per_epoch, steps=5000, most_epochs=60)


JOB = Job(command="translate train", settings=Settings, build=_build, movable=("data",))


def train(
    data: PathLike | None = None,
    *,
    source: str | None = None,
    target: str | None = None,
    model: str | None = None,
    **options: "Unpack[TrainOptions]",
) -> Translator:
    """Train on ``data``, a folder of files that are aligned by line, and return the best model.

    ``source`` and ``target`` are the languages, as the files' names end. ``model`` names an architecture.
    ``options`` are ``out``, ``resume``, ``epochs``, ``minutes``, ``seed``, ``device``, ``config`` and
    ``set``, as in ``teamdetr translate train``.

    >>> train("corpus", source="en", target="de", model="lstm", epochs=1, out="runs/lstm").config.target
    'de'
    """
    finished = start(JOB, data, {"source": source, "target": target, "model": model}, options, Clock())
    return Translator.load(finished.model, options.get("device") or "auto")
