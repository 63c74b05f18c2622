"""The shape of a translation model, and the named ones."""

from dataclasses import dataclass
from typing import Any, Literal

from teamdetr.taskkit.training import check_numbers


@dataclass(frozen=True, kw_only=True)
class Architecture:
    kind: Literal["transformer", "lstm-attention", "lstm"] = "transformer"
    width: int = 128
    dropout: float = 0.1
    max_tokens: int = 256  # pieces in the longest sentence that is accepted

    # The Transformer only:
    layers: int = 3  # in the encoder, and again in the decoder
    heads: int = 4
    hidden: int = 384  # width of the feed-forward layers
    pre_norm: bool = True  # stands the high learning rate that a short run needs

    def __post_init__(self) -> None:
        check_numbers(self)
        if self.width % 2 or (self.kind == "transformer" and self.width % self.heads):
            raise ValueError(f"width must be even and a multiple of heads ({self.heads}); got {self.width}.")


def _published(width: int, heads: int, dropout: float) -> dict[str, Any]:
    """Vaswani et al.'s sizes. Their rate peaks at (4000 · width)^-0.5."""
    shape = {"width": width, "heads": heads, "hidden": 4 * width, "layers": 6, "pre_norm": False}
    return {
        "architecture": {**shape, "dropout": dropout},
        "vocabulary_size": 37000,
        "batch_tokens": 4096,
        "train": {"optimizer": "adamw", "lr": round((4000 * width) ** -0.5, 6), "warmup": 0.1},
    }


def _recurrent(kind: str) -> dict[str, Any]:
    return {"architecture": {"kind": kind, "width": 192, "dropout": 0.1}}


# Each model is the settings in which it differs from the default.
MODELS: dict[str, dict[str, Any]] = {
    "transformer": {},
    "transformer-base": _published(width=512, heads=8, dropout=0.1),
    "transformer-big": _published(width=1024, heads=16, dropout=0.3),
    "lstm-attention": _recurrent("lstm-attention"),
    "lstm": _recurrent("lstm"),
}
