"""What each query and each team does, after the paper's figures."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke

from teamdetr.detection.report.numbers import roles
from teamdetr.detection.report.numbers.records import Booleans, Floats, History, QueryLog
from teamdetr.detection.report.numbers.roles import QueryStats
from teamdetr.detection.report.plots.style import (
    FULL,
    HALF,
    INK,
    MUTED,
    SCALE_RAMP,
    canvas,
    plot,
    team_colours,
)

_MOST_POINTS = 3000  # of one kind in one panel
_SCALE_TICKS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8)
_ROWS_WITHOUT_TEAMS = 3
_HALO: Any = [withStroke(linewidth=2.8, foreground="white")]  # keeps an anchor visible among dark dots

Limits = tuple[float, float]


def scale_limits(object_scales: Floats, everyone: list[QueryStats]) -> Limits:
    """One range for all figures and models, which holds nearly all objects and detections."""
    found = [roles.scales(queries.log.boxes[queries.is_detection]) for queries in everyone]
    sizes = np.concatenate([object_scales, *found])
    low, high = np.quantile(sizes, (0.005, 0.995)) if len(sizes) > 1 else (0.05, 0.8)
    high = float(np.clip(high, 0.01, 1))
    return float(np.clip(low, 0.001, high / 3)), high


def team_name(log: QueryLog, team: int) -> str:
    """With its range of scales."""
    cuts = [f"{cut:.0f} px" if log.cuts_in_pixels else f"{cut:.2g}" for cut in log.cuts]
    if team == 0:
        return f"Team 1: below {cuts[0]}"
    span = " to ".join(cuts[team - 1 : team + 1]) if cuts[team:] else f"from {cuts[-1]}"
    return f"Team {team + 1}: {span}"


@plot("png")
def query_map(queries: QueryStats, limits: Limits, is_wide: bool) -> Figure:
    """A row for each team: the centres of all its boxes, then those of its busiest queries one by one."""
    log, norm = queries.log, LogNorm(*limits, clip=True)
    width, columns = (FULL, 7) if is_wide else (HALF, 4)
    rows = _rows(queries, columns - 1)
    side = (width - 0.2) / columns
    height = len(rows) * (side + 0.2) + 0.7
    figure = canvas(width, height, left=0.1, right=0.1, top=0.28, bottom=0.68)
    grid = figure.add_gridspec(len(rows), columns, wspace=0.08, hspace=0.26)
    for row, (title, members, chosen) in enumerate(rows):
        axes = _image_axes(figure.add_subplot(grid[row, 0]))
        axes.set_title(title, fontweight="bold", fontsize=9 if is_wide else 7.5, pad=4)
        _centres(axes, queries, members, norm)
        if log.anchors is not None:
            cross = np.clip(600 / members.sum(), 4, 30)
            x, y = log.anchors[members, :2].T
            axes.scatter(x, y, s=cross, c=INK, marker="+", linewidths=0.9, path_effects=_HALO)
        for column, query in enumerate(chosen, start=1):
            axes = _image_axes(figure.add_subplot(grid[row, column]))
            title = f"query {query} ({queries.of_detections.count[query]:,})"
            axes.set_title(title, color=MUTED, fontsize=9 if is_wide else 7.5, pad=4)
            _centres(axes, queries, np.arange(len(log.teams)) == query, norm)
            if log.anchors is not None:
                x, y, w, h = log.anchors[query]
                corner = x - w / 2, y - h / 2
                axes.add_patch(Rectangle(corner, w, h, fill=False, color=INK, path_effects=_HALO))
    legend = figure.add_axes((0.5, 0.35 / height, 0.4, 0.12 / height))
    bar = figure.colorbar(ScalarMappable(norm, SCALE_RAMP), cax=legend, orientation="horizontal")
    bar.set_ticks(ticks := _scale_ticks(limits), labels=[f"{tick:g}" for tick in ticks])
    bar.minorticks_off()
    legend.spines[:].set_visible(False)
    legend.text(-0.03, 0.4, "scale of the box, √(w·h)", transform=legend.transAxes, ha="right", va="center")
    return figure


def _rows(queries: QueryStats, per_row: int) -> list[tuple[str, Booleans, list[int]]]:
    """Each row's title, members and chosen queries. Without teams, queries are sorted by their scale."""
    log, detected = queries.log, queries.of_detections
    if log.cuts:
        groups = [(team_name(log, team), log.teams == team) for team in range(len(queries.teams))]
    else:
        order = np.argsort(roles.typical_scales(log, detected), kind="stable")
        busy = order[detected.count[order] > 0]
        thirds = np.array_split(busy if len(busy) >= 3 * per_row else order, _ROWS_WITHOUT_TEAMS)
        titles = ("Smallest third", "Middle third", "Largest third")
        everyone = np.arange(len(order))
        groups = [
            (name, np.isin(everyone, part)) for name, part in zip(titles, thirds, strict=True) if len(part)
        ]
    return [
        (name, members, roles.representatives(log, detected, members, per_row)) for name, members in groups
    ]


