"""3 × 3 convolutions in a quarter of the multiplications: Winograd's F(4 × 4, 3 × 3) (Lavin and Gray, 2016).

The output is cut into tiles of 4 × 4 cells, each of which reads 6 × 6 cells. With d those cells and g a
filter, the tile is Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A. Summed over channels, ⊙ is 36 matrix products. Bᵀ · B and
Aᵀ · A are short weighted sums of whole cells, which is what ``embedding_bag`` computes, at a CPU's full
speed. Maps are (N, C, H, W), channels-last; stride and padding are 1. T: tiles.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn import grad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

_LEAST_CHANNELS = 64  # with fewer, the transforms cost what is saved
_LEAST_TRAINED_CHANNELS = 128
_TILE_COUNTS = range(40, 40_000)  # with fewer, the filters' transform costs more; the tables take 6 kB a tile
_TILE = 4
_WINDOW = 6
_PRODUCTS = _WINDOW**2
_POINTS = np.array([0, 0.5**0.5, -(0.5**0.5), 2**0.5, -(2**0.5)])  # and ∞; these round less than ±1, ±2


def _evaluation(terms: int) -> np.ndarray:
    """(6, terms): from a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_A, _G = _evaluation(_TILE), _evaluation(3)
_B = np.linalg.inv(_evaluation(_WINDOW)).round(12)


class _Sums(NamedTuple):
    """A sparse matrix. Its row r has the entries from ``starts[r]`` up to the next row's start."""

    columns: Tensor
    starts: Tensor
    weights: Tensor

    @classmethod
    def build(cls, columns: np.ndarray, lengths: np.ndarray, weights: np.ndarray) -> "_Sums":
        starts = (lengths.cumsum() - lengths).astype(np.int32)
        return cls(*map(torch.from_numpy, (columns, starts, weights)))

    def of(self, rows: Tensor) -> Tensor:
        return F.embedding_bag(self.columns, rows, self.starts, mode="sum", per_sample_weights=self.weights)


def is_faster(maps: Tensor, conv: nn.Conv2d) -> bool:
    """Whether it can compute this convolution, and is worth it."""
    geometry = (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups)
    if geometry != ((3, 3), (1, 1), (1, 1), (1, 1), 1) or not maps.is_cpu or maps.dtype != torch.float32:
        return False
    # Operation counters and torch.func must see an ordinary convolution.
    is_watched = is_in_torch_dispatch_mode() or torch._C._are_functorch_transforms_active()
    if is_watched or torch.is_autocast_enabled("cpu"):
        return False
    least_channels = _LEAST_TRAINED_CHANNELS if torch.is_grad_enabled() else _LEAST_CHANNELS
    return conv.in_channels >= least_channels and len(maps) * tile_count(*maps.shape[2:]) in _TILE_COUNTS


def tile_count(height: int, width: int) -> int:
    return -(-height // _TILE) * -(-width // _TILE)


def transform_filters(weight: Tensor) -> Tensor:
    """G g Gᵀ: from (out, in, 3, 3) to (36, in, out)."""
    return _per_filter(np.kron(_G, _G), weight.flatten(2).mT).permute(1, 2, 0)


def convolve(maps: Tensor, filters: Tensor) -> Tensor:
    """With filters that are transformed already. It has no gradient."""
    count, _, height, width = maps.shape
    products = torch.bmm(_into_tiles(maps, "window"), filters)
    cells = _gathering(count, height, width).of(products.flatten(0, 1))
    # Detached, since autograd forbids changing in place a view that a Function returns.
    return cells.view(count, height, width, -1).permute(0, 3, 1, 2).detach()


class Convolution(torch.autograd.Function):
    """``apply(maps, weight)``, whose two gradients are computed in the same way. It saves only its inputs."""

    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(maps, weight)
        return convolve(maps, transform_filters(weight))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:  # type: ignore[override]
        maps, weight = context.saved_tensors
        if torch.is_grad_enabled():  # a second derivative is wanted
            return (
                grad.conv2d_input(maps.shape, weight, gradient, padding=1),
                grad.conv2d_weight(maps, weight.shape, gradient, padding=1),
            )
        of_maps = of_weight = None
        if context.needs_input_grad[0]:
            of_maps = convolve(gradient, transform_filters(weight.flip(2, 3)).mT)
        if context.needs_input_grad[1]:
            of_filters = torch.bmm(_into_tiles(gradient, "tile").mT, _into_tiles(maps, "window"))
            of_weight = _per_filter(np.kron(_G, _G).T, of_filters.transpose(0, 1)).mT.unflatten(2, (3, 3))
        return of_maps, of_weight


def _per_filter(matrix: np.ndarray, filters: Tensor) -> Tensor:
    return torch.bmm(filters.new_tensor(matrix).expand(len(filters), -1, -1), filters)


def _into_tiles(maps: Tensor, reach: str) -> Tensor:
    """(36, T, C): Bᵀ d B of each tile's "window", or A d Aᵀ of the "tile" itself."""
    count, channels, height, width = maps.shape
    cells = maps.permute(0, 2, 3, 1).reshape(-1, channels)
    return _spreading(count, height, width, reach).of(cells).view(-1, _PRODUCTS, channels).transpose(0, 1)


@lru_cache(maxsize=8)
def _spreading(count: int, height: int, width: int, reach: str) -> _Sums:
    matrix, first = (_B.T, -1) if reach == "window" else (_A, 0)
    both = np.kron(matrix, matrix).astype(np.float32)
    product, cell = both.nonzero()
    down, across = np.divmod(cell.astype(np.int32), matrix.shape[1])
    y = np.arange(first, height + first, _TILE, dtype=np.int32)[:, None, None] + down
    x = np.arange(first, width + first, _TILE, dtype=np.int32)[:, None] + across
    weights = both[product, cell] * ((y >= 0) & (y < height)) * ((x >= 0) & (x < width))  # zero padding
    columns = y.clip(0, height - 1) * width + x.clip(0, width - 1)
    lengths = np.tile(np.bincount(product), tile_count(height, width))
    return _Sums.build(*_repeat(count, height * width, columns.ravel(), lengths, weights.ravel()))


@lru_cache(maxsize=8)
def _gathering(count: int, height: int, width: int) -> _Sums:
    """Aᵀ · A, from products (36 · T, C) to cells. It is worked out for one row of tiles, then repeated."""
    across, tiles = tile_count(1, width), tile_count(height, width)
    y, x = np.divmod(np.arange(_TILE * width), width)
    both = np.kron(_A.T, _A.T).astype(np.float32)[y * _TILE + x % _TILE]
    cell, product = both.nonzero()
    columns = (product * (count * tiles) + x[cell] // _TILE).astype(np.int32)
    columns, lengths, weights = _repeat(
        tiles // across, across, columns, np.bincount(cell), both[cell, product]
    )
    lengths = lengths[: height * width]  # the last tiles may reach below the map
    entries = lengths.sum()
    return _Sums.build(*_repeat(count, tiles, columns[:entries], lengths, weights[:entries]))


def _repeat(count: int, step: int, columns: Any, lengths: Any, weights: Any) -> tuple[Any, Any, Any]:
    """The same rows ``count`` times, each time with columns that lie ``step`` further."""
    shifts = np.arange(0, count * step, step, dtype=np.int32)[:, None]
    return (shifts + columns).ravel(), np.tile(lengths, count), np.tile(weights, count)
