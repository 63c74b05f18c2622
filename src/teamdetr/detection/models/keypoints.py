"""Keypoints for each query: a heat map for each point on a grid over the box, then a correction.

The correction reads a finer map where the point lies, and also scores whether it is in view. Places are in
the box's own frame, from -1 to 1. B: images, M: queries, K: points, G: cells of the grid, C: channels.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.detection.core.skeleton import DEFAULT_SIGMA
from teamdetr.detection.models.heads import ColumnHead, HeadInputs
from teamdetr.detection.models.layers import MLP
from teamdetr.detection.models.regions import Regions, of_objects, square_grid
from teamdetr.detection.models.structures import Assignment, Outputs, Targets

_CHANNELS = 48  # on the grid
_FINE_CHANNELS = 12
_SIDE = 12  # of the grid
_REACH = 1.2  # of the grid, in half-sides of the box
_CELL = 2 * _REACH / _SIDE
_SPREAD = 0.6 * _CELL  # the standard deviation of a target's heat
_SHARPENING = 3.0  # so that a point with two likely places takes the likelier, not their middle
_TRAINED_REGIONS = 8  # of an image, if it has fewer objects
_HEAT_WEIGHT = 0.5
_LOSS_WEIGHT = 1.0


class _Guess(NamedTuple):
    heat: Tensor  # (B, M, G, K) logits
    votes: Tensor  # (B, M, G, K, 2) where each cell says that the point is
    places: Tensor  # (B, M, K, 2) after the correction
    in_view: Tensor  # (B, M, K) logits


class Mixer(nn.Module):
    """Each cell hears from its neighbours and from the whole grid, which tells left from right."""

    def __init__(self) -> None:
        super().__init__()
        self.near = nn.Conv2d(_CHANNELS, _CHANNELS, 3, padding=1, groups=_CHANNELS)
        self.far = MLP(_SIDE**2, _CHANNELS, _SIDE**2)
        self.norm = nn.LayerNorm(_CHANNELS)
        self.mix = MLP(_CHANNELS, _CHANNELS, _CHANNELS)

    def forward(self, cells: Tensor) -> Tensor:
        """(B·M, G, C), and the same."""
        near = self.near(cells.unflatten(1, (_SIDE, _SIDE)).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        far = self.far(cells.transpose(1, 2)).transpose(1, 2)
        return cells + self.mix(self.norm(near.flatten(1, 2) + far))


class KeypointHead(ColumnHead):
    """It predicts (B, Q, K, 3): x and y as shares of the image, and the probability of being in view."""

    grid: Tensor
    patch: Tensor

    def __init__(self, config: Any, channels: int) -> None:
        super().__init__()
        width = config.width
        self.count = config.num_keypoints
        self.detail = nn.Linear(channels, width)
        self.coarse = nn.Linear(width, _CHANNELS)
        self.fine = nn.Linear(width, 4 * _FINE_CHANNELS)
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, _CHANNELS)
        self.place = MLP(2, _CHANNELS, _CHANNELS)
        self.mixers = nn.Sequential(Mixer(), Mixer(), nn.LayerNorm(_CHANNELS))
        self.heat = nn.Linear(_CHANNELS, self.count)
        self.votes = nn.Linear(_CHANNELS, 2 * self.count)
        self.kinds = nn.Embedding(self.count, _CHANNELS)
        self.around = nn.Linear(9 * _FINE_CHANNELS + 1, _CHANNELS)
        self.correction = MLP(_CHANNELS, 2 * _CHANNELS, 3)
        self.expected = nn.Linear(width, self.count)
        for parameter in (*self.votes.parameters(), *self.correction.layers[-1].parameters()):
            nn.init.zeros_(parameter)
        self.register_buffer("grid", square_grid(_SIDE, _REACH), persistent=False)
        self.register_buffer("patch", square_grid(3, _CELL), persistent=False)

    def forward(self, inputs: HeadInputs) -> Regions:
        features = inputs.features
        cells = inputs.cells.unflatten(1, features.shape[2:])
        hidden = (self.detail(features.permute(0, 2, 3, 1)) + cells).relu_()
        coarse = self.coarse(hidden).permute(0, 3, 1, 2)
        fine = F.pixel_shuffle(self.fine(hidden).permute(0, 3, 1, 2), 2)  # twice as high and wide
        return Regions.of(inputs, self.norm(inputs.content), coarse, fine)

    def predict(self, state: Regions) -> Tensor:
        guess = self._guess(state)
        return torch.cat([_in_image(guess.places, state.boxes), guess.in_view.sigmoid()[..., None]], dim=-1)

    def loss(
        self, state: Regions, outputs: Outputs, assignment: Assignment, targets: Sequence[Targets]
    ) -> Tensor:
        """Hidden points teach their place, as seen ones do. Unlabelled ones teach only "not in view"."""
        state, objects, weights = state.matched(assignment, targets, _TRAINED_REGIONS)
        labelled = of_objects([t.columns["keypoints"] for t in targets], objects)
        has_place = (labelled[..., 2] > 0).float()
        boxes = state.boxes[:, :, None]
        wanted = 2 * (labelled[..., :2] - boxes[..., :2]) / boxes[..., 2:]
        guess = self._guess(state)

        gaps = self.grid[:, None] - wanted.clamp(-_REACH, _REACH)[:, :, None]
        heat = (-gaps.square().sum(dim=-1) / (2 * _SPREAD**2)).softmax(dim=2)
        divergence = F.kl_div(guess.heat.log_softmax(dim=2), heat, reduction="none").sum(dim=2)
        votes = (heat * (guess.votes - wanted[:, :, None]).abs().sum(dim=-1)).sum(dim=2)

        sides = boxes[..., 2:] * state.extent[:, :, None]
        errors = (guess.places - wanted) * sides / (2 * sides.prod(dim=-1, keepdim=True).sqrt())
        oks = (-errors.square().sum(dim=-1) / (8 * DEFAULT_SIGMA**2)).exp()
        l1 = errors.abs().sum(dim=-1).clamp(max=4 * DEFAULT_SIGMA)

        per_point = _HEAT_WEIGHT * divergence + votes + (1 - oks) + 4 * l1
        count = has_place.sum(dim=-1)
        in_view = F.binary_cross_entropy_with_logits(guess.in_view, has_place, reduction="none").mean(dim=-1)
        per_object = (per_point * has_place).sum(dim=-1) / count.clamp(min=1) + in_view * (count > 0)
        return _LOSS_WEIGHT * (per_object * weights).sum()

    def _guess(self, state: Regions) -> _Guess:
        cells = state.read(0, _in_image(self.grid, state.boxes))
        cells = cells + self.place(self.grid) + self.query(state.content)[:, :, None]
        cells = self.mixers(cells.flatten(0, 1)).reshape(cells.shape)
        heat = self.heat(cells).float()
        votes = self.grid[:, None] + _CELL * self.votes(cells).float().unflatten(-1, (self.count, 2))
        shares = (_SHARPENING * heat).softmax(dim=2).detach()
        rough = (shares[..., None] * votes).sum(dim=2).detach()

        patches = (rough[:, :, :, None] + self.patch).flatten(2, 3)
        seen = state.read(1, _in_image(patches, state.boxes)).reshape(*rough.shape[:3], -1)
        peak = heat.log_softmax(dim=2).amax(dim=2).detach()[..., None] + 2
        hidden = self.around(torch.cat([seen, peak], dim=-1)) + shares.transpose(2, 3) @ cells
        correction = self.correction(hidden + self.kinds.weight).float()
        in_view = correction[..., 2] + self.expected(state.content).float()
        return _Guess(heat, votes, rough + _CELL * correction[..., :2], in_view)


def _in_image(places: Tensor, boxes: Tensor) -> Tensor:
    """(B, M, P, 2) as shares of the image, from places (P, 2) or (B, M, P, 2) in the boxes (B, M, 4)."""
    return boxes[:, :, None, :2] + places * boxes[:, :, None, 2:] / 2