def _centres(axes: Axes, queries: QueryStats, members: Booleans, norm: LogNorm) -> None:
    """Detections are solid, and the other boxes faint."""
    boxes, is_detection = queries.log.boxes[:, members], queries.is_detection[:, members]
    for kept, size, alpha in ((~is_detection, 0.5, 0.22), (is_detection, 1.0, 0.9)):
        shown = _thinned(boxes[kept])
        if not len(shown):
            continue
        colours = SCALE_RAMP(norm(roles.scales(shown).clip(min=1e-6)))
        area = size * np.clip(220 / np.sqrt(max(1, len(shown))), 5, 20)
        axes.scatter(shown[:, 0], shown[:, 1], s=area, c=colours, alpha=alpha, linewidths=0)


@plot("png")
def scale_spread(queries: QueryStats, object_scales: Floats, limits: Limits) -> Figure:
    log, detected = queries.log, queries.of_detections
    figure = canvas(HALF, 3.9, left=0.7, top=0.4)
    axes, side = figure.subplots(1, 2, sharey=True, width_ratios=(4, 1), gridspec_kw={"wspace": 0.05})
    limits = (limits[0] / 1.6, min(1.05, limits[1] * 1.6))
    order = np.lexsort((roles.typical_scales(log, detected), log.teams))
    places, colours = np.arange(len(order)), team_colours(len(log.cuts) + 1)
    own = [colours[team] for team in log.teams[order]]
    line = min(3.0, 190 / len(order))
    for counted, alpha in ((np.ones_like(queries.is_detection), 0.2), (queries.is_detection, 1.0)):
        low, middle, high = roles.scale_quantiles(log, counted, (0.1, 0.5, 0.9))[:, order].clip(min=1e-6)
        axes.vlines(places, low, high, colors=own, alpha=alpha, linewidth=line)
    axes.scatter(places, middle, s=max(1.5, 1.3 * line**2), c=INK, linewidths=0, zorder=3)

    edges = np.geomspace(*limits, 31)
    of_objects = np.histogram(object_scales, edges)[0]
    side.stairs(of_objects, edges, orientation="horizontal", fill=True, color="#d5dae2")
    sizes = roles.scales(log.boxes)
    for team, colour in enumerate(colours):
        counts = np.histogram(sizes[queries.is_detection & (log.teams == team)], edges)[0]
        name = f"team {team + 1}" if log.cuts else "detections"
        side.stairs(counts, edges, orientation="horizontal", color=colour, linewidth=1.4, label=name)
    for cut in () if log.cuts_in_pixels else log.cuts:
        for panel in (axes, side):
            panel.axhline(cut, color=MUTED, linewidth=0.8, linestyle="--")
    _scale_axis(axes, limits)
    axes.set(xticks=[], xlim=(-1, len(order)), xlabel=f"the {len(order)} queries, sorted")
    side.set(xticks=[], xlabel="how many")
    side.tick_params(left=False)
    figure.legend(ncols=5, loc="upper center")
    return figure


