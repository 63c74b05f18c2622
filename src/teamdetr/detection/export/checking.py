"""Does an exported graph compute what PyTorch computes? B: images, Q: queries, C: class slots."""

from collections.abc import Iterator
from itertools import count, islice

import torch
from torch import Tensor
from torch.nn import functional as F

from teamdetr.detection.export.tracing import GraphError, LastLayer
from teamdetr.detection.inference.exported.predictor import ExportedModule
from teamdetr.detection.inference.exported.runtimes import Runtime
from teamdetr.errors import TeamDetrError

TOLERANCE = 2e-3  # of a score, and of a box as a share of the image
_FREE_SHAPES = ((1, 231, 170), (3, 128, 193))  # images, height, width: all unlike the traced example's
_ATTEMPTS = 4


def check(runtime: Runtime, network: LastLayer) -> float:
    """The largest difference on generated pictures, at two batch sizes. Too large a one is an error.

    A model that picks its queries may pick another on a near tie, when rounding differs. That happens on a
    rare picture, and a faulty graph differs on all, so a batch that differs is drawn again a few times.
    """
    size, softmax = runtime.description.preprocessing.size, runtime.description.softmax
    exported, worst = ExportedModule(runtime, "the graph"), 0.0
    for shape in [(1, *size), (3, *size)] if size else _FREE_SHAPES:
        for pixels in islice(_pictures(*shape), _ATTEMPTS):
            with torch.inference_mode():
                logits, boxes = network(pixels)
            wanted = _rows(logits, boxes, softmax)
            if not wanted.isfinite().all():
                raise TeamDetrError("The model's outputs are not finite, so it was not exported. Retrain it.")
            found = exported(pixels)
            gap = difference(_rows(found.logits, found.boxes, softmax), wanted)
            if gap <= TOLERANCE:
                break
        else:
            raise GraphError(
                f"The exported graph differs from PyTorch by {gap:.2g} on {shape[0]} image(s) of "
                f"{shape[1]} x {shape[2]} pixels; the limit is {TOLERANCE:g}."
            )
        worst = max(worst, gap)
    return worst


def difference(found: Tensor, wanted: Tensor) -> float:
    """How far any query (B, Q, C + 4) of either is from its nearest in the other. Order means nothing."""
    if found.shape != wanted.shape or not found.isfinite().all():
        return torch.inf
    distances = torch.cdist(found, wanted, p=torch.inf)
    return float(max(distances.amin(dim=1).max(), distances.amin(dim=2).max()))


def _rows(logits: Tensor, boxes: Tensor, softmax: bool) -> Tensor:
    return torch.cat([logits.softmax(-1) if softmax else logits.sigmoid(), boxes], dim=-1)


def _pictures(batch: int, height: int, width: int) -> Iterator[Tensor]:
    """Patches of colour at several scales, with no flat area in which cells would tie."""
    for seed in count():
        generator = torch.Generator().manual_seed(seed)
        coarse = (torch.randn(batch, 3, side, side, generator=generator) for side in (3, 7, 19, 128))
        yield torch.stack([F.interpolate(grid, (height, width)) for grid in coarse]).sum(0) / 2
