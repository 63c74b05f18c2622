"""The point-cloud classifier. B: clouds, N: points, G: neighbourhoods, K: points in one, D: width."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from teamdetr.attention import AdditiveAttention, EncoderLayer
from teamdetr.attention.layers import Dropout
from teamdetr.taskkit.training import check_numbers

_OFFSET_GAIN = 5.0  # a neighbourhood spans about a fifth of the cloud; this evens out the two kinds of input


@dataclass(frozen=True, kw_only=True)
class Architecture:
    points: int = 512  # drawn from each cloud
    neighbourhoods: int = 32
    neighbours: int = 24  # points in a neighbourhood
    local_width: int = 32
    width: int = 96
    heads: int = 4
    layers: int = 2  # of self-attention between neighbourhoods
    dropout: float = 0.1

    def __post_init__(self) -> None:
        check_numbers(self)
        if self.width % self.heads:
            raise ValueError(f"width must be a multiple of heads ({self.heads}); got {self.width}.")


def normalise(cloud: np.ndarray) -> np.ndarray:
    """Centred on its mean and scaled to the unit sphere, as float32."""
    centred = cloud - cloud.mean(axis=0)
    return (centred / (np.linalg.norm(centred, axis=1).max() or 1.0)).astype(np.float32)


def draw_points(cloud: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """``count`` of the points. None is repeated before all are used."""
    return cloud[np.resize(random.permutation(len(cloud)), count)]


def prepare(cloud: np.ndarray, count: int) -> np.ndarray:
    """What the network sees of a cloud. Sorting first makes it the same for any order of the points."""
    ordered = cloud[np.lexsort(cloud.T)].astype(np.float64)
    return normalise(draw_points(ordered, count, np.random.default_rng(0)))


@torch.no_grad()
def find_neighbourhoods(points: Tensor, count: int, size: int) -> Tensor:
    """Indices (B, G, K) of the points nearest to each of G centres.

    The first centre is the point farthest from the origin; each later one is farthest from those before.
    """
    axes = points.transpose(1, 2).contiguous()
    rows = torch.arange(len(points), device=points.device)
    gaps = axes.square().sum(dim=1)
    distances = []
    for number in range(min(count, points.shape[1])):
        distances.append((axes - points[rows, gaps.argmax(dim=1), :, None]).square_().sum(dim=1))
        gaps = torch.minimum(gaps, distances[-1]) if number else distances[0]
    return torch.stack(distances, dim=1).topk(min(size, points.shape[1]), largest=False, sorted=False).indices


class AttentionPooling(nn.Module):
    """Additive attention with a learned context: a weighted mean of a set."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.context = nn.Parameter(torch.zeros(1, width))
        self.attention = AdditiveAttention(width, width, width // 2)

    def forward(self, members: Tensor) -> tuple[Tensor, Tensor]:
        return self.attention(self.context, members)


class PointNetwork(nn.Module):
    """Self-attention and pooling within each neighbourhood, then the same between neighbourhoods."""

    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        self.architecture = architecture
        local = architecture.local_width
        width = architecture.width
        heads = architecture.heads
        self.embed = _perceptron(6, local, local)
        self.local_layer = EncoderLayer(local, 1, 2 * local, pre_norm=True)
        self.local_pooling = AttentionPooling(local)
        self.widen = _perceptron(local, width, width)
        self.place = _perceptron(3, width, width)
        self.layers = nn.ModuleList(
            EncoderLayer(
                width, heads, 2 * width, dropout=architecture.dropout, inner_dropout=0, pre_norm=True
            )
            for _ in range(architecture.layers)
        )
        self.norm = nn.LayerNorm(width)
        self.pooling = AttentionPooling(width)
        self.head = nn.Sequential(Dropout(architecture.dropout), nn.Linear(width, classes))

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """For points (B, N, 3) in the unit sphere: logits (B, classes) and each point's weight (B, N).

        A point's weight is its share in its neighbourhoods times their share in the cloud; they sum to 1.
        """
        members = find_neighbourhoods(points, self.architecture.neighbourhoods, self.architecture.neighbours)
        patches = points[torch.arange(len(points), device=points.device)[:, None, None], members]
        centres = patches.mean(dim=2, keepdim=True)
        features = torch.cat([patches, _OFFSET_GAIN * (patches - centres)], dim=-1)  # (B, G, K, 6)
        local, _ = self.local_layer(self.embed(features.flatten(0, 1)))
        pooled, local_weights = self.local_pooling(local)

        tokens = self.widen(pooled).unflatten(0, members.shape[:2]) + self.place(centres[:, :, 0])
        for layer in self.layers:
            tokens, _ = layer(tokens)
        cloud, weights = self.pooling(self.norm(tokens))

        shares = (weights[..., None] * local_weights.view(members.shape)).detach().flatten(1)
        of_points = shares.new_zeros(points.shape[:2]).scatter_add_(1, members.flatten(1), shares)
        return self.head(cloud), of_points


def _perceptron(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.LayerNorm(hidden), nn.ReLU(), nn.Linear(hidden, outputs)
    )
