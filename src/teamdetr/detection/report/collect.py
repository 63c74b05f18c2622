"""The one pass of a model over the images."""

import math
import os
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from teamdetr.detection.core.boxes import iou as box_iou
from teamdetr.detection.core.boxes import to_xyxy
from teamdetr.detection.core.nms import nms
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.data.tiles import cut_samples
from teamdetr.detection.evaluation.metrics import class_cap, detection_cap, match_detections, scored_rows
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.opening import open_predictor
from teamdetr.detection.inference.predictor import Predictor, detect, tile_of, with_thresholds
from teamdetr.detection.inference.pytorch import ModelPredictor, batched, to_detections
from teamdetr.detection.models.structures import Outputs
from teamdetr.detection.report.numbers.records import Integers, LayerAttention, Observations, QueryLog, Trace
from teamdetr.detection.storage.runs import run_folder_of
from teamdetr.files import PathLike
from teamdetr.imaging.images import load_image
from teamdetr.progress import track
from teamdetr.runtime.cpu import fast_cpu

_TRACED_IMAGES = 6  # the first that have objects; their detections are followed layer by layer
_TRACES_PER_IMAGE = 24
_MOST_TILED_IMAGES = 20


@dataclass(frozen=True, kw_only=True)
class Subject:
    """A model to report on.

    ``predictor`` gives the detections; only a PyTorch model's queries can be shown too. ``run`` is the
    folder that holds its learning curves and its split. ``name`` is by default the run's or the
    architecture's.

    >>> from dataclasses import replace
    >>> replace(Subject.open("runs/first"), name="baseline").title
    'baseline'
    """

    predictor: Predictor
    run: Path | None = None
    name: str = ""

    @classmethod
    def open(cls, model: "Subject | PathLike", device: str = "auto") -> "Subject":
        """Load ``model``, which is anything that ``Detector.load`` opens, on ``device``.

        >>> Subject.open("runs/first", "cpu").title
        'first'
        """
        if isinstance(model, Subject):
            return model
        predictor, path = open_predictor(model, device), Path(model)
        run = run_folder_of(path)
        if run and isinstance(predictor, ModelPredictor):
            name = run.name
        else:
            name = path.resolve().name if path.exists() else os.fspath(model)
        return cls(predictor=predictor, run=run, name=name)

    @property
    def title(self) -> str:
        """What the page calls the model."""
        return self.name or (self.run.name if self.run else self.predictor.info.name)

    @property
    def classes(self) -> list[str]:
        """The names that the model knows."""
        return list(self.predictor.info.names)


def observe(
    predictor: Predictor,
    samples: Sequence[Sample],
    classes: Sequence[str],
    seconds: float = math.inf,
    iou: float | None = None,
) -> Observations:
    """Run the model on the samples in order, until ``seconds`` are spent; on the first in any case.

    ``classes`` are the dataset's. ``iou`` replaces the overlap above which the model suppresses doubles.
    """
    iou = with_thresholds(predictor.info, iou=iou).iou
    if isinstance(predictor, ModelPredictor) and not tile_of(predictor, None):
        return _record(predictor, samples, classes, seconds, iou)
    every = detect(predictor, _images(predictor, samples, seconds), detection_cap(samples), iou=iou)
    cap = class_cap(samples)
    found = [each[scored_rows(each, classes, cap)] for each in every]
    seen = Observations(samples=samples[: len(found)], detections=found)
    if not isinstance(predictor, ModelPredictor):
        return seen
    # A query's place and scale are relative to the tile that it sees, so queries are watched on tiles.
    sources = seen.samples[:: math.ceil(len(found) / _MOST_TILED_IMAGES)]
    tiles = cut_samples(sources, tile_of(predictor, None), decoding=predictor.info.preprocessing.decoding)
    return replace(seen, tiles=_record(predictor, tiles, classes, seconds / 2, iou))


def _record(
    predictor: ModelPredictor,
    samples: Sequence[Sample],
    classes: Sequence[str],
    seconds: float,
    iou: float | None,
) -> Observations:
    with_objects = [number for number, sample in enumerate(samples) if len(sample.objects)]
    recorder = _Recorder(predictor, samples, classes, {0, *with_objects[:_TRACED_IMAGES]}, iou)
    images = _images(predictor, samples, seconds)
    for pixels, sizes in batched(images, predictor.info.preprocessing, predictor.device):
        with fast_cpu():
            recorder.record(pixels, sizes)
    return recorder.observations()


def _images(predictor: Predictor, samples: Sequence[Sample], seconds: float) -> Iterator[Image.Image]:
    deadline = time.monotonic() + seconds
    for sample in track(samples, "Detecting"):
        yield load_image(sample.path, decoding=predictor.info.preprocessing.decoding)
        if time.monotonic() >= deadline:
            return


