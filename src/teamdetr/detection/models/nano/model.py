"""The compact Team DETR: backbone, pyramid, proposals, and teams of queries that refine them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from teamdetr.detection.models.backbones.backbone import RANDOM
from teamdetr.detection.models.backbones.dinov2 import DetailedDinov2
from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.models.heads import ColumnHead, HeadInputs, build_head, head_name
from teamdetr.detection.models.nano.config import NanoConfig, pico_weights
from teamdetr.detection.models.nano.decoder import Decoder, Queries, centred
from teamdetr.detection.models.nano.loss import NanoOutputs, nano_loss
from teamdetr.detection.models.nano.proposals import MIN_SIDE, ProposalHead, choose_distinct, take
from teamdetr.detection.models.nano.prototypes import Prototypes
from teamdetr.detection.models.nano.pyramid import Memory, Pyramid, Standardise, fold_finest
from teamdetr.detection.models.structures import Outputs, Targets
from teamdetr.detection.teams.territories import claim, territory_distance
from teamdetr.pretrained.weights import read_weights


class Nano(DetectionModel):
    """A compact detector with random weights, built from its ``config``."""

    config: NanoConfig
    has_proposals = True
    typical_size = (320, 320)
    anchors: Tensor  # (Q, 4) each query's territory; moved by preference extraction, not by gradients

    def __init__(self, config: NanoConfig) -> None:
        super().__init__(config)
        self.backbone = config.build_backbone()
        finest, fine, *coarse = self.backbone.channels
        channels = [fine + 4 * finest, *coarse]
        self.standardise = nn.ModuleList(Standardise(count) for count in channels)
        self.pyramid = Pyramid(channels, config.width, config.pyramid_blocks)
        self.propose = ProposalHead(config.width, config.num_classes)
        self.decoder = Decoder(config, levels=len(channels))
        self.prototypes = Prototypes(config.num_classes) if config.prototypes else None
        self.register_buffer("anchors", self.teams.initial_anchors())
        # A query's role is a function of its anchor, so it follows when the anchor moves.
        self.role = nn.Linear(4, config.width, bias=False) if config.team.enabled else None
        if self.role is not None:
            nn.init.zeros_(self.role.weight)
        for name in config.column_names:
            self.add_module(head_name(name), build_head(name, config, channels[0]))

    @property
    def heads(self) -> dict[str, ColumnHead]:
        return {name: getattr(self, head_name(name)) for name in self.config.column_names}

    def features(self, pixels: Tensor) -> list[Tensor]:
        """The maps at strides 8, 16 and 32, and then that of the prototypes, if it has them."""
        maps = fold_finest(self.backbone(pixels))
        maps = [standardise(level) for standardise, level in zip(self.standardise, maps, strict=True)]
        return [*maps, self.prototypes.features(pixels)] if self.prototypes else maps

    @property
    def has_features(self) -> bool:
        return True

    def load_pretrained(self) -> None:
        """From the package's head, if it has one for this backbone. Each class then starts as "any object".

        A head that was trained together with its backbone holds that too, and nothing is downloaded.
        """
        if self.prototypes:
            self.prototypes.load_pretrained()
        if isinstance(self.backbone, DetailedDinov2) and self.config.backbone.weights != RANDOM:
            self.backbone.detail.load_state_dict(pico_weights("backbone."))
        file = self.config.head_file
        stored = read_weights(file).tensors if file else {}
        if not any(key.startswith("backbone.") for key in stored):
            super().load_pretrained()
        if not file:
            return
        own, classes = self.state_dict(), self.config.num_classes
        head = {key: tensor.float() for key, tensor in stored.items() if key in own}
        head |= {key: head[key].expand_as(own[key]) for key in self.class_keys() if key in head}
        head["propose.classes.bias"] = head["propose.classes.bias"] - math.log(classes) / 2
        self.load_state_dict(head, strict=False)

    @torch.no_grad()
    def calibrate(self, pixels: Tensor) -> None:
        """Fit the standardisation of the features, unless a pretrained head came with its own."""
        if self.config.head_file:
            return
        for standardise, level in zip(self.standardise, fold_finest(self.backbone(pixels)), strict=True):
            assert isinstance(standardise, Standardise)
            standardise.fit(level)

    def count_examples(self, images: Tensor) -> None:
        if self.prototypes:
            self.prototypes.begin(images)

    def forward(
        self,
        pixels: Tensor | Sequence[Tensor],
        padding: Tensor | None = None,
        targets: Sequence[Targets] | None = None,
        *,
        trace: bool = False,
    ) -> NanoOutputs:
        config, count = self.config, self.config.num_queries
        features = self.features(pixels) if isinstance(pixels, Tensor) else pixels
        maps = features[: len(self.standardise)]
        memory = Memory(
            cells=self.pyramid(maps),
            shapes=[(level.shape[2], level.shape[3]) for level in maps],
            filled=_filled_share(padding, maps[0]),
        )
        proposals = self.propose(memory)
        chosen, overlap_ahead = choose_distinct(proposals, count, config.max_overlap)
        queries = Queries(
            content=take(memory.cells, chosen),
            boxes=take(proposals.boxes.detach(), chosen),
            logits=take(proposals.logits.detach(), chosen),
            overlap_ahead=overlap_ahead[..., None],
        )
        if self.role is not None:
            size = (8 * maps[0].shape[2], 8 * maps[0].shape[3])
            queries = queries.pick(claim(territory_distance(queries.boxes, self.anchors, self.teams, size)))
            queries = replace(queries, content=queries.content + self.role(centred(self.anchors)))
        mask = self.teams.mask
        if self.training and config.denoising_queries:
            queries = queries.with_denoising(config.denoising_queries, config.max_overlap)
            mask = ~torch.eye(count + config.denoising_queries, dtype=torch.bool, device=chosen.device)
            mask[:count, :count] = False if self.teams.mask is None else self.teams.mask

        logits, boxes, content, traces = self.decoder(queries, memory, mask, trace)
        if self.prototypes and not self.training:
            logits = logits - self.prototypes.penalty(features[-1], boxes[-1], memory.filled)
        elif self.prototypes and targets is not None:
            self.prototypes.observe(features[-1], targets, memory.filled)
        states = {}
        if heads := self.heads:
            inputs = HeadInputs(
                content=content[:, :count],
                boxes=boxes[-1, :, :count] * memory.filled,
                filled=memory.filled,
                features=maps[0],
                cells=memory.cells[:, : maps[0].shape[2] * maps[0].shape[3]],
            )
            states = {name: head(inputs) for name, head in heads.items()}
        return NanoOutputs(
            layer_logits=logits[:, :, :count],
            layer_boxes=boxes[:, :, :count],
            anchors=self.get_anchors(),
            columns={} if self.training else {name: heads[name].predict(states[name]) for name in heads},
            head_states=states,
            traces=traces,
            proposals=proposals,
            starts=queries.boxes[:, :count],
            denoised_logits=logits[:, :, count:],
            denoised_boxes=boxes[:, :, count:],
        )

    def loss(self, outputs: Outputs, targets: Sequence[Targets]) -> dict[str, Tensor]:
        assert isinstance(outputs, NanoOutputs)
        return nano_loss(outputs, targets, self.config, self.teams, self.heads)

    def get_anchors(self) -> Tensor | None:
        return self.anchors.clone() if self.config.team.enabled else None

    def set_anchors(self, boxes: Tensor) -> None:
        self.anchors.copy_(torch.cat([boxes[:, :2], boxes[:, 2:].clamp(min=MIN_SIDE)], dim=1))

    def class_keys(self) -> Sequence[str]:
        of_prototypes = [f"prototypes.{name}" for name in Prototypes.CLASS_ROWS]
        return [key for key in self.state_dict() if ".classes." in key or key in of_prototypes]

    def inherit(self, source: DetectionModel) -> tuple[str, ...]:
        if isinstance(source, Nano) and source.config.backbone.name != self.config.backbone.name:
            # What reads the backbone's channels belongs to that backbone, even where the shapes agree.
            return ("pyramid.blocks.", "pyramid.norms.", "propose.", "decoder.", "role.", "anchors")
        return super().inherit(source)

    def anchor_key(self) -> str:
        return "anchors"


def _filled_share(padding: Tensor | None, maps: Tensor) -> Tensor:
    """(B, 1, 4): the share of the batch's width and height that each image fills, twice."""
    if padding is None:
        return torch.ones(maps.shape[0], 1, 4, device=maps.device)
    across, down = (~padding[:, 0]).float().mean(dim=1), (~padding[:, :, 0]).float().mean(dim=1)
    return torch.stack([across, down, across, down], dim=1)[:, None]
