"""The sections for someone who studies the model: its queries, and single detections."""

from collections.abc import Callable, Sequence

import numpy as np

from teamdetr.console import count_of
from teamdetr.detection.report.numbers import roles
from teamdetr.detection.report.numbers.analysis import Analysis, choose_traces
from teamdetr.detection.report.numbers.records import Floats
from teamdetr.detection.report.numbers.roles import GroupStats, QueryStats
from teamdetr.detection.report.page.accuracy import of_each
from teamdetr.detection.report.page.parts import Card, Picture, Section, Table, number, percent
from teamdetr.detection.report.plots import pictures
from teamdetr.detection.report.plots import queries as plots
from teamdetr.detection.report.plots.style import Drawing


def queries_section(models: Sequence[Analysis]) -> Section:
    everyone = [model.queries for model in models if model.queries]
    if not everyone:
        introduction = "An export or a results file does not show its queries. Report on the run itself."
        return Section("queries", "Queries", introduction, [])
    is_alone = len(models) == 1
    objects = {model: _object_scales(model) for model in models}
    limits = plots.scale_limits(objects[models[0]], everyone)
    reach = max(0.3, *(float(np.quantile(roles.anchor_distances(own.log), 0.99)) for own in everyone))

    def each(stem: str, draw: Callable[[Analysis, QueryStats], Drawing | None]) -> list[Picture]:
        return of_each(models, stem, lambda model: draw(model, model.queries) if model.queries else None)

    how = (
        "Each square is the image, and each dot the centre of a box, coloured by its scale: solid for a "
        "detection, faint below the threshold. A row shows a group of queries, then its busiest ones with "
        "their counts of detections. A query with a role has one colour, in one place."
    )
    if any(own.log.anchors is not None for own in everyone):
        how += " Black crosses and rectangles are anchors."
    maps = each("queries", lambda _, own: plots.query_map(own, limits, is_alone))
    cards = [Card("Where each query predicts", how, maps)]
    how = (
        "Lower variance is a narrower role. It is taken for each query over the images, then averaged over "
        "the queries; that of position is the centre's in x plus that in y. The first figure of a pair is "
        "over detections, and the one in brackets over all boxes. An idle query made no detection."
    )
    tables = [_group_table(models)] + [_query_table(m.name, m.queries, is_alone) for m in models if m.queries]
    cards.append(Card("Roles in numbers", how, tables=tables))
    how = (
        "A line spans the middle 80% of one query's scales: solid for its detections, with a dot at the "
        "median, and faint for all its boxes. On the right, the detections stand against the labelled "
        "objects, in grey."
    )
    if any(own.log.cuts and not own.log.cuts_in_pixels for own in everyone):
        how += " Dashes part the teams' ranges."
    cards.append(
        Card("Spread of scales", how, each("scales", lambda m, q: plots.scale_spread(q, objects[m], limits)))
    )
    how = (
        "Each dot is a box, and a line the mean confidence at that distance, in shares of the image. A line "
        "that falls means that queries are surest near home."
    )
    distances = each("distance", lambda _, own: plots.confidence_by_distance(own, reach))
    cards.append(Card("Confidence against distance", how, distances))
    is_wide = sum(map(_has_anchor_paths, models)) == 1
    if paths := each("anchors", lambda model, own: _anchor_paths(model, own, is_wide)):
        how = (
            "A line follows one anchor from validation to validation, in its team's colour, to a dot. "
            "Steps that shrink mean that the queries have settled into their roles."
        )
        cards.append(Card("How the anchors moved", how, paths))
    return Section(
        "queries",
        "Queries",
        " ".join(_describe(m, "The model" if is_alone else f"“{m.name}”") for m in models),
        cards,
    )


def _describe(model: Analysis, name: str) -> str:
    if model.queries is None:
        return f"{name} does not show its queries."
    log = model.queries.log
    teams = f"in {len(log.cuts) + 1} teams, each for one range of scales" if log.cuts else "and no teams"
    text = f"{name} has {len(log.teams)} queries {teams}."
    if log.picks_per_image and log.anchors is not None:
        text += (
            " It picks proposals in each image and hands each to the query whose anchor suits it best, "
            "so roles are narrow partly by design."
        )
    elif log.picks_per_image:
        text += " It picks proposals in each image, and a query's number is only its proposal's rank."
    elif log.anchors is None:
        text += " Its queries have no anchor boxes."
    count = len(model.seen.inside.samples)
    if model.seen.inside.is_of_tiles:
        text += f" It sees large images through tiles, so this section is of {count_of(count, 'tile')}."
    elif count < len(model.seen.samples):
        text += (
            f" To save time, this section alone is of {count:,} of the {len(model.seen.samples):,} images."
        )
    return text


