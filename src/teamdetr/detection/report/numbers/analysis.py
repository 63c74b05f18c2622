"""All that the report knows about one model."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from teamdetr.detection.data.dataset import Truth
from teamdetr.detection.evaluation.metrics import evaluate, match_detections
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.report.numbers import mistakes, roles
from teamdetr.detection.report.numbers.records import (
    Floats,
    History,
    Integers,
    Observations,
    Trace,
)
from teamdetr.engine.folder import plain_json

RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True, kw_only=True)
class Counts:
    """At the threshold."""

    objects: int
    detections: int
    correct: int

    @property
    def precision(self) -> float | None:
        return self.correct / self.detections if self.detections else None

    @property
    def recall(self) -> float | None:
        return self.correct / self.objects if self.objects else None


@dataclass(frozen=True, kw_only=True, eq=False)
class Analysis:
    name: str
    architecture: str
    threshold: float
    classes: Sequence[str]  # the dataset's
    seen: Observations
    history: History | None
    scores: dict[str, Any]  # as ``teamdetr eval`` gives them
    curves: dict[str, Floats]
    per_image: list[mistakes.ImageErrors]
    errors: Integers  # of each of ``mistakes.KINDS``
    confusion: Integers
    queries: roles.QueryStats | None

    def counts(self, name: str | None = None) -> Counts:
        """Of one class, or of all."""
        rows = slice(-1) if name is None else self.classes.index(name)
        return Counts(
            objects=int(self.confusion[rows].sum()),
            detections=int(self.confusion[:, rows].sum()),
            correct=int(self.confusion.diagonal()[rows].sum()),
        )

    def to_json(self) -> dict[str, Any]:
        whole, queries = self.counts(), self.queries
        document = {
            "name": self.name,
            "architecture": self.architecture,
            "scores": self.scores,
            "threshold": self.threshold,
            "precision": whole.precision,
            "recall": whole.recall,
            "errors": dict(zip(mistakes.KINDS, self.errors, strict=True)),
            "confusion": self.confusion,
            "precision_curves": self.curves,
            "queries": queries
            and {
                "all": asdict(queries.whole),
                "teams": [asdict(team) for team in queries.teams],
                "duplicates_within_teams": queries.duplicates_within,
                "duplicates_across_teams": queries.duplicates_across,
                "per_query": {
                    "team": queries.log.teams,
                    "anchor": queries.log.anchors,
                    "of_boxes": asdict(queries.of_boxes),
                    "of_detections": asdict(queries.of_detections),
                },
            },
        }
        return plain_json(document)


def analyse(
    seen: Observations,
    classes: Sequence[str],
    threshold: float,
    *,
    name: str = "",
    architecture: str = "",
    history: History | None = None,
) -> Analysis:
    truths = [sample.truth for sample in seen.samples]
    per_image = _classify_all(seen, classes, threshold)
    per_tile = _classify_all(seen.tiles, classes, threshold) if seen.tiles else per_image
    return Analysis(
        name=name,
        architecture=architecture,
        threshold=threshold,
        classes=classes,
        seen=seen,
        history=history,
        scores=evaluate(seen.samples, seen.detections, classes),
        curves=precision_curves(truths, seen.detections, classes),
        per_image=per_image,
        errors=np.sum([errors.counts() for errors in per_image], axis=0),
        confusion=mistakes.confusion(truths, per_image, len(classes)),
        queries=roles.analyse_queries(log, per_tile, threshold) if (log := seen.inside.queries) else None,
    )


def _classify_all(seen: Observations, classes: Sequence[str], threshold: float) -> list[mistakes.ImageErrors]:
    pairs = zip(seen.samples, seen.detections, strict=True)
    return [mistakes.classify_errors(sample.truth, found, classes, threshold) for sample, found in pairs]


def choose_traces(models: Sequence[Analysis], count: int) -> list[tuple[Trace, ...]]:
    """Up to ``count`` objects, from small to large, each with a trace of every model; all must have some.

    They are objects that every model found; failing that, each model's most confident detection.
    """
    by_object = [
        {
            (model.seen.inside.samples[trace.image].path, trace.annotation): trace
            for trace in model.seen.inside.traces
            if trace.annotation >= 0 and trace.scores[-1] >= model.threshold
        }
        for model in models
    ]
    common = [
        tuple(own[key] for own in by_object) for key in by_object[0] if all(key in o for o in by_object)
    ]
    if not common:
        return [tuple(max(model.seen.inside.traces, key=lambda trace: trace.scores[-1]) for model in models)]
    common.sort(key=lambda traces: float(roles.scales(traces[0].boxes[-1])))
    places = (np.linspace(0.1, 0.95, count) * len(common)).astype(int)  # the extremes show little
    return [common[place] for place in sorted(set(places.tolist()))]


def precision_curves(
    truths: Sequence[Truth], detections: Sequence[Detections], classes: Sequence[str]
) -> dict[str, Floats]:
    """For each class that has objects, the best precision at each of ``RECALLS`` or more, at IoU 0.5.

    A curve's mean is the class's AP50.
    """
    rows = []
    objects = np.zeros(len(classes), np.int64)
    for truth, found in zip(truths, detections, strict=True):
        matches = match_detections(truth, found, classes)
        counts = ~matches.is_ignored
        labels = np.array([classes.index(name) for name in found.labels[counts].tolist()], np.int32)
        rows.append((found.scores[counts], labels, matches.is_hit[counts]))
        objects += np.bincount(truth.labels[~truth.is_crowd], minlength=len(classes))
    scores, labels, hits = map(np.concatenate, zip(*rows, strict=True))
    order = np.argsort(-scores, kind="stable")
    labels, hits = labels[order], hits[order]
    curves = {}
    for index in np.flatnonzero(objects).tolist():
        found_so_far = hits[labels == index].cumsum()
        precision = found_so_far / np.arange(1, len(found_so_far) + 1)
        envelope = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
        curves[classes[index]] = envelope[np.searchsorted(found_so_far / objects[index], RECALLS)]
    return curves
