"""Open-set rejection: a box that looks like no training object of its class loses score.

Training shows a classifier only its own classes and their surroundings, so on a picture of something else it
picks the nearest class. A pretrained backbone tells such pictures apart, but fine-tuning makes it forget
them. So a frozen one, the reference, looks at each image too. F: the channels of its last map.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.detection.models.backbones.backbone import PICO_BACKBONE, Backbone
from teamdetr.detection.models.nano.config import pico_weights
from teamdetr.detection.models.structures import Targets
from teamdetr.engine import processes

AXES = 64  # the directions in which objects at large vary most
_SCENE_SHARE = 0.3  # of a cosine comes from the whole image, and the rest from the box
_MOMENTUM = 0.005  # for each image that holds the class
_DEVIATIONS = 1.6  # the floor lies so far below the mean cosine of a class's own objects
_HIGHEST_FLOOR = 0.3  # or a model from one fixed camera would reject every other view
_SLOPE = 16.0  # logits lost for each unit of cosine below the floor


class Prototypes(nn.Module):
    """Keeps each class's mean direction as a batch norm keeps its statistics: no gradient reaches it."""

    CLASS_ROWS = ("means", "variances", "updates", "examples")
    track_running_stats = True  # so that EMA averages them

    means: Tensor  # (C, 2F) of unit vectors; 0 until the class is seen, which then loses nothing
    variances: Tensor  # (C,) of its objects' cosines to that mean
    updates: Tensor  # (C,)
    examples: Tensor  # (C,) the different training images that hold it
    centre: Tensor  # (F,) of objects at large. This and the next two are pretrained.
    scale: Tensor  # (F,)
    axes: Tensor  # (F, AXES) orthogonal; each one's squared length is the share that whitening takes off

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.reference = Backbone(PICO_BACKBONE, (32,)).requires_grad_(False)
        (channels,) = self.reference.channels
        self.register_buffer("means", torch.zeros(num_classes, 2 * channels))
        self.register_buffer("variances", torch.zeros(num_classes))
        self.register_buffer("updates", torch.zeros(num_classes))
        self.register_buffer("examples", torch.ones(num_classes))
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))
        self.register_buffer("axes", torch.zeros(channels, AXES))

    def begin(self, examples: Tensor) -> None:
        """Before a new run. A class with no examples (C,) in it keeps the count that a parent model gave."""
        if not self.axes.any():
            self.load_pretrained()
        self.examples.copy_(torch.where(examples > 0, examples, self.examples))

    def load_pretrained(self) -> None:
        self.reference.load_state_dict(pico_weights("backbone."))
        self.load_state_dict(pico_weights("prototypes."), strict=False)

    @torch.no_grad()
    def features(self, pixels: Tensor) -> Tensor:
        """(B, F, H / 64, W / 64): the images are seen at half size, which costs a quarter."""
        return self.reference(F.interpolate(pixels, scale_factor=0.5, mode="bilinear"))[0]

    def penalty(self, maps: Tensor, boxes: Tensor, filled: Tensor) -> Tensor:
        """What to take off the logits (B, Q, C) of boxes (B, Q, 4), given the images' ``features``."""
        own, scene = self._halves(maps, boxes, filled)
        of_objects, of_scenes = F.normalize(self.means, dim=-1).T.chunk(2)
        cosines = own @ of_objects + scene @ of_scenes
        return _SLOPE * (self._floors() - cosines).relu()

    def _floors(self) -> Tensor:
        typical = self.means.norm(dim=-1)  # the length of a mean of unit vectors is their mean cosine to it
        # An object draws the mean towards itself. One that training never saw has no such help.
        # About half of the spread is between objects; the rest is the augmentation's, and averages out.
        own_pull = 0.5 * (1 - typical.square()) / (self.examples * typical).clamp(min=1e-3)
        return (typical - own_pull - _DEVIATIONS * self.variances.sqrt()).clamp(max=_HIGHEST_FLOOR)

    @torch.no_grad()
    def observe(self, maps: Tensor, targets: Sequence[Targets], filled: Tensor) -> None:
        """Move the statistics towards those of a training batch's N objects. Every process must call it."""
        classes = torch.arange(len(self.means), device=maps.device)[:, None]
        with torch.autocast(maps.device.type, enabled=False):
            images = zip(maps.float().nan_to_num(0, 0, 0), targets, filled, strict=True)
            each = [self._directions(own[None], t.boxes[None], share[None])[0] for own, t, share in images]
            directions = torch.cat(each)  # (N, 2F)
            # (C, N): an image counts once for a class, however many such objects it has.
            weights = torch.cat([F.normalize((t.labels == classes).float(), p=1) for t in targets], dim=1)
            holding = processes.total(weights.sum(dim=1))
            weights /= holding.clamp(min=1)[:, None]
            self.updates += holding
            rates = (holding / self.updates.clamp(1, 1 / _MOMENTUM)).clamp(max=1)
            self.means.lerp_(processes.total(weights @ directions), rates[:, None])
            cosines = F.normalize(self.means, dim=-1) @ directions.T
            deviations = cosines - self.means.norm(dim=-1, keepdim=True)
            self.variances.lerp_(processes.total((weights * deviations.square()).sum(dim=1)), rates)

    def fit_whitening(self, features: Tensor) -> None:
        """From ``box_means`` (N, F) of many kinds of object, so that what most have in common counts less."""
        spread, centre = torch.std_mean(features, dim=0)
        self.centre.copy_(centre)
        self.scale.copy_(1 / (spread + 0.3 * spread.mean()))
        variances, axes = torch.linalg.eigh((features * self.scale).T.cov())
        kept = (1 + variances[-AXES:] / variances.mean()).rsqrt()
        rest = (1 + variances[-AXES - 1] / variances.mean()).rsqrt()
        self.axes.copy_(axes[:, -AXES:] * (1 - kept / rest).sqrt())

    def _directions(self, maps: Tensor, boxes: Tensor, filled: Tensor) -> Tensor:
        """(B, Q, 2F) unit vectors: what is in each box, and then what is in its whole image."""
        own, scene = self._halves(maps, boxes, filled)
        return torch.cat([own, scene.expand_as(own)], dim=-1)

    def _halves(self, maps: Tensor, boxes: Tensor, filled: Tensor) -> tuple[Tensor, Tensor]:
        """Of the directions: (B, Q, F) and (B, 1, F). There are fewer cells to whiten than boxes."""
        centred = (maps.permute(0, 2, 3, 1) - self.centre) * self.scale
        whitened = (centred - centred @ self.axes @ self.axes.T).permute(0, 3, 1, 2)
        whole = torch.cat([filled[..., :2] / 2, filled[..., 2:]], dim=-1)
        own = _with_length(box_means(whitened, boxes * filled), (1 - _SCENE_SHARE) ** 0.5)
        return own, _with_length(box_means(whitened, whole), _SCENE_SHARE**0.5)


def _with_length(vectors: Tensor, length: float) -> Tensor:
    return vectors * (length / vectors.norm(dim=-1, keepdim=True).clamp(min=1e-6))


def box_means(maps: Tensor, boxes: Tensor) -> Tensor:
    """(B, Q, F): the mean of maps (B, F, h, w) over boxes (B, Q, 4), each cell by its share of the box."""
    columns = _cover(boxes[..., 0:1], boxes[..., 2:3], maps.shape[3])
    rows = _cover(boxes[..., 1:2], boxes[..., 3:4], maps.shape[2])
    return (rows[..., :, None] * columns[..., None, :]).flatten(2) @ maps.permute(0, 2, 3, 1).flatten(1, 2)


def _cover(centre: Tensor, side: Tensor, cells: int) -> Tensor:
    """The share of each span that lies in each of a row's cells."""
    starts = torch.arange(cells, device=centre.device) / cells
    inside = (centre + side / 2).minimum(starts + 1 / cells) - (centre - side / 2).maximum(starts)
    return F.normalize(inside.relu(), p=1, dim=-1, eps=1e-6)