class _Recorder:
    """Keeps 21 bytes per query and image, and the attention of only the detections that it follows."""

    def __init__(
        self,
        predictor: ModelPredictor,
        samples: Sequence[Sample],
        classes: Sequence[str],
        traced: Collection[int],
        iou: float | None,
    ) -> None:
        self._model = predictor.module
        self._info, self._samples, self._classes, self._traced = predictor.info, samples, classes, traced
        self._cap, self._class_cap, self._iou = detection_cap(samples), class_cap(samples), iou
        self._is_named = np.array([name is not None for name in self._info.classes])
        shape = (len(samples), self._model.config.num_queries)
        self._boxes, self._confidence = np.zeros((*shape, 4), np.float32), np.zeros(shape, np.float32)
        self._box_teams = np.zeros(shape, np.int8)
        self._found: list[Detections] = []
        self._sources: list[Integers] = []
        self._traces: list[Trace] = []
        self._picks_per_image = False

    @torch.inference_mode()
    def record(self, pixels: Tensor, sizes: list[tuple[int, int]]) -> None:
        model, first = self._model, len(self._found)
        numbers = range(first, first + len(sizes))
        outputs = model(pixels, trace=any(number in self._traced for number in numbers))
        self._picks_per_image = hasattr(outputs, "starts")
        boxes, rows = outputs.boxes.float().nan_to_num(0, 0, 0), slice(first, numbers.stop)
        self._boxes[rows] = _array(boxes)
        self._confidence[rows] = _array(self._scores(outputs.logits))[..., self._is_named].max(axis=-1)
        self._box_teams[rows] = _array(model.teams.of_objects(boxes, (pixels.shape[2], pixels.shape[3])))

        ranked = model.postprocess(outputs, max(self._cap, model.config.detections))
        for row, found in enumerate(to_detections(ranked, sizes, self._info)):
            queries = _array(ranked.queries[row])[self._is_named[_array(ranked.labels[row])]]
            kept = nms(found, self._iou)
            kept = kept[scored_rows(found[kept], self._classes, self._class_cap)]
            self._found.append(found[kept])
            self._sources.append(queries[kept].astype(np.int32))
            if first + row in self._traced:
                self._traces += self._follow(outputs, row, first + row)

    def observations(self) -> Observations:
        count, teams, anchors = len(self._found), self._model.teams, self._model.get_anchors()
        is_tethered = teams.config.position and not self._picks_per_image
        log = QueryLog(
            boxes=self._boxes[:count],
            confidence=self._confidence[:count],
            box_teams=self._box_teams[:count],
            teams=_array(teams.of_query),
            sources=self._sources,
            anchors=None if anchors is None else _array(anchors.float().nan_to_num(0, 0, 0)),
            cuts=tuple(teams.cuts),
            cuts_in_pixels=teams.config.scale == "absolute",
            radius=teams.config.position_radius if is_tethered else None,
            picks_per_image=self._picks_per_image,
        )
        return Observations(
            samples=self._samples[:count], detections=self._found, queries=log, traces=self._traces
        )

    def _scores(self, logits: Tensor) -> Tensor:
        scores = logits.float().softmax(-1)[..., :-1] if self._model.softmax else logits.float().sigmoid()
        return scores.nan_to_num()

    def _follow(self, outputs: Outputs, row: int, number: int) -> Iterable[Trace]:
        """The image's most confident detections that found an object, or else just the most confident."""
        sample, found = self._samples[number], self._found[number]
        matches = match_detections(sample.truth, found, self._classes)
        hits = np.flatnonzero(matches.is_hit)[:_TRACES_PER_IMAGE].tolist()
        starts = outputs.starts[row] if hasattr(outputs, "starts") else outputs.anchors
        for index in hits or range(min(1, len(found))):
            query, label = int(self._sources[number][index]), str(found.labels[index])
            boxes = outputs.layer_boxes[:, row, query].float().cpu()
            annotation = int(matches.truth_index[index]) if hits else -1
            scores = self._scores(outputs.layer_logits[:, row, query])
            yield Trace(
                image=number,
                annotation=annotation,
                label=label,
                query=query,
                start=None if starts is None else _array(starts[query].float()),
                boxes=_array(boxes),
                scores=_array(scores[:, self._info.classes.index(label)]),
                ious=_array(box_iou(to_xyxy(boxes), _corners(sample, annotation))) if hits else None,
                attention=[
                    LayerAttention(
                        points=_array(look.points[row, query].float()),
                        weights=_array(look.weights[row, query].float()),
                        grid=look.grid,
                    )
                    for look in outputs.traces
                ],
            )


def _corners(sample: Sample, annotation: int) -> Tensor:
    left, top, width, height = sample.truth.boxes_xywh[annotation] / ([sample.width, sample.height] * 2)
    return torch.tensor([left, top, left + width, top + height], dtype=torch.float32)


def _array(tensor: Tensor) -> np.ndarray:
    """A copy, so that a row does not keep its whole batch alive."""
    return tensor.detach().cpu().numpy().copy()