@plot("png")
def confidence_by_distance(queries: QueryStats, reach: float) -> Figure:
    log, distances = queries.log, roles.anchor_distances(queries.log)
    figure = canvas(HALF, 3.9, top=0.4)
    axes, edges = figure.subplots(), np.linspace(0, reach, 15)
    for team, colour in enumerate(team_colours(len(log.cuts) + 1)):
        x, y = distances[:, log.teams == team].ravel(), log.confidence[:, log.teams == team].ravel()
        axes.scatter(_thinned(x), _thinned(y), s=5, color=colour, alpha=0.2, linewidths=0)
        middles, means = (edges[1:] + edges[:-1]) / 2, roles.binned_means(x, y, edges, least=5)
        axes.plot(middles, means, color="white", linewidth=4.5)
        name = f"team {team + 1}" if log.cuts else "mean"
        axes.plot(middles, means, ".-", color=colour, linewidth=2, label=name)
    if log.radius is not None:
        axes.axvline(log.radius, color=MUTED, linewidth=0.8, linestyle="--", label="radius η")
    home = "the query's mean centre" if log.anchors is None else "the anchor"
    axes.set(xlabel=f"distance from {home}", ylabel="confidence", xlim=(0, reach), ylim=(0, 1.02))
    figure.legend(ncols=5, loc="upper center")
    return figure


@plot("png")
def anchor_paths(history: History, log: QueryLog, is_wide: bool) -> Figure:
    assert history.anchors is not None
    anchors, colours = history.anchors, team_colours(len(log.cuts) + 1)
    own = [colours[team] for team in log.teams]
    figure = canvas(FULL if is_wide else HALF, 3.6, left=0.1, top=0.35)
    if is_wide:
        grid = figure.add_gridspec(1, 3, width_ratios=(3, 4, 4), wspace=0.25)
        paths, sizes, steps = (figure.add_subplot(grid[column]) for column in range(3))
    else:
        grid = figure.add_gridspec(2, 2, width_ratios=(3, 2.2), wspace=0.27, hspace=0.45)
        paths, sizes, steps = (figure.add_subplot(cell) for cell in (grid[:, 0], grid[0, 1], grid[1, 1]))
    tracks = list(anchors[..., :2].swapaxes(0, 1))
    _image_axes(paths).add_collection(LineCollection(tracks, colors=own, linewidths=0.7, alpha=0.45))
    x, y = anchors[-1, :, :2].T
    paths.scatter(x, y, s=min(20, 2000 / len(own)), c=own, linewidths=0, zorder=3)

    scales = roles.scales(anchors).clip(min=1e-3)
    lines = [np.column_stack([history.epochs, column]) for column in scales.T]
    sizes.add_collection(LineCollection(lines, colors=own, linewidths=0.7, alpha=0.45))
    _scale_axis(sizes, (scales.min() / 1.3, scales.max() * 1.3))
    for team, colour in enumerate(colours):
        mean_steps = history.anchor_steps()[:, log.teams == team].mean(axis=1)
        steps.plot(history.epochs[1:], mean_steps, ".-", color=colour)
    span = (0, 1.03 * history.epochs.max() + 1e-3)
    sizes.set(xlim=span, ylabel="", xlabel="epoch" if is_wide else "")
    steps.set(xlim=span, xlabel="epoch", ylim=(0, None))
    steps.locator_params(nbins=4)
    sizes.locator_params(axis="x", nbins=4)
    for axes, title in ((paths, "Centres"), (sizes, "Scales"), (steps, "Mean step of a centre")):
        axes.set_title(title, loc="left")
    return figure


def _image_axes(axes: Axes) -> Axes:
    """Axes that stand for the image: the origin at the top left, and a frame."""
    axes.set(xlim=(0, 1), ylim=(1, 0), xticks=[], yticks=[], aspect="equal", facecolor="#fafbfc")
    axes.spines[:].set(visible=True, color="#cdd3dc")
    return axes


def _scale_axis(axes: Axes, limits: Limits) -> None:
    axes.set(yscale="log", ylabel="scale, √(w·h)")
    axes.set_yticks(ticks := _scale_ticks(limits), [f"{tick:g}" for tick in ticks])
    axes.set_ylim(limits)
    axes.minorticks_off()


def _scale_ticks(limits: Limits) -> list[float]:
    return [tick for tick in _SCALE_TICKS if limits[0] <= tick <= limits[1]]


def _thinned(rows: Floats) -> Floats:
    """A fixed random choice of the rows, the same for arrays of equal length."""
    if len(rows) <= _MOST_POINTS:
        return rows
    return rows[np.random.default_rng(0).choice(len(rows), _MOST_POINTS, replace=False)]
