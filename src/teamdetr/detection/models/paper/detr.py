"""The detectors of the paper's Table 1: a backbone, and the encoder and decoder of one family."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from teamdetr.console import log
from teamdetr.detection.models.backbones.backbone import Backbone
from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.models.paper import criterion, denoising
from teamdetr.detection.models.paper.config import BOX_FAMILIES, DetrConfig
from teamdetr.detection.models.paper.decoders.anchor import AnchorDecoder, RowColumnEncoder
from teamdetr.detection.models.paper.decoders.conditional import ConditionalDecoder
from teamdetr.detection.models.paper.decoders.dino import DinoDecoder
from teamdetr.detection.models.paper.decoders.plain import PlainDecoder
from teamdetr.detection.models.paper.decoders.refining import DabDecoder, DnDecoder
from teamdetr.detection.models.paper.encoders import DeformableEncoder, DenseEncoder, flatten_maps
from teamdetr.detection.models.structures import Outputs, Targets

_PARTS: dict[str, tuple[Any, Any]] = {
    "detr": (DenseEncoder, PlainDecoder),
    "conditional": (DenseEncoder, ConditionalDecoder),
    "anchor": (RowColumnEncoder, AnchorDecoder),
    "dab": (DenseEncoder, DabDecoder),
    "dn": (DenseEncoder, DnDecoder),
    "dino": (DeformableEncoder, DinoDecoder),
}


class Detr(DetectionModel):
    config: DetrConfig

    def __init__(self, config: DetrConfig) -> None:
        super().__init__(config)
        encoder, decoder = _PARTS[config.family]
        self.softmax = config.family == "detr"
        self.has_anchors = config.family in BOX_FAMILIES
        strides = DeformableEncoder.strides if encoder is DeformableEncoder else (config.stride,)
        self.backbone = Backbone(config.backbone, strides)
        self.encoder = encoder(config, self.backbone.channels)
        own = config.for_decoder()
        self.narrowing = nn.Linear(config.width, own.width) if config.decoder_width else None
        self.decoder = decoder(own, self.teams) if self.has_anchors else decoder(own)
        if config.frozen_encoder:
            self.backbone.requires_grad_(False)
            self.encoder.requires_grad_(False)

    @property
    def has_features(self) -> bool:
        return self.config.frozen_encoder

    def features(self, pixels: Tensor) -> list[Tensor]:
        """The encoder's output, as a map."""
        memory = self.encoder(self.backbone(pixels), None)
        return [memory.cells.transpose(1, 2).unflatten(2, memory.shapes[0])]

    def train(self, mode: bool = True) -> "Detr":
        super().train(mode)
        self.encoder.train(mode and not self.config.frozen_encoder)
        return self

    def forward(
        self,
        pixels: Tensor | Sequence[Tensor],
        padding: Tensor | None = None,
        targets: Sequence[Targets] | None = None,
        *,
        trace: bool = False,
    ) -> Outputs:
        if isinstance(pixels, Tensor):
            memory = self.encoder(self.backbone(pixels), padding)
        else:
            memory = flatten_maps(pixels, None, self.config.temperature)
        if self.narrowing:
            narrow = self.narrowing(memory.cells).transpose(1, 2).unflatten(2, memory.shapes[0])
            memory = flatten_maps([narrow], padding, self.config.temperature)
        if not self.has_anchors:
            return self.decoder(memory, trace)
        copies = None
        if self.training and targets is not None and self.config.family in ("dn", "dino"):
            copies = denoising.corrupt(targets, self.config.denoising, self.config.num_classes)
        return self.decoder(memory, trace, self.teams.mask, copies)

    def loss(self, outputs: Outputs, targets: Sequence[Targets]) -> dict[str, Tensor]:
        """Besides the total: the last layer's unweighted terms, and the objects left without a query."""
        matches = criterion.match_layers(outputs, targets, self.config, self.teams)
        terms = criterion.layer_terms(outputs, targets, matches, self.config)
        total = criterion.weighted_total(terms, self.config)
        logged = {name: term[-1].detach() for name, term in terms.items()}
        return {"loss": total, **logged, "surplus": torch.full_like(total, matches.surplus)}

    def get_anchors(self) -> Tensor | None:
        return self.decoder.anchor_boxes().detach().clone() if self.has_anchors else None

    def set_anchors(self, boxes: Tensor) -> None:
        if self.has_anchors:
            self.decoder.set_anchors(boxes)
        else:
            super().set_anchors(boxes)

    def class_keys(self) -> Sequence[str]:
        return self._decoder_keys("class_head.weight", "class_head.bias", "labels")

    def query_keys(self) -> Sequence[str]:
        return self._decoder_keys("queries", "points")

    def anchor_key(self) -> str | None:
        return "decoder.anchors" if self.has_anchors else None

    def inherit(self, source: DetectionModel) -> tuple[str, ...]:
        shared = self._shared_with(source)
        if source.config.backbone.name == self.config.backbone.name:
            return shared
        # The encoder's projections read the backbone's channels, so they belong to that backbone.
        return tuple(
            k for k in self.state_dict() if k.startswith(shared) and not k.startswith("encoder.projection")
        )

    def _shared_with(self, source: DetectionModel) -> tuple[str, ...]:
        if not isinstance(source, Detr) or type(source.encoder) is not type(self.encoder):
            return ("backbone.",)
        families = {self.config.family, source.config.family}
        if len(families) == 1 or families == {"dab", "dn"}:
            return ("",)
        self.encoder.start_as_detr()
        if self.config.temperature != source.config.temperature:
            log.info(
                f"The encoder was trained with positions at temperature {source.config.temperature:g}, and "
                f"this model uses {self.config.temperature:g}. Set architecture.temperature to match."
            )
        return ("backbone.", "encoder.")

    def _decoder_keys(self, *names: str) -> list[str]:
        return [f"decoder.{name}" for name, _ in self.decoder.named_parameters() if name in names]
