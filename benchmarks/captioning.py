"""How much of a captioner's score comes from the image? Scores finished runs beside two blind baselines.

    python benchmarks/captioning.py DATA RUN... [--split test]

With shuffled images, each image's captions are compared with what the model says of another; the figure is
the mean of five shuffles. The constant caption is the best that a search finds for the training split.
"""

import argparse
import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from teamdetr.captioning import Captioner
from teamdetr.captioning.data import open_dataset
from teamdetr.engine.folder import read_history
from teamdetr.text.bleu import bleu

Words = tuple[str, ...]

_SHUFFLES = 5
_STARTS = 20  # the search improves this many of the best real captions
_WORDS = 60  # and tries this many of the commonest words at each place


def phrases(words: Words) -> list[tuple[Words, int]]:
    """Each phrase of 1 to 4 words, with the number of this occurrence: BLEU matches repeats one for one."""
    counts = Counter(words[at : at + n] for n in range(1, 5) for at in range(len(words) - n + 1))
    return [(phrase, number) for phrase, count in counts.items() for number in range(count)]


def constant_scorer(references: Sequence[Sequence[Words]]) -> Callable[[Words], float]:
    """BLEU-4 of one caption given to every image, without a pass over the images for each candidate."""
    images_with = Counter(x for captions in references for x in set().union(*map(phrases, captions)))

    @cache
    def brevity(length: int) -> float:
        nearest = [min((abs(len(x) - length), len(x)) for x in captions)[1] for captions in references]
        return min(1.0, math.exp(1 - float(np.mean(nearest)) / length))

    def score(words: Words) -> float:
        if len(words) < 4:
            return 0.0
        matches = [0] * 4
        for occurrence in phrases(words):
            matches[len(occurrence[0]) - 1] += images_with[occurrence]
        precisions = [count / len(references) / (len(words) - n) for n, count in enumerate(matches)]
        return 100 * brevity(len(words)) * math.prod(precisions) ** 0.25

    return score


def best_constant(references: Sequence[Sequence[str]]) -> str:
    """Climbs from the best real captions by adding, changing or dropping a word at a time."""
    split = [[tuple(caption.split()) for caption in captions] for captions in references]
    score, real = constant_scorer(split), sorted({words for captions in split for words in captions})
    common = Counter(word for words in real for word in words).most_common(_WORDS)
    insertions = [(), *((word,) for word, _ in common)]

    def climb(words: Words) -> Words:
        places = [(at, at + dropped) for at in range(len(words) + 1) for dropped in (0, 1)]
        best = max((words[:a] + new + words[b:] for a, b in places for new in insertions), key=score)
        return climb(best) if score(best) > score(words) else words

    return " ".join(max(map(climb, sorted(real, key=score)[-_STARTS:]), key=score))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--split", default="test")
    options = parser.parse_args()

    splits = open_dataset(options.data)
    photos = splits.for_evaluation(options.split)[1]
    references = [photo.captions for photo in photos]
    print("| Model | Minutes | Epochs | BLEU-4 | With shuffled images |\n| --- | ---: | ---: | ---: | ---: |")
    for run in options.runs:
        captioner, last = Captioner.load(run), read_history(run)[-1]
        grids = captioner.backbone.extract([photo.path for photo in photos])
        random, shuffled = np.random.default_rng(0), []
        for _ in range(_SHUFFLES):
            order = random.permutation(len(photos))  # each takes its neighbour's image, so none keeps its own
            shuffled.append(captioner.score(grids[np.roll(order, 1)], [references[i] for i in order])[0])
        figures = [
            last["seconds"] / 60,
            last["epoch"],
            captioner.score(grids, references)[0],
            np.mean(shuffled),
        ]
        name = "attention" if captioner.config.architecture.attention else "plain"
        print(f"| `{name}` |" + "".join(f" {figure:.1f} |" for figure in figures))

    constant = best_constant([photo.captions for photo in splits.for_training("train", "val")[0]])
    score, signature = bleu([constant] * len(photos), references, tokenize="none", cased=False)
    print(f"| The best constant caption | | | {score:.1f} | |")
    print(f'\nThe constant is "{constant}". {len(photos):,} images; `{signature}`')


if __name__ == "__main__":
    main()
