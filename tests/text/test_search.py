import itertools

import pytest
import torch

from teamdetr.errors import InputError
from teamdetr.text.search import beam_search
from teamdetr.text.vocabulary import END, START

WORDS = (4, 5, 6)
CPU = torch.device("cpu")


class Trigrams:
    """A random table of next-token logits for each input, looked up by the last two tokens."""

    def __init__(self, inputs, seed):
        self.tables = 2 * torch.randn(inputs, 7, 7, 7, generator=torch.Generator().manual_seed(seed))
        self.before = torch.zeros(inputs, dtype=torch.long)

    def step(self, tokens):
        before, self.before = self.before.view_as(tokens), tokens.flatten()
        return self.tables[torch.arange(len(tokens))[:, None], before, tokens]

    def select(self, hypotheses, inputs):
        self.before = self.before[hypotheses]
        self.tables = self.tables if inputs is None else self.tables[inputs]


def log_probability(table, ids):
    tokens = [0, START, *ids, END]
    return sum(table[tokens[i], tokens[i + 1]].log_softmax(0)[tokens[i + 2]] for i in range(len(ids) + 1))


@pytest.mark.parametrize("seed", range(4))
def test_a_wide_beam_finds_the_likeliest_of_all_sentences(seed):
    limits, tables = [3, 1, 4], Trigrams(3, seed).tables
    found = beam_search(Trigrams(3, seed), limits, 200, CPU, length_power=0)
    for ids, limit, table in zip(found, limits, tables, strict=True):
        every = [x for length in range(1, limit + 1) for x in itertools.product(WORDS, repeat=length)]
        assert tuple(ids) == max(every, key=lambda x: log_probability(table, x))


def test_a_beam_of_one_is_greedy():
    found = beam_search(Trigrams(20, 0), [6] * 20, 1, CPU)
    for ids, table in zip(found, Trigrams(20, 0).tables, strict=True):
        tokens = [0, START]
        while len(tokens) < 8:
            allowed = WORDS if len(tokens) == 2 else (END, *WORDS)
            if (token := max(allowed, key=lambda t: table[tokens[-2], tokens[-1], t])) == END:
                break
            tokens.append(token)
        assert ids == tokens[2:]


def test_dividing_by_the_length_favours_longer_sentences():
    short, long = (beam_search(Trigrams(30, 1), [8] * 30, 3, CPU, power) for power in (0, 1))
    assert sum(map(len, long)) > sum(map(len, short))


def test_an_empty_beam_is_refused():
    with pytest.raises(InputError, match="at least 1"):
        beam_search(Trigrams(1, 0), [3], 0, CPU)
