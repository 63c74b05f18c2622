import math

import pytest
import torch
from torch import nn

from teamdetr.attention import (
    AdditiveAttention,
    EncoderLayer,
    FeedForward,
    KeyValueCache,
    LearnedPositions,
    MultiHeadAttention,
    SinePositions,
    attend,
    causal_mask,
    sine,
)
from teamdetr.attention.layers import Dropout

PADDING = torch.tensor([[False] * 5, [False] * 3 + [True] * 2])


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def copy_attention(ours, theirs):
    maps = (ours.query, ours.key, ours.value)
    for linear in (*maps, ours.output):
        nn.init.normal_(linear.bias)
    theirs.in_proj_weight.data = torch.cat([linear.weight.data for linear in maps])
    theirs.in_proj_bias.data = torch.cat([linear.bias.data for linear in maps])
    theirs.out_proj.load_state_dict(ours.output.state_dict())


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("padding", [None, PADDING])
@pytest.mark.parametrize("mask_shape", [None, (4, 5), (2, 4, 5)])
def test_multi_head_attention_equals_pytorchs(need_weights, padding, mask_shape):
    ours, theirs = MultiHeadAttention(12, 3), nn.MultiheadAttention(12, 3, batch_first=True)
    copy_attention(ours, theirs)
    query, key, value = torch.randn(2, 4, 12), torch.randn(2, 5, 12), torch.randn(2, 5, 12)
    mask = their_mask = None
    if mask_shape:
        mask = torch.rand(mask_shape) < 0.4
        mask[..., 0] = False
        their_mask = mask.expand(2, 4, 5).repeat_interleave(3, dim=0)

    mixed, weights = ours(query, key, value, padding, mask, need_weights=need_weights)

    expected = theirs(query, key, value, padding, attn_mask=their_mask, average_attn_weights=False)
    torch.testing.assert_close(mixed, expected[0])
    torch.testing.assert_close(weights, expected[1] if need_weights else None)


@pytest.mark.parametrize("need_weights", [False, True])
def test_queries_and_keys_may_be_wider_than_values(need_weights):
    q, k, v = torch.randn(1, 3, 8), torch.randn(1, 5, 8), torch.randn(1, 5, 4)
    heads = [
        (q[0, :, 4 * m : 4 * m + 4] @ k[0, :, 4 * m : 4 * m + 4].T / 2).softmax(-1)
        @ v[0, :, 2 * m : 2 * m + 2]
        for m in range(2)
    ]
    torch.testing.assert_close(attend(q, k, v, 2, need_weights=need_weights)[0][0], torch.cat(heads, dim=1))


@pytest.mark.parametrize("need_weights", [False, True])
def test_a_query_with_no_keys_gets_zeros_and_finite_gradients(need_weights):
    x = torch.randn(1, 3, 4, requires_grad=True)
    mixed, _ = attend(x, x, x, 2, torch.ones(1, 3, dtype=torch.bool), need_weights=need_weights)
    mixed.sum().backward()
    assert not mixed.any()
    assert x.grad.isfinite().all()


def test_asking_for_the_weights_leaves_a_prediction_the_same_to_the_last_bit():
    q, k, v = torch.randn(3, 2, 50, 32)
    assert attend(q, k, v, 4, need_weights=True)[0].equal(attend(q, k, v, 4)[0])


def test_the_mix_has_a_gradient_with_respect_to_the_weights():
    q, k, v = torch.randn(3, 1, 5, 4, requires_grad=True)
    mixed, weights = attend(q, k, v, 1, need_weights=True)
    (gradient,) = torch.autograd.grad(mixed.sum(), weights)
    torch.testing.assert_close(gradient[0, 0], v[0].sum(-1).expand(5, 5))


def test_decoding_with_a_cache_equals_masked_attention():
    layer, x, cache = MultiHeadAttention(8, 2), torch.randn(2, 5, 8), KeyValueCache()
    expected, _ = layer(x, x, x, mask=causal_mask(5))

    steps = [layer(token, token, token, cache=cache)[0] for token in x.split(1, dim=1)]
    torch.testing.assert_close(torch.cat(steps, dim=1), expected)
    cache.select(torch.tensor([1, 1, 0]))
    torch.testing.assert_close(layer(x[[1, 1, 0], -1:], None, None, cache=cache)[0], expected[[1, 1, 0], -1:])


