"""An ablation's results as a table, a CSV file and a plot."""

import csv
import io
import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from teamdetr import files
from teamdetr.detection.ablation.settings import SETTINGS, Result, Setting

_KEYS = ("AP", "AP50", "AP75", "APs", "APm", "APl")
_BLUE, _ORANGE = "#0072B2", "#D55E00"


def write_summary(results: Sequence[Result], title: str, out: Path) -> str:
    """``results`` holds every setting with the same seeds, in the same order. Returns the table."""
    table = _table(results, title)
    files.write_text(out / "table.md", table + "\n")
    rows = io.StringIO()
    csv.writer(rows, lineterminator="\n").writerows(
        [("setting", "seed", *_KEYS), *((r.setting.name, r.seed, *map(r.scores.get, _KEYS)) for r in results)]
    )
    files.write_text(out / "results.csv", rows.getvalue())
    with files.replacing(out / "plot.png") as partial:
        _plot(results, title).savefig(partial, format="png", dpi=130)
    return table


def _points(results: Sequence[Result], setting: Setting, key: str = "AP") -> list[float]:
    return [100 * r.scores[key] for r in results if r.setting is setting and r.scores[key] is not None]


def _spread(values: Sequence[float], sign: str = "") -> str:
    if not values:
        return "-"
    mean = f"{statistics.mean(values):{sign}.1f}"
    return f"{mean} ± {statistics.stdev(values):.1f}" if len(values) > 1 else mean


def _table(results: Sequence[Result], title: str) -> str:
    baseline = SETTINGS[0]
    rows = [["Setting", *_KEYS, "AP over S1", "Paper, on COCO"], ["---"] * (len(_KEYS) + 3)]
    for setting in SETTINGS:
        pairs = zip(_points(results, setting), _points(results, baseline), strict=True)
        gains = [] if setting is baseline else [ours - theirs for ours, theirs in pairs]
        paper_gain = "" if setting is baseline else f" ({setting.paper_ap - baseline.paper_ap:+.1f})"
        scores = (_spread(_points(results, setting, key)) for key in _KEYS)
        label = f"{setting.name}: {setting.description}"
        rows.append([label, *scores, _spread(gains, "+"), f"{setting.paper_ap}{paper_gain}"])
    seeds = len(results) // len(SETTINGS)
    method = f"mean ± standard deviation of {seeds} seeds" if seeds > 1 else "one seed"
    return "\n".join([f"{title}; {method}.", "", *(f"| {' | '.join(row)} |" for row in rows)])


def _plot(results: Sequence[Result], title: str) -> Figure:
    figure = Figure(figsize=(7.5, 3.4), layout="constrained")
    axes = figure.add_subplot()
    for row, setting in enumerate(SETTINGS):
        if points := _points(results, setting):
            deviation = statistics.stdev(points) if len(points) > 1 else 0
            axes.errorbar(statistics.mean(points), row, xerr=deviation, fmt="D", color=_ORANGE, capsize=5)
            axes.plot(points, [row + 0.2] * len(points), "o", color=_BLUE, markersize=4, alpha=0.7)
    axes.set_yticks(range(len(SETTINGS)), [f"{s.name}: {s.description}" for s in SETTINGS])
    axes.set_ylim(len(SETTINGS) - 0.5, -0.5)
    axes.set_xlabel("AP: each seed (dots), mean and standard deviation (bars)")
    axes.set_title(title)
    axes.grid(axis="x", alpha=0.3)
    return figure
