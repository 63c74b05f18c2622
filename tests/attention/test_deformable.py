import itertools
import math

import pytest
import torch

from teamdetr.attention.deformable import DeformableAttention

SHAPES = [(3, 5), (2, 1)]


def bilinear(grid, x, y):
    """grid (height, width, channels) at cell coordinates; zero outside."""
    total = torch.zeros(grid.shape[-1])
    for row, column in itertools.product(range(grid.shape[0]), range(grid.shape[1])):
        total += max(0, 1 - abs(x - column)) * max(0, 1 - abs(y - row)) * grid[row, column]
    return total


@pytest.mark.parametrize("reference_size", [2, 4])
@torch.no_grad()
def test_equals_a_loop_over_every_sample(reference_size):
    torch.manual_seed(0)
    heads, points = 3, 2
    layer = DeformableAttention(12, heads, len(SHAPES), points)
    for parameter in layer.parameters():
        parameter.normal_(std=0.3)
    query, cells, reference = (
        torch.randn(2, 3, 12),
        torch.randn(2, 17, 12),
        torch.rand(2, 3, 2, reference_size),
    )
    is_padding = torch.rand(2, 17) < 0.2

    values = (layer.value(cells) * ~is_padding[..., None]).view(2, 17, heads, 4).split([15, 2], dim=1)
    offsets = layer.offsets(query).view(2, 3, heads, 2, points, 2)
    weights = layer.weights(query).view(2, 3, heads, -1).softmax(-1).view(2, 3, heads, 2, points)
    mixed = torch.zeros(2, 3, heads, 4)
    for b, q, h, k, p in itertools.product(*map(range, weights.shape)):
        size, around = torch.tensor(SHAPES[k][::-1]), reference[b, q, k]
        step = around[2:] / (2 * points) if reference_size == 4 else 1 / size
        x, y = ((around[:2] + offsets[b, q, h, k, p] * step) * size - 0.5).tolist()
        mixed[b, q, h] += weights[b, q, h, k, p] * bilinear(values[k][b, :, h].view(*SHAPES[k], 4), x, y)
    torch.testing.assert_close(
        layer(query, reference, cells, SHAPES, is_padding), layer.out(mixed.flatten(2))
    )


def test_points_start_fanned_out_with_equal_weights():
    layer = DeformableAttention(16, heads=8, levels=1, points=4)
    box = torch.tensor([0.5, 0.5, 0.4, 0.4]).view(1, 1, 1, 4)
    points, weights = layer.locate(torch.randn(1, 1, 16), box, [(9, 9)])
    offsets = points[0, 0, :, 0] - 0.5
    torch.testing.assert_close(offsets.abs().amax(-1), torch.tensor([0.05, 0.1, 0.15, 0.2]).expand(8, 4))
    angles = torch.atan2(offsets[:, -1, 1], offsets[:, -1, 0]) % (2 * math.pi)
    torch.testing.assert_close(angles, torch.arange(8) * math.pi / 4)
    assert (weights == 0.25).all()
