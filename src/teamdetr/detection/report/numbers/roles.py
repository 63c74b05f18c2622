"""How narrow a role each query has. A box's scale is sqrt(w·h), as a share of its image.

Each measure is taken twice: over all of a query's boxes, one an image, and over only its detections,
the boxes that reach the threshold.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from teamdetr.detection.report.numbers import mistakes
from teamdetr.detection.report.numbers.records import Booleans, Floats, Integers, QueryLog


@dataclass(frozen=True, kw_only=True, eq=False)
class Spread:
    """Arrays (Q,) over some of each query's boxes; NaN where it has too few."""

    count: Integers
    mean_scale: Floats
    scale_variance: Floats  # unbiased, so that a query with few boxes does not look narrow
    position_variance: Floats  # of the centre: that of x plus that of y
    in_range: Integers  # how many of the boxes have a scale in the range of the query's team


@dataclass(frozen=True, kw_only=True)
class Summary:
    """Of a group of queries. Variances are means over its queries; None where there is nothing to measure."""

    scale_variance: float | None
    position_variance: float | None
    in_range: float | None  # a share of the group's boxes


@dataclass(frozen=True, kw_only=True)
class GroupStats:
    """A team, or all the queries."""

    team: int | None
    queries: int
    idle: int  # queries with no detection in any image
    detections: int  # a query counts once an image
    of_boxes: Summary
    of_detections: Summary


@dataclass(frozen=True, kw_only=True, eq=False)
class QueryStats:
    log: QueryLog
    is_detection: Booleans  # (I, Q)
    of_boxes: Spread
    of_detections: Spread
    whole: GroupStats
    teams: list[GroupStats]  # none for a model without teams
    duplicates_within: int
    duplicates_across: int


def analyse_queries(log: QueryLog, per_image: Sequence[mistakes.ImageErrors], threshold: float) -> QueryStats:
    is_detection = log.confidence >= threshold
    of_boxes, of_detections = spread(log, np.ones_like(is_detection)), spread(log, is_detection)

    def group(team: int | None) -> GroupStats:
        members = np.ones(len(log.teams), np.bool_) if team is None else log.teams == team
        return GroupStats(
            team=team,
            queries=int(members.sum()),
            idle=int((of_detections.count[members] == 0).sum()),
            detections=int(of_detections.count[members].sum()),
            of_boxes=summarise(of_boxes, members, bool(log.cuts)),
            of_detections=summarise(of_detections, members, bool(log.cuts)),
        )

    within, across = mistakes.duplicates_by_team(per_image, log.teams)
    return QueryStats(
        log=log,
        is_detection=is_detection,
        of_boxes=of_boxes,
        of_detections=of_detections,
        whole=group(None),
        teams=[group(team) for team in range(len(log.cuts) + 1)] if log.cuts else [],
        duplicates_within=within,
        duplicates_across=across,
    )


def scales(boxes: Floats) -> Floats:
    return np.sqrt((boxes[..., 2] * boxes[..., 3]).clip(min=0))


def spread(log: QueryLog, counted: Booleans) -> Spread:
    """``counted`` (I, Q) says which boxes to measure."""
    count = counted.sum(axis=0)

    def moments(values: Floats) -> tuple[Floats, Floats]:
        mean = _ratio(np.where(counted, values, 0).sum(axis=0, dtype=np.float64), count)
        return mean, _ratio(np.sum((values - mean) ** 2, axis=0, where=counted), count - 1)

    mean_scale, scale_variance = moments(scales(log.boxes))
    return Spread(
        count=count,
        mean_scale=mean_scale,
        scale_variance=scale_variance,
        position_variance=moments(log.boxes[..., 0])[1] + moments(log.boxes[..., 1])[1],
        in_range=((log.box_teams == log.teams) & counted).sum(axis=0),
    )


def summarise(measured: Spread, members: Booleans, has_ranges: bool) -> Summary:
    boxes = measured.count[members].sum()
    return Summary(
        scale_variance=_mean(measured.scale_variance[members]),
        position_variance=_mean(measured.position_variance[members]),
        in_range=float(measured.in_range[members].sum() / boxes) if has_ranges and boxes else None,
    )


def anchor_distances(log: QueryLog) -> Floats:
    """(I, Q): from each box's centre to its anchor's or, without anchors, to its query's mean centre."""
    homes = log.boxes[..., :2].mean(axis=0) if log.anchors is None else log.anchors[:, :2]
    return np.linalg.norm(log.boxes[..., :2] - homes, axis=-1)


def binned_means(positions: Floats, values: Floats, edges: Floats, least: int = 1) -> Floats:
    """The mean of the values between each two edges; NaN in a bin with fewer than ``least``."""
    counts = np.histogram(positions, edges)[0]
    sums = np.histogram(positions, edges, weights=values.astype(np.float64))[0]
    return _ratio(sums, np.where(counts >= least, counts, 0))


def representatives(log: QueryLog, detected: Spread, members: Booleans, count: int) -> list[int]:
    """The group's busiest queries, ordered by the scale of their boxes."""
    order = np.lexsort((-log.confidence.mean(axis=0), -detected.count))
    busiest = order[members[order]][:count]
    return busiest[np.argsort(typical_scales(log, detected)[busiest], kind="stable")].tolist()


def typical_scales(log: QueryLog, detected: Spread) -> Floats:
    """(Q,): the mean scale of a query's detections or, if it has none, of all its boxes."""
    return np.where(detected.count > 0, detected.mean_scale, scales(log.boxes).mean(axis=0))


def scale_quantiles(log: QueryLog, counted: Booleans, levels: tuple[float, ...]) -> Floats:
    """(len(levels), Q); NaN for a query with no counted box."""
    columns = zip(scales(log.boxes).T, counted.T, strict=True)
    nothing = np.full(len(levels), np.nan)
    return np.array([np.quantile(own[kept], levels) if kept.any() else nothing for own, kept in columns]).T


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> Floats:
    return np.divide(numerator, denominator, out=np.full(numerator.shape, np.nan), where=denominator > 0)


def _mean(values: Floats) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else None
