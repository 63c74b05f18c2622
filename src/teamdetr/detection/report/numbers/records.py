"""What a report is made from: a model's pass over the images, and its run's history.

I: images, Q: queries, L: decoder layers, K: places, V: validations.
Boxes are (cx, cy, w, h) as shares of the image.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from teamdetr.console import log
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.evaluation.scoring import Candidates
from teamdetr.engine.folder import read_history
from teamdetr.errors import InputError

Floats = NDArray[np.floating]
Integers = NDArray[np.integer]
Booleans = NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True, eq=False)
class QueryLog:
    """The last layer's box of every query in every image."""

    boxes: Floats  # (I, Q, 4)
    confidence: Floats  # (I, Q) the score of the query's best class
    box_teams: Integers  # (I, Q) the team in whose range of scales each box lies
    teams: Integers  # (Q,) the team of each query
    anchors: Floats | None = None  # (Q, 4)
    cuts: tuple[float, ...] = ()  # the scales between teams; none for a single team
    cuts_in_pixels: bool = False
    radius: float | None = None  # η, if the position constraint measures from the anchor
    picks_per_image: bool = False  # whether queries start from each image's proposals


@dataclass(frozen=True, kw_only=True, eq=False)
class LayerAttention:
    """Where one query looked in one layer."""

    points: Floats  # (K, 2)
    weights: Floats  # (K,)
    grid: tuple[int, int] | None  # set if the places are all the cells of a map this high and wide


@dataclass(frozen=True, kw_only=True, eq=False)
class Trace:
    """One detection, followed through the decoder."""

    image: int
    annotation: int  # the one that it found, or -1
    label: str
    query: int
    start: Floats | None  # (4,) the anchor or proposal that the first layer was given
    boxes: Floats  # (L, 4)
    scores: Floats  # (L,) of the final class
    ious: Floats | None  # (L,) with the annotation
    attention: Sequence[LayerAttention]


@dataclass(frozen=True, kw_only=True, eq=False)
class Observations:
    samples: Sequence[Sample]
    found: Sequence[Candidates]  # with ``queries``, each detection's ``ids`` is its query
    queries: QueryLog | None = None  # an exported model does not show its queries
    traces: Sequence[Trace] = ()
    is_of_tiles: bool = False
    watched: "Observations | None" = None  # if the queries were watched on only some images, or on tiles

    @property
    def inside(self) -> "Observations":
        """The pass that holds the queries and the traces."""
        return self.watched or self


@dataclass(frozen=True, kw_only=True, eq=False)
class History:
    epochs: Floats  # (V,)
    loss: Floats  # (V,) NaN where the run recorded none, as in the next two
    ap: Floats
    ap50: Floats
    anchors: Floats | None  # (V, Q, 4) those that each validation ran with

    @property
    def best(self) -> int:
        return int(np.nan_to_num(self.ap, nan=-1).argmax())

    def anchor_steps(self) -> Floats:
        """(V - 1, Q): how far each anchor's centre moved from one validation to the next."""
        assert self.anchors is not None
        return np.linalg.norm(np.diff(self.anchors[..., :2], axis=0), axis=-1)


def load_history(run: Path | None, query_count: int | None) -> History | None:
    """None if there is no run or no usable record of it. The rest of a report does not depend on one."""
    if run is None:
        return None
    try:
        lines = read_history(run)
        epochs, loss, ap, ap50 = (
            np.array([line[key] for line in lines], np.float64).reshape(len(lines))
            for key in ("epoch", "loss", "AP", "AP50")
        )
    except (InputError, KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        log.warning(f"{run / 'metrics.jsonl'} is damaged, so the report has no learning curves ({error}).")
        return None
    if not lines or not np.isfinite(epochs).all():
        return None
    loss, ap, ap50 = (np.where(np.isfinite(values), values, np.nan) for values in (loss, ap, ap50))
    return History(epochs=epochs, loss=loss, ap=ap, ap50=ap50, anchors=_anchors(run, lines, query_count))


def _anchors(run: Path, lines: list[dict[str, Any]], query_count: int | None) -> Floats | None:
    if query_count is None or not all(isinstance(line.get("arrays"), str) for line in lines):
        return None
    try:
        paths = [run / "arrays" / Path(line["arrays"]).name for line in lines]
        anchors = np.stack([safetensors.numpy.load(path.read_bytes())["anchors"] for path in paths])
        if anchors.shape[1:] != (query_count, 4) or not np.isfinite(anchors).all():
            raise ValueError(f"they are not {query_count} boxes")
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        log.warning(f"{run / 'arrays'}: the anchors cannot be read, so their paths are not drawn ({error}).")
        return None
    return anchors.astype(np.float32)
