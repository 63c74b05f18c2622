"""All that the report knows about one model."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.evaluation.scoring import all_scores
from teamdetr.detection.evaluation.selection import Selection
from teamdetr.detection.evaluation.thresholds import ThresholdCurve, threshold_curves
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
THRESHOLDS = np.arange(101) / 100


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
    iou: float | None  # of NMS
    classes: Sequence[str]  # the dataset's
    seen: Observations
    history: History | None
    scores: dict[str, Any]  # as ``teamdetr eval`` gives them
    curves: dict[str, Floats]  # precision at each of ``RECALLS``, for each class that has objects
    threshold_curve: ThresholdCurve
    class_threshold_curves: dict[str, ThresholdCurve]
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

    def commonest(self, count: int) -> list[str]:
        """The classes with the most objects."""
        return sorted(self.curves, key=lambda name: -self.counts(name).objects)[:count]

    def to_json(self) -> dict[str, Any]:
        whole, queries = self.counts(), self.queries
        document = {
            "name": self.name,
            "architecture": self.architecture,
            "scores": self.scores,
            "threshold": self.threshold,
            "iou": self.iou,
            "precision": whole.precision,
            "recall": whole.recall,
            "errors": dict(zip(mistakes.KINDS, self.errors, strict=True)),
            "confusion": self.confusion,
            "precision_curves": self.curves,
            "threshold_curves": {
                "thresholds": THRESHOLDS,
                "all": _curve_json(self.threshold_curve),
                "per_class": {name: _curve_json(own) for name, own in self.class_threshold_curves.items()},
            },
            "queries": queries
            and {
                "images": len(self.seen.inside.samples),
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
    seen: Observations, selection: Selection, info: ModelInfo, name: str, history: History | None = None
) -> Analysis:
    """``seen`` is of all of the selection's images."""
    classes = selection.dataset.classes

    def classify(observed: Observations) -> list[mistakes.ImageErrors]:
        return [
            mistakes.classify_errors(sample.truth, found.shown, classes, info.threshold)
            for sample, found in zip(observed.samples, observed.found, strict=True)
        ]

    per_image = classify(seen)
    queries = None
    if log := seen.inside.queries:
        queries = roles.analyse_queries(
            log, classify(seen.watched) if seen.watched else per_image, info.threshold
        )
    _, ranked = threshold_curves(seen.samples, [found.ranked for found in seen.found], classes)
    overall, by_class = threshold_curves(seen.samples, [found.shown for found in seen.found], classes)
    return Analysis(
        name=name,
        architecture=info.name,
        threshold=info.threshold,
        iou=info.iou,
        classes=classes,
        seen=seen,
        history=history,
        scores=all_scores(selection, seen.found, info),
        curves={label: precision_by_recall(own) for label, own in ranked.items() if own.objects},
        threshold_curve=overall,
        class_threshold_curves=by_class,
        per_image=per_image,
        errors=np.sum([errors.counts() for errors in per_image], axis=0),
        confusion=mistakes.confusion([sample.truth for sample in seen.samples], per_image, len(classes)),
        queries=queries,
    )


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


def precision_by_recall(curve: ThresholdCurve) -> Floats:
    """The best precision at each of ``RECALLS`` or more, as COCO interpolates it. Its mean is the AP50."""
    found_so_far = curve.is_hit.cumsum()
    precision = found_so_far / np.arange(1, len(found_so_far) + 1)
    envelope = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
    return envelope[np.searchsorted(found_so_far / curve.objects, RECALLS)]


def _curve_json(curve: ThresholdCurve) -> dict[str, Any]:
    precision, recall, f1 = curve.at(THRESHOLDS)
    return {"precision": precision, "recall": recall, "f1": f1, "best": curve.best_threshold(math.nan)}
