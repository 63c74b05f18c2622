"""How well a detector does, and how it errs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from teamdetr.detection.evaluation.thresholds import ThresholdCurve
from teamdetr.detection.report.numbers.analysis import RECALLS, THRESHOLDS, Analysis
from teamdetr.detection.report.numbers.mistakes import KINDS, fold_confusion
from teamdetr.detection.report.plots import style
from teamdetr.detection.report.plots.style import (
    FULL,
    HALF,
    INK,
    MODEL_COLOURS,
    canvas,
    label,
    plot,
    room_for,
)

MOST_CURVES = 6
MOST_CONFUSED = 16
MOST_BARS = 90
_MOST_IN_ONE_COLUMN = 16
_MEASURES = (("precision", style.BLUE, 1.4), ("recall", style.ORANGE, 1.4), ("F1", INK, 2.2))


@plot("svg")
def learning_curves(models: Sequence[Analysis]) -> Figure:
    figure = canvas(FULL, 3.1, top=0.35)
    panels = figure.subplots(1, 3, gridspec_kw={"wspace": 0.2})
    for model, colour in zip(models, MODEL_COLOURS, strict=False):
        if history := model.history:
            series = (100 * history.ap, 100 * history.ap50, history.loss)
            for axes, values in zip(panels, series, strict=True):
                axes.plot(history.epochs, values, ".-", color=colour, label=label(model.name))
            best = (history.epochs[history.best], series[0][history.best])
            panels[0].plot(*best, "o", markersize=11, markerfacecolor="none", color=colour)
    for axes, title in zip(panels, ("Validation AP", "Validation AP50", "Training loss"), strict=True):
        axes.set_title(title, loc="left")
        axes.set(xlabel="epoch", xlim=(0, None), ylim=(0, 1.08 * axes.get_ylim()[1]))
        axes.locator_params(nbins=5)
        axes.grid(axis="y")
    if len(models) > 1:
        panels[0].legend(loc="lower right")
    return figure


@plot("svg")
def class_scores(models: Sequence[Analysis]) -> Figure:
    """The best class first. Of very many classes, the best and the worst."""
    scores = [model.scores["per_class"] for model in models]
    names = sorted(models[0].curves, key=lambda name: -scores[0][name])
    if len(names) > MOST_BARS:
        names = names[: MOST_BARS // 2] + names[-MOST_BARS // 2 :]
    columns = 1 if len(names) <= _MOST_IN_ONE_COLUMN else 3
    rows, room = math.ceil(len(names) / columns), room_for([label(name) for name in names])
    width, height = HALF if columns == 1 else FULL, max(3.9, 0.9 + rows * (0.1 + 0.12 * len(models)))
    figure = canvas(width, height, left=room, top=0.35)
    panel_width = (width - 0.15) / columns - room
    panels = figure.subplots(1, columns, squeeze=False, gridspec_kw={"wspace": room / panel_width})[0]
    spare = 0.5 - max(0, 4 - rows) / 2  # few bars stay slim, in the middle
    for column, axes in enumerate(panels):
        part = names[column * rows : (column + 1) * rows]
        _bars(axes, [label(name) for name in part], [[100 * own[name] for name in part] for own in scores])
        axes.set(xlim=(0, 112), xticks=range(0, 101, 25), xlabel="AP", ylim=(rows - spare, spare - 1))
    _name_models(panels[0], models)
    return figure


@plot("svg")
def precision_recall(models: Sequence[Analysis]) -> Figure:
    """Of one model, the classes with the most objects too; of two, only each one's mean."""
    first = models[0]
    is_wide = len(first.curves) > _MOST_IN_ONE_COLUMN  # as the figure of the classes then is
    figure = canvas(FULL, 3.9, right=2.5) if is_wide else canvas(HALF, 3.9)
    axes = figure.subplots()
    names = first.commonest(MOST_CURVES)
    if len(models) == 1 and len(names) > 1:
        colours = (style.BLUE, style.ORANGE, style.GREEN, style.PINK, style.SKY, style.VERMILION)
        for name, colour, dashes in zip(names, colours, ("-", "-", "-", "--", "--", "--"), strict=False):
            axes.plot(RECALLS, first.curves[name], dashes, color=colour, linewidth=1.3, label=label(name))
    for model, colour in zip(models, MODEL_COLOURS if len(models) > 1 else (INK,), strict=False):
        mean = np.mean(list(model.curves.values()), axis=0)
        name = model.name if len(models) > 1 else "mean of all classes" if len(names) > 1 else names[0]
        axes.plot(RECALLS, mean, color=colour, linewidth=2.4, label=label(name))
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.01), ylim=(0, 1.03))
    axes.grid()
    if is_wide:
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1))
    else:
        axes.legend(loc="lower left" if first.scores["AP50"] > 0.3 else "upper right")
    return figure


@plot("svg")
def by_threshold(models: Sequence[Analysis]) -> Figure:
    figure = canvas(HALF, 3.9, top=0.4)
    axes = figure.subplots()
    _threshold_lines(axes, models, [model.threshold_curve for model in models])
    axes.set(xlabel="threshold")
    figure.legend(ncols=4, loc="upper center")
    return figure


