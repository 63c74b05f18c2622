"""An ablation's results as a table, a CSV file and plots."""

import csv
import io
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from teamdetr import files
from teamdetr.detection.ablation.roles import ROLES
from teamdetr.detection.ablation.settings import SETTINGS, Result, Setting

_KEYS = ("AP", "AP50", "AP75", "APs", "APm", "APl")
_BLUE, _ORANGE = "#0072B2", "#D55E00"


def write_summary(results: Sequence[Result], title: str, out: Path) -> str:
    """``results`` holds each of its settings with the same seeds, in the same order. Returns the table."""
    table = "\n\n".join([_table(results, title), *_comparisons(results)])
    files.write_text(out / "table.md", table + "\n")
    rows = io.StringIO()
    csv.writer(rows, lineterminator="\n").writerows(
        [("setting", "seed", *_KEYS), *((r.setting.name, r.seed, *map(r.scores.get, _KEYS)) for r in results)]
    )
    files.write_text(out / "results.csv", rows.getvalue())
    for name, figure in ("plot.png", _plot(results, title)), ("curves.png", _curves(results, title)):
        with files.replacing(out / name) as partial:
            figure.savefig(partial, format="png", dpi=130)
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
    rows = [["Setting", *_KEYS, "AP over S1", "Paper, on COCO"]]
    for setting in _settings(results):
        paper_gain = "" if setting is baseline else f" ({setting.paper_ap - baseline.paper_ap:+.1f})"
        scores = (_spread(_points(results, setting, key)) for key in _KEYS)
        label = f"{setting.name}: {setting.description}"
        rows.append(
            [label, *scores, _spread(_gains(results, setting), "+"), f"{setting.paper_ap}{paper_gain}"]
        )
    seeds = len(results) // len(_settings(results))
    method = f"mean ± standard deviation of {seeds} seeds" if seeds > 1 else "one seed"
    return f"{title}; {method}.\n\n{_markdown(rows)}"


def _comparisons(results: Sequence[Result]) -> Iterator[str]:
    """How sure each gain is and how soon it comes; and the queries' roles, if they were logged."""
    rows = [["Setting", "AP over S1: 95% interval", "Steps to reach S1's final AP"]]
    _, goal = _mean_curve(results, SETTINGS[0])
    for setting in _settings(results) if len(goal) else ():
        rows.append(
            [
                setting.name,
                _interval(_gains(results, setting)),
                _steps_to(goal[-1], *_mean_curve(results, setting)),
            ]
        )
    if rows[1:]:
        yield _markdown(rows)
    if all(result.roles for result in results):
        rows = [["Setting", *ROLES.values()]]
        for setting in _settings(results):
            own = [result.roles for result in results if result.setting is setting and result.roles]
            rows.append([setting.name, *(f"{statistics.mean(r[key] for r in own):.3f}" for key in ROLES)])
        yield _markdown(rows)


def _settings(results: Sequence[Result]) -> list[Setting]:
    return [setting for setting in SETTINGS if any(result.setting is setting for result in results)]


def _gains(results: Sequence[Result], setting: Setting) -> list[float]:
    """Over the baseline with the same seed."""
    pairs = zip(_points(results, setting), _points(results, SETTINGS[0]), strict=False)
    return [] if setting is SETTINGS[0] else [ours - theirs for ours, theirs in pairs]


def _interval(gains: Sequence[float]) -> str:
    """Student's, of the mean."""
    if len(gains) < 2:
        return "-"
    mean, half = statistics.mean(gains), stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
    return f"{mean - half:+.1f} to {mean + half:+.1f}"


def _mean_curve(results: Sequence[Result], setting: Setting) -> tuple[np.ndarray, np.ndarray]:
    """Validation AP in points, averaged over the seeds, at the steps at which the first seed validated."""
    curves = [np.transpose(result.curve) for result in results if result.setting is setting and result.curve]
    if not curves:
        return np.empty(0), np.empty(0)
    return curves[0][0], 100 * np.mean([np.interp(curves[0][0], *curve) for curve in curves], axis=0)


def _steps_to(goal: float, steps: np.ndarray, points: np.ndarray) -> str:
    """Where the curve, drawn straight between its validations, first gets there."""
    if not (points >= goal).any():
        return "never"
    first = int(np.argmax(points >= goal))
    around = slice(max(0, first - 1), first + 1)
    return f"{np.interp(goal, points[around], steps[around]):,.0f}"


def _markdown(rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def _curves(results: Sequence[Result], title: str) -> Figure:
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel="Steps", ylabel="Validation AP, mean of the seeds")
    for setting in _settings(results):
        axes.plot(*_mean_curve(results, setting), marker=".", label=f"{setting.name}: {setting.description}")
    axes.legend(frameon=False, fontsize="small")
    axes.grid(alpha=0.3)
    return figure


def _plot(results: Sequence[Result], title: str) -> Figure:
    figure = Figure(figsize=(7.5, 3.4), layout="constrained")
    axes = figure.add_subplot()
    for row, setting in enumerate(settings := _settings(results)):
        if points := _points(results, setting):
            deviation = statistics.stdev(points) if len(points) > 1 else 0
            axes.errorbar(statistics.mean(points), row, xerr=deviation, fmt="D", color=_ORANGE, capsize=5)
            axes.plot(points, [row + 0.2] * len(points), "o", color=_BLUE, markersize=4, alpha=0.7)
    axes.set_yticks(range(len(settings)), [f"{s.name}: {s.description}" for s in settings])
    axes.set_ylim(len(settings) - 0.5, -0.5)
    axes.set_xlabel("AP: each seed (dots), mean and standard deviation (bars)")
    axes.set_title(title)
    axes.grid(axis="x", alpha=0.3)
    return figure
