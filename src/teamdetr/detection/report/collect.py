"""The one pass of a model over the images."""

import math
import random
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from teamdetr.detection.core.boxes import iou as box_iou
from teamdetr.detection.core.boxes import to_xyxy
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.data.tiles import cut_samples
from teamdetr.detection.evaluation.metrics import detection_cap, match_detections
from teamdetr.detection.evaluation.scoring import Candidates, candidates, detect_selection
from teamdetr.detection.evaluation.selection import Selection
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.predictor import Predictor, detect, tile_of, with_thresholds
from teamdetr.detection.inference.pytorch import ModelPredictor, batched, to_detections
from teamdetr.detection.models.structures import Outputs
from teamdetr.detection.report.numbers.records import LayerAttention, Observations, QueryLog, Trace
from teamdetr.progress import track
from teamdetr.runtime.cpu import fast_cpu

_TRACED_IMAGES = 6  # the first that have objects; their detections are followed layer by layer
_TRACES_PER_IMAGE = 24
_MOST_TILED_IMAGES = 20
_GLIMPSED_IMAGES = 200
_GLIMPSED_TILED_IMAGES = 2


def observe(predictor: Predictor, selection: Selection, iou: float | None = None) -> Observations:
    """Run the model on all of the images. ``iou`` replaces its own limit for NMS."""
    samples, classes = selection.samples, selection.dataset.classes
    has_queries = isinstance(predictor, ModelPredictor)
    if has_queries and not tile_of(predictor, None):
        return _watch(predictor, samples, classes, iou)
    seen = Observations(samples=samples, found=detect_selection(predictor, selection, iou=iou))
    if not has_queries:
        return seen
    some = samples[:: math.ceil(len(samples) / _MOST_TILED_IMAGES)]
    return replace(seen, watched=_watch(predictor, some, classes, iou))


def glimpse(predictor: ModelPredictor, selection: Selection, seconds: float) -> Observations:
    """The queries on as many images as the time allows, in a fixed random order; on one at least."""
    most = _GLIMPSED_TILED_IMAGES if tile_of(predictor, None) else _GLIMPSED_IMAGES
    some = random.Random(0).sample(selection.samples, min(len(selection.samples), most))
    return _watch(predictor, some, selection.dataset.classes, None, seconds)


def _watch(
    predictor: Any,
    samples: Sequence[Sample],
    classes: Sequence[str],
    iou: float | None,
    seconds: float = math.inf,
) -> Observations:
    """A query's place and scale are relative to what it sees, so a tiled model is watched on its tiles."""
    if tile := tile_of(predictor, None):
        samples = cut_samples(samples, tile, intensity_range=predictor.info.preprocessing.intensity_range)
    with_objects = [number for number, sample in enumerate(samples) if len(sample.objects)]
    recorder = _Recorder(predictor, len(samples), traced={0, *with_objects[:_TRACED_IMAGES]})
    images = (sample.source for sample in track(samples, "Detecting"))
    raw = detect(recorder, images, detection_cap(samples), tile=0, iou=1)
    deadline = time.monotonic() + seconds
    every: list[Candidates] = []
    traces: list[Trace] = []
    for number, found in enumerate(
        candidates(samples, raw, classes, with_thresholds(recorder.info, iou=iou))
    ):
        every.append(found)
        if number in recorder.traced:
            traces += recorder.follow(number, samples[number], found.shown, classes)
        if time.monotonic() >= deadline:
            break
    count = len(every)
    return Observations(
        samples=samples[:count],
        found=every,
        queries=recorder.log(count),
        traces=traces,
        is_of_tiles=bool(tile),
    )


class _Recorder:
    """A predictor that gives each detection its query's number in ``ids``, and keeps what all queries did.

    That takes 21 bytes per query and image. Attention is kept only for the detections that are followed.
    """

    def __init__(self, predictor: ModelPredictor, images: int, traced: set[int]) -> None:
        self.info = predictor.info
        self.traced = traced
        self._model = predictor.module
        self._device = predictor.device
        self._is_named = np.array([name is not None for name in self.info.classes])
        shape = (images, self._model.config.num_queries)
        self._boxes = np.zeros((*shape, 4), np.float32)
        self._confidence = np.zeros(shape, np.float32)
        self._box_teams = np.zeros(shape, np.int8)
        self._batch = range(0)  # the numbers of the images that ``_outputs`` is of
        self._outputs: Outputs

    def detect(self, images: Iterable[Image.Image], at_least: int = 0) -> Iterator[Detections]:
        keep = max(at_least, self._model.config.detections)
        for pixels, sizes in batched(images, self.info.preprocessing, self._device):
            with torch.inference_mode(), fast_cpu():
                ranked = self._model.postprocess(self._record(pixels), keep)
            for row, found in enumerate(to_detections(ranked, sizes, self.info)):
                is_named = self._is_named[_array(ranked.labels[row])]
                yield found.with_columns(ids=_array(ranked.queries[row])[is_named].astype(np.int32))

    def _record(self, pixels: Tensor) -> Outputs:
        self._batch = range(self._batch.stop, self._batch.stop + len(pixels))
        self._outputs = outputs = self._model(pixels, trace=not self.traced.isdisjoint(self._batch))
        boxes = outputs.boxes.float().nan_to_num(0, 0, 0)
        rows = slice(self._batch.start, self._batch.stop)
        self._boxes[rows] = _array(boxes)
        self._confidence[rows] = _array(self._scores(outputs.logits))[..., self._is_named].max(axis=-1)
        self._box_teams[rows] = _array(
            self._model.teams.of_objects(boxes, (pixels.shape[2], pixels.shape[3]))
        )
        return outputs

    def log(self, count: int) -> QueryLog:
        """Of the first ``count`` images."""
        teams = self._model.teams
        anchors = self._model.get_anchors()
        picks_per_image = hasattr(self._outputs, "starts")
        is_tethered = teams.config.position and not picks_per_image
        return QueryLog(
            boxes=self._boxes[:count],
            confidence=self._confidence[:count],
            box_teams=self._box_teams[:count],
            teams=_array(teams.of_query),
            anchors=None if anchors is None else _array(anchors.float().nan_to_num(0, 0, 0)),
            cuts=tuple(teams.cuts),
            cuts_in_pixels=teams.config.scale == "absolute",
            radius=teams.config.position_radius if is_tethered else None,
            picks_per_image=picks_per_image,
        )

    def _scores(self, logits: Tensor) -> Tensor:
        scores = logits.float().softmax(-1)[..., :-1] if self._model.softmax else logits.float().sigmoid()
        return scores.nan_to_num()

    def follow(
        self, number: int, sample: Sample, found: Detections, classes: Sequence[str]
    ) -> Iterator[Trace]:
        """An image's most confident detections that found an object, or else just the most confident.

        The image is one of the latest batch.
        """
        outputs = self._outputs
        row = self._batch.index(number)
        matches = match_detections(sample.truth, found, classes)
        hits = np.flatnonzero(matches.is_hit)[:_TRACES_PER_IMAGE].tolist()
        starts = outputs.starts[row] if hasattr(outputs, "starts") else outputs.anchors
        for index in hits or range(min(1, len(found))):
            query = int(found.columns["ids"][index])
            label = str(found.labels[index])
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
                scores=_array(scores[:, self.info.classes.index(label)]),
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
