"""The settings of the compact detectors. The defaults are team-nano's, before fitting to a dataset."""

from dataclasses import dataclass

from teamdetr.detection.models.backbones.backbone import BackboneConfig
from teamdetr.detection.teams import TeamConfig
from teamdetr.errors import InputError


@dataclass(frozen=True, kw_only=True)
class NanoConfig:
    num_classes: int = 91
    num_queries: int = 100
    detections: int = 100  # kept per image

    backbone: BackboneConfig = BackboneConfig(name="resnet18", weights="a1_in1k")
    pretrained_head: bool = True  # start from the head that the package has for this backbone, if any
    width: int = 96
    pyramid_blocks: int = 2  # on each level
    decoder_layers: int = 2
    heads: int = 4
    points: int = 4  # read per head and level

    max_overlap: float = 0.55  # a proposal with more IoU than this with a better one is a duplicate
    positives: int = 6  # cells trained to propose each object
    rehearsals: int = 16  # training-only queries per image: shaken copies of its best proposals

    # Here the radius is a share of the size of the query's proposal: at 0.5, a centre must stay inside it.
    team: TeamConfig = TeamConfig(position_radius=0.5, position_weight=0.1)

    def __post_init__(self) -> None:
        counts = (
            "num_classes num_queries detections width pyramid_blocks decoder_layers heads points positives"
        )
        for name in counts.split():
            if getattr(self, name) < 1:
                raise InputError(f"{name} must be at least 1; got {getattr(self, name)}.")
        if self.width % self.heads:
            raise InputError(f"width must be a multiple of heads ({self.heads}); got {self.width}.")
        if self.rehearsals < 0:
            raise InputError(f"rehearsals cannot be negative; got {self.rehearsals}.")
        if not 0 < self.max_overlap <= 1:
            raise InputError(f"max_overlap is an IoU, above 0 and up to 1; got {self.max_overlap}.")
