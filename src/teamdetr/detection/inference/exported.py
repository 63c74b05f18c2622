"""An exported model as a ``Predictor``. It needs NumPy and the graph's runtime, and no PyTorch."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from teamdetr.detection.core.columns import COLUMNS, shape_columns
from teamdetr.detection.core.model_info import Preprocessing
from teamdetr.detection.inference.detections import Detections, from_slots
from teamdetr.detection.inference.runtimes import Arrays, exported_file, open_runtime
from teamdetr.detection.inference.runtimes.base import last_line
from teamdetr.errors import InputError

if TYPE_CHECKING:
    from torch import nn

Floats = NDArray[np.float32]


class ExportedPredictor:
    device = "cpu"

    def __init__(self, path: Path, device: str = "auto") -> None:
        if device not in ("auto", "cpu"):
            raise InputError(f"{path}: exported models run on the CPU here, not on '{device}'.")
        self._file = exported_file(path) or path
        self._runtime = open_runtime(self._file)
        self.info = self._runtime.description

    @cached_property
    def module(self) -> "nn.Module":
        """The graph, called like a PyTorch detector."""
        from teamdetr.detection.inference.pytorch import ExportedModule

        if self.info.end_to_end:
            raise InputError(f"{self._file}: is an end-to-end graph, which gives no logits. Use predict.")
        return ExportedModule(self.run)

    def run(self, pixels: NDArray[Any]) -> Arrays:
        """The graph's outputs."""
        try:
            outputs = self._runtime(pixels)
        except Exception as error:  # the runtimes' errors share no narrower base
            raise InputError(
                f"{self._file}: cannot be run on pixels of shape {list(pixels.shape)} ({last_line(error)})."
            ) from error
        info, named = self.info, len(self.info.classes)
        answers = ("scores", "class_ids") if info.end_to_end else ("logits",)
        wanted = {"boxes", *answers, *info.columns}
        if lacking := wanted - outputs.keys():
            raise InputError(f"{self._file}: lacks the output '{min(lacking)}', which its metadata promises.")
        if info.end_to_end:
            slots = max(named, outputs["class_ids"].max(initial=0) + 1)
        else:
            slots = outputs["logits"].shape[-1] - info.softmax
        if slots != named:
            raise InputError(f"{self._file}: its metadata names {named} classes for {slots} slots.")
        return outputs

    def detect(self, images: Iterable[Image.Image], at_least: int = 0) -> Iterator[Detections]:
        for image in images:
            columns = self._objects(image) if self.info.end_to_end else self._ranked(image, at_least)
            yield from_slots(self.info, image.size, *columns)

    def _ranked(self, image: Image.Image, at_least: int) -> tuple[Any, ...]:
        outputs = self.run(prepare(image, self.info.preprocessing))
        keep = max(at_least, self.info.detections)
        scores, queries, slots = _rank(outputs["logits"][0], keep, self.info.softmax)
        centres, sides = np.hsplit(outputs["boxes"][0, queries], 2)
        columns = {name: outputs[name][0, queries] for name in self.info.columns}
        columns |= {name: _sigmoid(rows) for name, rows in columns.items() if COLUMNS[name].is_logits}
        return np.hstack([centres - sides / 2, centres + sides / 2]), scores, slots, columns

    def _objects(self, image: Image.Image) -> tuple[Any, ...]:
        if self.info.preprocessing.size:  # a stored graph may widen a tall sliver before it shortens it
            image = self.info.preprocessing.resize(image)
        outputs = self.run(np.asarray(image))
        shares = outputs.get("uncut_boxes", outputs["boxes"]) / np.array(image.size * 2, np.float32)
        columns = {name: outputs[name] for name in self.info.columns}
        for name in columns.keys() & shape_columns().keys():  # back to shares, as their heads give them
            columns[name][..., :2] /= image.size
        return shares, outputs["scores"], outputs["class_ids"], columns


def prepare(image: Image.Image, preprocessing: Preprocessing) -> Floats:
    """Normalised pixels (1, 3, H, W)."""
    pixels = np.asarray(preprocessing.resize(image)).transpose(2, 0, 1).astype(np.float32, order="C")
    pixels -= 255 * np.array(preprocessing.mean, np.float32)[:, None, None]
    pixels *= 1 / (255 * np.array(preprocessing.std, np.float32)[:, None, None])
    return pixels[None]


def _rank(logits: Floats, keep: int, softmax: bool) -> tuple[Floats, NDArray[np.intp], NDArray[np.intp]]:
    """As the models' own ``rank``: the score, query and class slot of the best pairs of logits (Q, C)."""
    if softmax:
        scores = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))[:, :-1]
        queries = np.argsort(-scores.max(axis=1), kind="stable")[:keep]
        return scores[queries].max(axis=1), queries, scores[queries].argmax(axis=1)
    queries, slots = np.divmod(np.argsort(-logits, axis=None, kind="stable")[:keep], logits.shape[1])
    return _sigmoid(logits[queries, slots]), queries, slots


def _sigmoid(logits: Floats) -> Floats:
    return 1 / (1 + np.exp(-logits.clip(min=-80)))
