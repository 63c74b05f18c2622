"""Corpus BLEU, computed by sacreBLEU."""

from collections.abc import Sequence
from itertools import zip_longest

from teamdetr.extras import require


def bleu(
    hypotheses: Sequence[str], references: Sequence[Sequence[str]], tokenize: str = "13a", cased: bool = True
) -> tuple[float, str]:
    """BLEU-4 from 0 to 100, and sacreBLEU's signature. Each hypothesis has one or more references."""
    metric = require("sacrebleu", "text").BLEU(lowercase=not cased, tokenize=tokenize, force=True)
    score = metric.corpus_score(list(hypotheses), list(zip_longest(*references)))
    return min(score.score, 100.0), str(metric.get_signature())  # rounding can pass 100
