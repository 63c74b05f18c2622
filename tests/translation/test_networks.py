import pytest
import torch

from benchmarks.marian import as_marian
from teamdetr.settings import build
from teamdetr.text.batches import pad
from teamdetr.text.search import beam_search
from teamdetr.text.vocabulary import END, PAD, START
from teamdetr.translation.architecture import MODELS, Architecture
from teamdetr.translation.translator import make_network

SOURCES = [[5, 6, 7, 8, 9, END], [10, 4, END], [7, END]]
TARGETS = torch.tensor([[START, 4, 5, 6], [START, 9, 8, 7], [START, 11, 11, 4]])
KINDS = ["transformer", "lstm-attention", "lstm"]


def network(kind, **changes):
    torch.manual_seed(0)
    return make_network(Architecture(kind=kind, width=16, layers=2, heads=2, hidden=24, **changes), 12).eval()


@pytest.mark.parametrize("kind", KINDS)
def test_padding_and_later_tokens_change_nothing(kind):
    model = network(kind)
    together = model(pad(SOURCES), TARGETS)
    for row, source in enumerate(SOURCES):
        torch.testing.assert_close(model(pad([source]), TARGETS[None, row, :3])[0], together[row, :3])


@pytest.mark.parametrize("kind", KINDS)
def test_cached_search_equals_reading_each_hypothesis_afresh(kind):
    model = network(kind)

    class Afresh:
        sources, targets = pad(SOURCES), torch.zeros(3, 0, dtype=torch.long)
        cached = model.begin(sources)

        def step(self, tokens):
            self.targets = torch.cat([self.targets, tokens.reshape(-1, 1)], dim=1)
            logits = model(self.sources, self.targets)[:, -1] @ model.embedding.weight.T
            torch.testing.assert_close(self.cached.step(tokens).flatten(0, 1), logits)
            return logits.view(*tokens.shape, -1)

        def select(self, hypotheses, inputs):
            self.sources, self.targets = self.sources[hypotheses], self.targets[hypotheses]
            self.cached.select(hypotheses, inputs)

    found = beam_search(Afresh(), [6, 2, 4], 3, torch.device("cpu"))
    assert found == beam_search(model.begin(pad(SOURCES)), [6, 2, 4], 3, torch.device("cpu"))


def test_the_transformer_equals_marian_with_the_same_weights():
    pytest.importorskip("transformers")
    model, sources = network("transformer", pre_norm=False), pad(SOURCES)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    theirs = as_marian(model)(sources, sources != PAD, TARGETS, output_attentions=True)
    torch.testing.assert_close(model(sources, TARGETS) @ model.embedding.weight.T, theirs.logits)
    maps = model.attention(sources, TARGETS)
    for kind in ("encoder", "decoder", "cross"):
        torch.testing.assert_close(maps[kind], torch.stack(theirs[f"{kind}_attentions"], dim=1))


@pytest.mark.parametrize("name", ["transformer-base", "transformer-big"])
def test_the_published_presets_are_as_large_as_pytorchs_transformer(name):
    width, heads = {"transformer-base": (512, 8), "transformer-big": (1024, 16)}[name]
    with torch.device("meta"):
        ours = make_network(build(Architecture, MODELS[name]["architecture"]), 100)
        theirs = torch.nn.Transformer(width, heads, 6, 6, 4 * width, batch_first=True)
    layers = [*theirs.encoder.layers.parameters(), *theirs.decoder.layers.parameters()]
    assert sum(p.numel() for p in ours.parameters()) == sum(p.numel() for p in layers) + 100 * width
    assert ours.encoder[0].attention.heads == heads
