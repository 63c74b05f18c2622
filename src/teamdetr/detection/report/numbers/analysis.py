"""All that the report knows about one model."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from teamdetr.detection.evaluation.metrics import evaluate
from teamdetr.detection.report.numbers import mistakes, roles
from teamdetr.detection.report.numbers.curves import precision_curves
from teamdetr.detection.report.numbers.history import History
from teamdetr.detection.report.numbers.records import Floats, Integers, Mask, Observations, QueryLog, Trace
from teamdetr.engine.folder import plain_json


@dataclass(frozen=True, kw_only=True)
class Group:
    """A team, or all the queries."""

    team: int | None
    queries: int
    idle: int  # queries with no detection in any image
    detections: int  # a query counts once an image
    of_boxes: roles.Summary
    of_detections: roles.Summary


@dataclass(frozen=True, kw_only=True, eq=False)
class Queries:
    log: QueryLog
    is_detection: Mask  # (I, Q)
    of_boxes: roles.Spread
    of_detections: roles.Spread
    whole: Group
    teams: list[Group]  # none for a model without teams
    duplicates_within: int
    duplicates_across: int


@dataclass(frozen=True, kw_only=True)
class Tally:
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
    verdicts: list[mistakes.Verdict]
    errors: Integers  # of each of ``mistakes.KINDS``
    confusion: Integers
    queries: Queries | None

    def tally(self, name: str | None = None) -> Tally:
        """Of one class, or of all."""
        rows = slice(-1) if name is None else self.classes.index(name)
        return Tally(
            objects=int(self.confusion[rows].sum()),
            detections=int(self.confusion[:, rows].sum()),
            correct=int(self.confusion.diagonal()[rows].sum()),
        )

    def to_json(self) -> dict[str, Any]:
        whole, queries = self.tally(), self.queries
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
    verdicts = _judge_all(seen, classes, threshold)
    inner_verdicts = _judge_all(seen.tiles, classes, threshold) if seen.tiles else verdicts
    return Analysis(
        name=name,
        architecture=architecture,
        threshold=threshold,
        classes=classes,
        seen=seen,
        history=history,
        scores=evaluate(seen.samples, seen.detections, classes),
        curves=precision_curves(truths, seen.detections, classes),
        verdicts=verdicts,
        errors=np.sum([verdict.counts() for verdict in verdicts], axis=0),
        confusion=mistakes.confusion(truths, verdicts, len(classes)),
        queries=_analyse_queries(log, inner_verdicts, threshold) if (log := seen.inside.queries) else None,
    )


def _judge_all(seen: Observations, classes: Sequence[str], threshold: float) -> list[mistakes.Verdict]:
    pairs = zip(seen.samples, seen.detections, strict=True)
    return [mistakes.judge(sample.truth, found, classes, threshold) for sample, found in pairs]


def _analyse_queries(log: QueryLog, verdicts: Sequence[mistakes.Verdict], threshold: float) -> Queries:
    is_detection = log.confidence >= threshold
    of_boxes, of_detections = roles.spread(log, np.ones_like(is_detection)), roles.spread(log, is_detection)

    def group(team: int | None) -> Group:
        members = np.ones(len(log.teams), np.bool_) if team is None else log.teams == team
        return Group(
            team=team,
            queries=int(members.sum()),
            idle=int((of_detections.count[members] == 0).sum()),
            detections=int(of_detections.count[members].sum()),
            of_boxes=roles.summarise(of_boxes, members, bool(log.cuts)),
            of_detections=roles.summarise(of_detections, members, bool(log.cuts)),
        )

    within, across = mistakes.duplicates_by_team(verdicts, log.sources, log.teams)
    return Queries(
        log=log,
        is_detection=is_detection,
        of_boxes=of_boxes,
        of_detections=of_detections,
        whole=group(None),
        teams=[group(team) for team in range(len(log.cuts) + 1)] if log.cuts else [],
        duplicates_within=within,
        duplicates_across=across,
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