@plot("svg")
def classes_by_threshold(models: Sequence[Analysis]) -> Figure:
    """A panel for each of the commonest classes."""
    names = models[0].commonest(MOST_CURVES)
    columns = 2 if len(names) in (2, 4) else 3
    figure = canvas(HALF, 3.9, left=0.4, top=0.3)
    grid = figure.add_gridspec(math.ceil(len(names) / columns), columns, wspace=0.16, hspace=0.3)
    for index, name in enumerate(names):
        axes = figure.add_subplot(grid[index], yticks=[0, 0.5, 1], xlabel="threshold")
        axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
        _threshold_lines(axes, models, [model.class_threshold_curves[name] for model in models])
        axes.set_title(label(name, 20), loc="left", y=1)
        axes.label_outer()
    return figure


def _threshold_lines(axes: Axes, models: Sequence[Analysis], curves: Sequence[ThresholdCurve]) -> None:
    """The second model's lines are dashed. A ring marks the best F1."""
    for model, curve, dashes in zip(models, curves, ("-", "--"), strict=False):
        axes.axvline(model.threshold, color=style.MUTED, linewidth=0.9, linestyle=dashes)
        for values, (name, colour, width) in zip(curve.at(THRESHOLDS), _MEASURES, strict=True):
            in_legend = name if dashes == "-" else ""
            axes.plot(THRESHOLDS, values, dashes, color=colour, linewidth=width, label=in_legend)
        if curve.is_hit.any():
            best = curve.best_threshold()
            axes.plot(best, curve.at(best)[2], "o", markersize=8, markerfacecolor="none", color=INK)
    axes.set(xlim=(0, 1), ylim=(0, 1.03))
    axes.grid()


@plot("svg")
def errors_by_kind(models: Sequence[Analysis]) -> Figure:
    figure = canvas(HALF if len(models) == 1 else FULL, 3.9, left=room_for(list(KINDS)), top=0.35)
    axes = figure.subplots()
    _bars(axes, KINDS, [model.errors.tolist() for model in models], "{:,.0f}")
    most = max(1, *(model.errors.max() for model in models))
    axes.set(xlabel="errors", xlim=(0, 1.14 * most), ylim=(len(KINDS) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    _name_models(axes, models)
    return figure


@plot("svg")
def confusion_matrix(model: Analysis) -> Figure:
    shown, matrix = fold_confusion(model.confusion, MOST_CONFUSED)
    names = [label(model.classes[index], 16) for index in shown]
    names += ["(other classes)"] * (len(matrix) - len(names) - 1)
    room, is_many = room_for([*names, "(no object)"]) + 0.2, len(matrix) > 9
    is_slanted = len(matrix) * (room - 0.35) > HALF - room
    bottom = 0.75 * room + 0.1 if is_slanted else 0.55
    figure = canvas(HALF, 4.4 + bottom if is_many else 3.9, left=room, bottom=bottom)
    axes = figure.subplots()
    shares = matrix / matrix.sum(axis=1, keepdims=True).clip(min=1)
    axes.pcolormesh(shares, cmap=style.SHARE_RAMP, vmin=0, vmax=1, edgecolors=style.FAINT, linewidth=0.5)
    for row, column in np.argwhere(matrix):
        count, colour = matrix[row, column], "white" if shares[row, column] > 0.7 else INK
        text = f"{count / 1000:.0f}k" if is_many and count > 999 else f"{count:,}"
        size = 7.5 if is_many else 10
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour, fontsize=size)
    middles = np.arange(len(matrix)) + 0.5
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_slanted else {}
    axes.set_xticks(middles, [*names, "(missed)"], **slant)
    axes.set_yticks(middles, [*names, "(no object)"])
    axes.set(xlabel="predicted", ylabel="labelled", ylim=(len(matrix), 0))
    axes.tick_params(length=0, labelcolor=INK)
    axes.spines[:].set_visible(False)
    return figure


def _bars(axes: Axes, names: Sequence[str], values: Sequence[Sequence[float]], form: str = "{:.1f}") -> None:
    """A row for each name, with a bar for each model."""
    thickness = 0.72 / len(values)
    for index, (own, colour) in enumerate(zip(values, MODEL_COLOURS, strict=False)):
        places = np.arange(len(names)) + thickness * (index - (len(values) - 1) / 2)
        axes.barh(places, own, thickness, color=colour)
        for place, value in zip(places, own, strict=True):
            axes.text(value, place, "\u00a0" + form.format(value), va="center", fontsize=8.5)
    axes.set_yticks(range(len(names)), names)
    axes.tick_params(axis="y", length=0, labelcolor=INK)
    axes.grid(axis="x")


def _name_models(axes: Axes, models: Sequence[Analysis]) -> None:
    if len(models) > 1:
        names = [label(model.name) for model in models]
        axes.legend(axes.containers, names, ncols=2, loc="lower left", bbox_to_anchor=(0, 1), borderpad=0)
