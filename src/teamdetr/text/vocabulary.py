"""Sentences as SentencePiece ids."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from teamdetr.errors import InputError
from teamdetr.extras import require
from teamdetr.files import write_bytes

PAD, UNKNOWN, START, END = range(4)

_FILE = "vocabulary.model"
_MOST_SENTENCES = 1_000_000  # more cost memory and change the pieces little


class Vocabulary:
    def __init__(self, model: bytes) -> None:
        self.model = model
        self._processor = require("sentencepiece", "text").SentencePieceProcessor()
        self._processor.LoadFromSerializedProto(model)

    @classmethod
    def learn(cls, sentences: Sequence[str], size: int) -> "Vocabulary":
        """At most ``size`` byte-pair pieces. The same sentences always give the same vocabulary."""
        model = io.BytesIO()
        try:
            require("sentencepiece", "text").SentencePieceTrainer.train(
                sentence_iterator=iter(sentences[:: math.ceil(len(sentences) / _MOST_SENTENCES)]),
                model_writer=model,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                character_coverage=1.0,
                pad_id=PAD,
                unk_id=UNKNOWN,
                bos_id=START,
                eos_id=END,
                num_threads=1,
                minloglevel=2,
            )
        except RuntimeError as error:
            characters = len({character for sentence in sentences for character in sentence})
            raise InputError(
                f"No vocabulary of {size:,} pieces can be learned from the training text, which uses "
                f"{characters:,} different characters. Raise the setting vocabulary_size well above that."
            ) from error
        return cls(model.getvalue())

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        try:
            return cls((folder / _FILE).read_bytes())
        except (OSError, RuntimeError) as error:
            raise InputError(f"{folder / _FILE}: is missing or damaged. Copy the model again.") from error

    def save(self, folder: Path) -> None:
        write_bytes(folder / _FILE, self.model)

    def __len__(self) -> int:
        return len(self._processor)

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """The ids of each sentence, without START or END."""
        return self._processor.encode(list(sentences), num_threads=1)

    def decode(self, ids: Sequence[int]) -> str:
        return self._processor.decode(list(ids))

    def words(self, ids: Sequence[int]) -> tuple[list[str], np.ndarray]:
        """The words that the pieces spell, and a (words, pieces) matrix, 1 where a word has a piece."""
        words: list[str] = []
        owners = []
        for number, piece in zip(ids, self._processor.id_to_piece(list(ids)), strict=True):
            if not words or piece.startswith("▁") or number == END or words == ["<s>"]:
                words.append("")
            words[-1] += piece.removeprefix("▁")
            owners.append(len(words) - 1)
        return words, np.equal.outer(range(len(words)), owners).astype(np.float32)
