"""A rotated box for each query. It starts as the upright box, and is corrected three times.

Each time, a fine map is read on a grid that lies in the box as it then stands. The correction is made in the
box's own frame: a shift, a scale, a stretch along some direction θ, and a turn φ. The stretch is the vector
k·(cos 2θ, sin 2θ), which makes a long box at any angle and vanishes for a square. The turn is
(cos 4φ, sin 4φ), which gives a square its angle. Neither jumps as the object turns.

A frame (..., 3, 2) is a centre and two half-sides u and v, as shares of the image. A step (..., 7) is the
shift (2), the log of the scale (1), the stretch (2) and the turn (2). B: images, M: queries, G: grid points.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.detection.models.heads import ColumnHead, HeadInputs
from teamdetr.detection.models.layers import MLP
from teamdetr.detection.models.regions import Regions, of_objects, square_grid
from teamdetr.detection.models.structures import Assignment, Outputs, Targets

_CHANNELS = 16  # of the fine map
_SIDE = 8  # of the grid
_REACH = 1.4  # of the grid, in half-sides
_HIDDEN = 96
_TRAINED_REGIONS = 16  # of an image, if it has fewer objects
_STEP_WEIGHTS = (1.0, 1.0, 1.0, 1.0, 1.0, 0.3, 0.3)
_LOSS_WEIGHT = 0.5
_EPS = 1e-12


class Correction(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Linear(width, _CHANNELS)
        self.narrow = nn.Linear(_CHANNELS, 3)
        self.seen = nn.Linear(4 * _SIDE**2, _HIDDEN)
        self.known = nn.Linear(width + 5, _HIDDEN)
        self.step = MLP(_HIDDEN, _HIDDEN, 7)
        for parameter in self.step.layers[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, seen: Tensor, content: Tensor, form: Tensor) -> tuple[Tensor, Tensor]:
        """From the map on the grid (B, M, G, C): a step, and logits (B, M, G) of lying in the object."""
        is_inside = (seen * self.embedding(content)[:, :, None]).sum(dim=-1, keepdim=True) / _CHANNELS**0.5
        seen = torch.cat([4 * is_inside.sigmoid() - 2, self.narrow(seen)], dim=-1).flatten(2)
        hidden = self.seen(seen) + self.known(torch.cat([content, form], dim=-1))
        return self.step(hidden.relu()).float(), is_inside[..., 0].float()


class RotatedHead(ColumnHead):
    """It predicts the corners (B, Q, 4, 2) of parallelograms, since the image may have been stretched."""

    grid: Tensor
    step_weights: Tensor

    def __init__(self, config: Any, channels: int) -> None:
        super().__init__()
        width = config.width
        self.detail = nn.Linear(channels, width)
        self.fine = nn.Linear(width, 4 * _CHANNELS)
        self.norm = nn.LayerNorm(width)
        self.first = Correction(width)
        self.later = Correction(width)
        self.register_buffer("grid", square_grid(_SIDE, _REACH), persistent=False)
        self.register_buffer("step_weights", torch.tensor(_STEP_WEIGHTS), persistent=False)

    def forward(self, inputs: HeadInputs) -> Regions:
        features = inputs.features
        hidden = self.detail(features.permute(0, 2, 3, 1)) + inputs.cells.unflatten(1, features.shape[2:])
        fine = F.pixel_shuffle(self.fine(hidden.relu_()).permute(0, 3, 1, 2), 2)  # twice as high and wide
        return Regions.of(inputs, self.norm(inputs.content), fine)

    def predict(self, state: Regions) -> Tensor:
        frames = upright(state.boxes)
        for correction in (self.first, self.later, self.later):
            step, _ = self._correct(correction, state, frames)
            frames = stepped(frames, step)
        centre, u, v = frames.unbind(-2)
        return torch.stack([centre - u - v, centre + u - v, centre + u + v, centre - u + v], dim=-2)

    def loss(
        self, state: Regions, outputs: Outputs, assignment: Assignment, targets: Sequence[Targets]
    ) -> Tensor:
        state, objects, weights = state.matched(assignment, targets, _TRAINED_REGIONS)
        wanted = of_objects([t.columns["rotated"] for t in targets], objects)
        frames = upright(state.boxes)
        losses = []
        for correction in (self.first, self.later, self.later):
            step, is_inside = self._correct(correction, state, frames)
            errors = (step - step_between(frames, wanted)).abs() * self.step_weights
            within = in_frame(wanted[:, :, None], self._points(frames) - wanted[:, :, None, 0])
            truth = (within.abs() <= 1).all(dim=-1).float()
            entropy = F.binary_cross_entropy_with_logits(is_inside, truth, reduction="none")
            losses.append(errors.sum(dim=-1) + entropy.mean(dim=-1))
            frames = stepped(frames, step.detach())
        return _LOSS_WEIGHT * (torch.stack(losses).mean(dim=0) * weights).sum()

    def _points(self, frames: Tensor) -> Tensor:
        centre, u, v = frames[:, :, None].unbind(-2)
        return centre + self.grid[:, :1] * u + self.grid[:, 1:] * v

    def _correct(self, correction: Correction, state: Regions, frames: Tensor) -> tuple[Tensor, Tensor]:
        seen = state.read(0, self._points(frames))
        return correction(seen, state.content, _form(frames[..., 1:, :] * state.extent[:, :, None]))


def upright(boxes: Tensor) -> Tensor:
    """The frames of boxes (..., 4)."""
    x, y, width, height = boxes.unbind(-1)
    zero = torch.zeros_like(x)
    return torch.stack([x, y, width / 2, zero, zero, height / 2], dim=-1).unflatten(-1, (3, 2))


def stepped(frames: Tensor, step: Tensor) -> Tensor:
    """No product of matrices is used, because autocast would round it."""
    x, y, log_scale, along, across, cos, sin = step.clamp(-4, 4).unbind(-1)
    cos = cos + 1  # so that a step of zeros changes nothing
    for _ in range(2):  # each halves the angle
        cos = cos + (cos.square() + sin.square() + _EPS).sqrt()
        length = (cos.square() + sin.square()).sqrt() + _EPS
        cos, sin = cos / length, sin / length
    k = (along.square() + across.square() + 1e-6).sqrt()
    longer = (log_scale + k).exp()
    shorter = (log_scale - k).exp()
    mean = (longer + shorter) / 2
    spread = (longer - shorter) / (2 * k)
    centre, u, v = frames.unbind(-2)

    def placed(a: Tensor, b: Tensor) -> Tensor:
        stretched_a = mean * a + spread * (along * a + across * b)
        stretched_b = mean * b + spread * (across * a - along * b)
        return stretched_a[..., None] * u + stretched_b[..., None] * v

    shifted = centre + x[..., None] * u + y[..., None] * v
    return torch.stack([shifted, placed(cos, sin), placed(-sin, cos)], dim=-2)


def step_between(frames: Tensor, wanted: Tensor) -> Tensor:
    """The step that ``stepped`` needs, whichever corner the wanted box begins at: a polar decomposition."""
    shift = in_frame(frames, wanted[..., 0, :] - frames[..., 0, :])
    u = in_frame(frames, wanted[..., 1, :])
    v = in_frame(frames, wanted[..., 2, :])
    area = _cross(u, v)
    a, c = u.unbind(-1)
    b, d = (v * area.sign()[..., None]).unbind(-1)
    turn = torch.atan2(c - b, a + d)
    twice_direction = torch.atan2(c + b, a - d) + turn
    log_scale = area.abs().clamp(min=_EPS).log() / 2
    longer = (torch.hypot(a + d, c - b) + torch.hypot(a - d, c + b)) / 2
    k = longer.clamp(min=_EPS).log() - log_scale
    stretch = k * twice_direction.cos(), k * twice_direction.sin()
    rest = torch.stack([log_scale, *stretch, (4 * turn).cos() - 1, (4 * turn).sin()], dim=-1)
    return torch.cat([shift, rest], dim=-1).nan_to_num().clamp(-4, 4)


def in_frame(frames: Tensor, vectors: Tensor) -> Tensor:
    """Vectors (..., 2) of the image, in units of each frame's half-sides."""
    _, u, v = frames.unbind(-2)
    return torch.stack([_cross(vectors, v), _cross(u, vectors)], dim=-1) / _cross(u, v)[..., None]


def _form(half_sides: Tensor) -> Tensor:
    """(..., 5): the lengths of u and v (..., 2, 2), the cosine between them, and the direction of u."""
    lengths = (half_sides.square().sum(dim=-1, keepdim=True) + _EPS).sqrt()
    u, v = (half_sides / lengths).unbind(-2)
    return torch.cat([lengths[..., 0].log() - 1, 4 * (u * v).sum(dim=-1, keepdim=True), u], dim=-1)


def _cross(a: Tensor, b: Tensor) -> Tensor:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
