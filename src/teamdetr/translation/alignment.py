"""A translation's attention between words, and its pictures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from teamdetr.files import PathLike
from teamdetr.taskkit.pictures import picture
from teamdetr.text.vocabulary import END, START, Vocabulary


@dataclass(frozen=True, kw_only=True)
class Alignment:
    """What ``Translator.align`` returns. Rows attend to columns, and each row sums to 1.

    >>> from teamdetr.translation import Translator
    >>> alignment = Translator.load("runs/en-de").align("one two", "eins zwei")
    >>> alignment.source, alignment.target, alignment.weights.shape
    (['one', 'two', '</s>'], ['eins', 'zwei', '</s>'], (3, 3))
    """

    source: list[str]  # words, then </s>
    target: list[str]  # words, then </s>
    weights: np.ndarray  # (target, source): where the model looked as it wrote each word
    encoder: np.ndarray | None  # (layers, heads, source, source); the Transformer only
    decoder: np.ndarray | None  # (layers, heads, target, target), over <s> and the words

    @classmethod
    def of_pieces(
        cls,
        vocabulary: Vocabulary,
        source: Sequence[int],
        target: Sequence[int],
        maps: Mapping[str, np.ndarray],
    ) -> "Alignment":
        """Merge a model's ``maps``: a word receives the sum of its pieces and gives their mean."""
        source_words, sources = vocabulary.words([*source, END])
        target_words, written = vocabulary.words([*target, END])
        _, read = vocabulary.words([START, *target])

        def merge(weights: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            return rows / rows.sum(axis=1, keepdims=True) @ weights @ columns.T

        # A Transformer's last layer but one aligns best (Garg et al., 2019).
        aligning = maps["cross"][-2:][0].mean(axis=0)
        return cls(
            source=source_words,
            target=target_words,
            weights=merge(aligning, written, sources),
            encoder=merge(maps["encoder"], sources, sources) if "encoder" in maps else None,
            decoder=merge(maps["decoder"], read, read) if "decoder" in maps else None,
        )

    def draw(self, folder: PathLike, name: str = "sentence") -> None:
        """Save NAME-alignment.png and, of a Transformer, NAME-encoder.png and NAME-decoder.png."""
        size = _inches(self.source, 0.3), _inches(self.target, 0.3)
        with picture(Path(folder) / f"{name}-alignment.png", *size) as figure:
            _draw_matrix(figure.subplots(), self.weights, self.target, self.source)

        sides = (
            ("encoder", self.encoder, self.source),
            ("decoder", self.decoder, ["<s>", *self.target[:-1]]),
        )
        for side, weights, words in sides:
            if weights is None:
                continue
            layers, heads = weights.shape[:2]
            inches = min(_inches(words, 0.17), 48 / max(layers, heads))
            with picture(Path(folder) / f"{name}-{side}.png", inches * heads, inches * layers) as figure:
                for (layer, head), axes in np.ndenumerate(figure.subplots(layers, heads, squeeze=False)):
                    rows = words if head == 0 else []
                    columns = words if layer == layers - 1 else []
                    _draw_matrix(axes, weights[layer, head], rows, columns)
                    axes.set_title(f"layer {layer + 1}, head {head + 1}")


def _inches(words: Sequence[str], each: float) -> float:
    return min(1 + each * len(words), 30)


def _draw_matrix(axes: Any, weights: np.ndarray, rows: Sequence[str], columns: Sequence[str]) -> None:
    axes.imshow(weights, cmap="Blues", vmin=0, vmax=1)
    axes.set_yticks(range(len(rows)), rows)
    axes.set_xticks(range(len(columns)), columns, rotation=90)
