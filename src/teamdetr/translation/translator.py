"""A trained translator."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import torch

from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.runtime.devices import choose_device
from teamdetr.taskkit.stored import StoredModel, save_model
from teamdetr.text.batches import group_by_length, pad
from teamdetr.text.bleu import bleu
from teamdetr.text.search import beam_search, check_beam
from teamdetr.text.vocabulary import END, START, Vocabulary
from teamdetr.translation.alignment import Alignment
from teamdetr.translation.architecture import Architecture
from teamdetr.translation.data import open_dataset
from teamdetr.translation.lstm import RecurrentTranslator
from teamdetr.translation.transformer import Transformer

Network = Transformer | RecurrentTranslator

_BATCH_TOKENS = 6000  # source tokens times hypotheses, in one search
_WORD_CUTS = (10, 15, 20, 30, 50)
_LENGTH_CLASSES = ("0-9", "10-14", "15-19", "20-29", "30-49", "50+")


@dataclass(frozen=True, kw_only=True)
class Config:
    architecture: Architecture
    source: str
    target: str


def make_network(architecture: Architecture, vocabulary_size: int) -> Network:
    kind = Transformer if architecture.kind == "transformer" else RecurrentTranslator
    return kind(architecture, vocabulary_size)


class Translator:
    """Translates sentences from the language ``config.source`` into ``config.target``.

    Get one from ``load`` or ``train``.

    >>> translator = Translator.load("runs/en-de")
    >>> len(translator.translate(["one two", "three"], beam=4))
    2
    >>> translator.evaluate("corpus", "val")["sentences"]
    5
    """

    def __init__(self, module: Network, vocabulary: Vocabulary, config: Config) -> None:
        self.module = module
        self.vocabulary = vocabulary
        self.config = config

    @classmethod
    def load(cls, path: PathLike, device: str = "auto") -> "Translator":
        """From a run folder or a model folder."""
        stored = StoredModel.open(Path(path), "translate")
        vocabulary = Vocabulary.load(stored.folder)
        config, module = stored.load(Config, lambda c: make_network(c.architecture, len(vocabulary)))
        return cls(module.to(choose_device(device)), vocabulary, config)

    def save(self, folder: PathLike) -> None:
        """Write a model folder that ``load`` reads."""
        self.vocabulary.save(Path(folder))
        save_model(Path(folder), "translate", self.config, self.module)

    @overload
    def translate(self, text: str, beam: int = 4, *, name: str = ...) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def translate(self, text: Sequence[str], beam: int = 4, *, name: str = ...) -> list[str]: ...
    def translate(
        self, text: str | Sequence[str], beam: int = 4, *, name: str = "The text"
    ) -> str | list[str]:
        """A sentence gives a sentence and a list gives a list. Errors call the text ``name``."""
        sources = self._encode([text] if isinstance(text, str) else text, name)
        translations = [self.vocabulary.decode(ids) for ids in self._search(sources, beam)]
        return translations[0] if isinstance(text, str) else translations

    @torch.no_grad()
    def align(self, sentence: str, translation: str | None = None) -> Alignment:
        """The attention with which the model writes ``translation``; by default, its own."""
        self.check_attention()
        translation = self.translate(sentence) if translation is None else translation
        source = self._encode([sentence], "The text")[0]
        target = self.vocabulary.encode([translation])[0]
        device = self.module.embedding.weight.device
        maps = self.module.attention(pad([[*source, END]]).to(device), pad([[START, *target]]).to(device))
        arrays = {kind: weights[0].cpu().numpy() for kind, weights in maps.items()}
        return Alignment.of_pieces(self.vocabulary, source, target, arrays)

    def check_attention(self) -> None:
        """Raise an ``InputError`` if the model has no attention to show."""
        if self.config.architecture.kind == "lstm":
            raise InputError("The model 'lstm' has no attention to show. Train 'lstm-attention' instead.")

    def evaluate(self, data: PathLike, split: str | None = None, beam: int = 4) -> dict[str, Any]:
        """Cased, detokenised ``bleu`` with its ``signature``, also ``by_length`` of the source in words."""
        split, pairs = open_dataset(Path(data), self.config.source, self.config.target).for_evaluation(split)
        sources = self._encode([pair.source for pair in pairs], pairs[0].files[0], [p.line for p in pairs])
        translations = [self.vocabulary.decode(ids) for ids in self._search(sources, beam)]
        score, signature = self.bleu(translations, [pair.target for pair in pairs])
        classes = [bisect_right(_WORD_CUTS, len(pair.source.split())) for pair in pairs]
        by_length = []
        for number in sorted(set(classes)):
            members = [index for index, found in enumerate(classes) if found == number]
            part, _ = self.bleu([translations[i] for i in members], [pairs[i].target for i in members])
            by_length.append({"words": _LENGTH_CLASSES[number], "sentences": len(members), "bleu": part})
        about = {"signature": signature, "split": split, "sentences": len(pairs)}
        return {"bleu": score, **about, "by_length": by_length}

    def bleu(self, translations: Sequence[str], references: Sequence[str]) -> tuple[float, str]:
        """BLEU and its signature, for ``translations`` with one of ``references`` each."""
        # Scripts without spaces between words need another tokeniser.
        tokenize = {"zh": "zh", "ja": "char", "th": "char"}.get(self.config.target, "13a")
        return bleu(translations, [[reference] for reference in references], tokenize)

    def _encode(self, sentences: Sequence[str], name: object, lines: Sequence[int] = ()) -> list[list[int]]:
        sources = self.vocabulary.encode(sentences)
        most = self.config.architecture.max_tokens
        for index, ids in enumerate(sources):
            if len(ids) > most:
                raise InputError(
                    f"{name}, line {lines[index] if lines else index + 1}: is too long, with {len(ids):,} "
                    f"tokens where the model takes {most:,}. Put each sentence on a line of its own."
                )
        return sources

    @torch.inference_mode()
    def _search(self, sources: list[list[int]], beam: int) -> list[list[int]]:
        check_beam(beam)
        device = self.module.embedding.weight.device
        found: list[list[int]] = [[] for _ in sources]
        filled = [index for index, ids in enumerate(sources) if ids]
        for group in group_by_length([len(sources[index]) + 1 for index in filled], _BATCH_TOKENS // beam):
            indices = [filled[member] for member in group]
            decoding = self.module.begin(pad([[*sources[index], END] for index in indices]).to(device))
            limits = [2 * len(sources[index]) + 10 for index in indices]
            for index, ids in zip(indices, beam_search(decoding, limits, beam, device), strict=True):
                found[index] = ids
        return found