def _object_scales(model: Analysis) -> Floats:
    return np.concatenate(
        [
            roles.scales(sample.truth.boxes_xywh[~sample.truth.is_crowd])
            / np.sqrt(sample.width * sample.height)
            for sample in model.seen.inside.samples
        ]
    )


def _has_anchor_paths(model: Analysis) -> bool:
    return model.history is not None and model.history.anchors is not None and len(model.history.epochs) > 1


def _anchor_paths(model: Analysis, queries: QueryStats, is_wide: bool) -> Drawing | None:
    if model.history and _has_anchor_paths(model):
        return plots.anchor_paths(model.history, queries.log, is_wide)
    return None


def _group_table(models: Sequence[Analysis]) -> Table:
    rows = []
    for model in models:
        if own := model.queries:
            duplicates = own.duplicates_within + own.duplicates_across
            across = f"{own.duplicates_across:,} of {duplicates:,}" if own.teams else "–"
            rows.append([model.name if len(models) > 1 else "All", *_group_cells(own.whole), across])
            for index, team in enumerate(own.teams):
                rows.append([f"\u2003{plots.team_name(own.log, index)}", *_group_cells(team), ""])
    columns = ("Queries", "Idle", "Detections", "Scale variance", "Position variance", "In the team's range")
    return Table(["", *columns, "Duplicates across teams"], rows)


def _group_cells(group: GroupStats) -> list[str]:
    sure, every = group.of_detections, group.of_boxes
    return [
        *(f"{count:,}" for count in (group.queries, group.idle, group.detections)),
        _variances(sure.scale_variance, every.scale_variance),
        _variances(sure.position_variance, every.position_variance),
        "–" if every.in_range is None else f"{percent(sure.in_range)} ({percent(every.in_range)})",
    ]


def _query_table(name: str, queries: QueryStats, is_alone: bool) -> Table:
    log, sure, every = queries.log, queries.of_detections, queries.of_boxes
    rows = [
        [
            str(query),
            str(team + 1) if log.cuts else "–",
            f"{sure.count[query]:,}",
            f"{number(sure.mean_scale[query], '.3f')} ({every.mean_scale[query]:.3f})",
            _variances(sure.scale_variance[query], every.scale_variance[query]),
            _variances(sure.position_variance[query], every.position_variance[query]),
            percent(sure.in_range[query] / sure.count[query] if log.cuts and sure.count[query] else None),
        ]
        for query, team in enumerate(log.teams.tolist())
    ]
    columns = ("Query", "Team", "Detections", "Mean scale", "Scale variance", "Position variance", "In range")
    folded_as = f"Show all {len(rows)} queries" + ("" if is_alone else f" of {name}")
    return Table(columns, rows, folded_as, is_sortable=True)


def _variances(of_detections: float | None, of_boxes: float | None) -> str:
    return f"{number(of_detections, '.5f')} ({number(of_boxes, '.5f')})"


def traces_section(models: Sequence[Analysis], count: int) -> Section | None:
    traced = [model for model in models if model.seen.inside.traces]
    if not traced:
        return None
    shown = []
    for rank, traces in enumerate(choose_traces(traced, count), start=1):
        for model, trace in zip(traced, traces, strict=True):
            image = model.seen.inside.samples[trace.image].path.name
            note = f"{model.name} · {image}" if len(models) > 1 else image
            stem = f"decoder-{rank}" if model is models[0] else f"decoder-{rank}-against"
            shown.append(Picture(stem, pictures.through_layers(model, trace), note))
    grids = {bool(layer.grid) for model in traced for layer in model.seen.inside.traces[0].attention}
    how = "Orange is the query's box after each layer, and dashed blue the label."
    if True in grids:
        how += " The image glows yellow where the layer's attention, averaged over heads, was high."
    if False in grids:
        how += " Yellow dots are the points that the layer read, larger for more weight."
    introduction = "Detections of small and large objects, followed through the decoder."
    return Section("decoder", "Inside a detection", introduction, [Card("Layer by layer", how, shown)])
