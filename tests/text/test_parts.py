import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from teamdetr.errors import InputError
from teamdetr.text.batches import TokenBatches
from teamdetr.text.bleu import bleu
from teamdetr.text.task import token_loss
from teamdetr.text.vocabulary import END, START, Vocabulary

SENTENCES = ["Zwei Bären üben.", "Ein Bär übt, 3 sehen zu!"]


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_token_loss_and_its_gradients_equal_pytorchs(smoothing):
    torch.manual_seed(0)
    inputs = [torch.randn(rows, 8, dtype=torch.float64, requires_grad=True) for rows in (600, 30)]
    targets = torch.randint(30, (600,))
    ours = token_loss(*inputs, targets, smoothing) / 600
    theirs = F.cross_entropy(inputs[0] @ inputs[1].T, targets, label_smoothing=smoothing)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, inputs), torch.autograd.grad(theirs, inputs))


@given(st.lists(st.integers(1, 30), min_size=1, max_size=60), st.integers(1, 80), st.integers(0, 3))
def test_an_epoch_holds_each_sentence_once_within_the_token_limit(lengths, tokens, epoch):
    stream = TokenBatches(lengths, tokens)
    batches = [stream.sentences(7, epoch * len(stream) + number) for number in range(len(stream))]
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    assert all(len(batch) == 1 or len(batch) * max(lengths[i] for i in batch) <= tokens for batch in batches)
    assert TokenBatches(lengths, tokens).sentences(7, epoch * len(stream)) == batches[0]


def test_batch_mates_change_with_the_epoch_and_the_seed():
    stream = TokenBatches([5] * 40, 50)
    assert len({frozenset(stream.sentences(seed, position)) for seed in (0, 1) for position in (0, 4)}) == 4


def test_a_vocabulary_restores_text_and_finds_its_words(tmp_path):
    Vocabulary.learn(SENTENCES, 40).save(tmp_path)
    vocabulary = Vocabulary.load(tmp_path)
    assert vocabulary.model == Vocabulary.learn(SENTENCES, 40).model
    assert [vocabulary.decode(ids) for ids in vocabulary.encode(SENTENCES)] == SENTENCES

    words, pieces = vocabulary.words([START, *vocabulary.encode(SENTENCES)[0], END])
    assert words == ["<s>", "Zwei", "Bären", "üben.", "</s>"]
    assert pieces.sum(axis=1)[1:-1].tolist() == [len(ids) for ids in vocabulary.encode(words[1:-1])]


def test_a_vocabulary_smaller_than_the_alphabet_is_refused():
    with pytest.raises(InputError, match="vocabulary_size"):
        Vocabulary.learn(SENTENCES, 10)


def test_bleu_of_a_worked_example_with_unequal_numbers_of_references():
    score, signature = bleu(["a b c d e", "p q r s"], [["a b c d x", "y y y d e"], ["p q r s"]])
    assert score == pytest.approx(100 * math.prod([9 / 9, 7 / 7, 4 / 5, 2 / 3]) ** 0.25)
    assert "tok:13a" in signature
