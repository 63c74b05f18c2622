"""How a run's scores and anchors changed. V: validations, Q: queries."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from teamdetr.console import log
from teamdetr.detection.report.numbers.records import Floats
from teamdetr.engine.folder import read_history
from teamdetr.errors import InputError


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