@pytest.mark.parametrize("pre_norm", [False, True])
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_encoder_layer_equals_pytorchs(pre_norm, activation):
    ours = EncoderLayer(12, 3, 20, activation, dropout=0.5, pre_norm=pre_norm).eval()
    theirs = nn.TransformerEncoderLayer(12, 3, 20, 0.0, activation, batch_first=True, norm_first=pre_norm)
    copy_attention(ours.attention, theirs.self_attn)
    nn.init.normal_(ours.norm1.weight)
    theirs.linear1, theirs.linear2 = ours.feed_forward.linear1, ours.feed_forward.linear2
    theirs.norm1, theirs.norm2 = ours.norm1, ours.norm2
    x = torch.randn(2, 5, 12)
    torch.testing.assert_close(ours(x, padding=PADDING)[0], theirs(x, src_key_padding_mask=PADDING))


def test_position_moves_the_weights_but_is_not_among_the_values():
    layer, x, position = EncoderLayer(8, 2, 16), torch.randn(1, 1, 8).expand(1, 4, 8), torch.randn(4, 8)
    plain, uniform = layer(x, need_weights=True)
    placed, weights = layer(x, position, need_weights=True)
    assert not torch.allclose(weights, uniform)
    torch.testing.assert_close(placed, plain)  # all values are equal, so any weights give the same mix


def test_prelu_starts_with_one_slope_of_a_quarter():
    layer, x = FeedForward(4, 6, "prelu"), torch.randn(3, 4)
    hidden = layer.linear1(x)
    torch.testing.assert_close(layer(x), layer.linear2(torch.where(hidden > 0, hidden, hidden / 4)))


def test_additive_attention_follows_its_equations():
    layer, context, inputs = AdditiveAttention(3, 4, 6), torch.randn(2, 3), torch.randn(2, 5, 4)
    mixed, weights = layer(context, inputs, PADDING)

    w_c, w_y, w = layer.context.weight, layer.input.weight, layer.score.weight[0]
    s = torch.stack([w @ torch.tanh(w_c @ context[1] + w_y @ y) for y in inputs[1, :3]]).softmax(0)
    torch.testing.assert_close(weights[1], torch.cat([s, torch.zeros(2)]))
    torch.testing.assert_close(mixed[1], s @ inputs[1, :3])
    many, _ = layer(torch.stack([context + 1, context], dim=1), inputs, PADDING, layer.input(inputs))
    torch.testing.assert_close(many[:, 1], mixed)


def test_sines_follow_their_formula():
    def formula(angle, temperature):
        return [f(angle / temperature ** (2 * i / 6)) for i in range(3) for f in (math.sin, math.cos)]

    assert sine(torch.tensor(0.3), 6, 20).tolist() == pytest.approx(formula(0.6 * math.pi, 20), abs=1e-6)
    positions = SinePositions(6)(torch.zeros(1, 4, 6), start=5)
    assert positions[2].tolist() == pytest.approx(formula(7, 10000), abs=1e-6)


def test_learned_positions_train_and_refuse_a_longer_sequence():
    positions = LearnedPositions(5, 2)
    positions(torch.zeros(1, 2, 2), start=1).sum().backward()
    assert positions.weight.grad[:, 0].tolist() == [0, 1, 1, 0, 0]
    with pytest.raises(ValueError, match="only 5"):
        positions(torch.zeros(1, 2, 2), start=4)


@pytest.mark.slow
def test_encoder_layer_exports_to_onnx_with_a_dynamic_batch(tmp_path):
    runtime = pytest.importorskip("onnxruntime")

    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = EncoderLayer(8, 2, 16)

        def forward(self, x, padding):
            return self.layer(x, sine(x[..., 0], 8), padding, causal_mask(5))[0]

    model, path, batch = Encoder().eval(), tmp_path / "layer.onnx", {0: torch.export.Dim.DYNAMIC}
    torch.onnx.export(model, (torch.randn(2, 5, 8), PADDING), path, dynamic_shapes=(batch, batch))
    x, padding = torch.randn(3, 5, 8), PADDING[[0, 1, 1]]
    (found,) = runtime.InferenceSession(path).run(None, {"x": x.numpy(), "padding": padding.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), model(x, padding))


def test_dropout_drops_its_share_evenly_and_keeps_the_mean():
    layer, x = Dropout(0.3), torch.ones(5001, 7, requires_grad=True)
    dropped = layer(x)
    dropped.sum().backward()
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.7], rel=1e-4)
    lanes = (dropped == 0).flatten()[:35000].view(-1, 4).float().mean(dim=0)  # four entries share a draw
    assert lanes.tolist() == pytest.approx([0.3] * 4, abs=0.02)
    assert torch.equal(x.grad, dropped)
    assert torch.equal(layer.eval()(x), x)
