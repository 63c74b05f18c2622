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
from teamdetr.detection.ablation.variants import Result
from teamdetr.detection.evaluation.tables import AP_KEYS

_BLUE = "#0072B2"
_ORANGE = "#D55E00"

Runs = Sequence[Result]  # of one variant, by seed


def write_summary(results: Sequence[Result], title: str, out: Path) -> str:
    """``results`` has each variant with the same seeds, the baseline first. Returns the table."""
    names = dict.fromkeys(result.variant.name for result in results)
    variants = [[result for result in results if result.variant.name == name] for name in names]
    table = "\n\n".join([_table(variants, title), *_comparisons(variants)])
    files.write_text(out / "table.md", table + "\n")
    text = io.StringIO()
    rows = [(result.variant.name, result.seed, *map(result.scores.get, AP_KEYS)) for result in results]
    csv.writer(text, lineterminator="\n").writerows([("setting", "seed", *AP_KEYS), *rows])
    files.write_text(out / "results.csv", text.getvalue())
    for name, figure in ("plot.png", _plot(variants, title)), ("curves.png", _curves(variants, title)):
        with files.replacing(out / name) as partial:
            figure.savefig(partial, format="png", dpi=130)
    return table


def _points(runs: Runs, key: str = "AP") -> list[float]:
    return [100 * run.scores[key] for run in runs if run.scores[key] is not None]


def _gains(runs: Runs, baseline: Runs, key: str = "AP") -> list[float]:
    """Over the baseline with the same seed."""
    pairs = [(ours.scores[key], theirs.scores[key]) for ours, theirs in zip(runs, baseline, strict=True)]
    return [] if runs is baseline else [100 * (a - b) for a, b in pairs if None not in (a, b)]


def _spread(values: Sequence[float], sign: str = "") -> str:
    if not values:
        return "-"
    mean = f"{statistics.mean(values):{sign}.1f}"
    return f"{mean} ± {statistics.stdev(values):.1f}" if len(values) > 1 else mean


def interval(gains: Sequence[float]) -> str:
    """Student's, of the mean."""
    if len(gains) < 2:
        return "-"
    mean = statistics.mean(gains)
    half = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
    return f"{mean - half:+.1f} to {mean + half:+.1f}"


def _table(variants: Sequence[Runs], title: str) -> str:
    baseline = variants[0]
    rows = [["Setting", *AP_KEYS, f"AP over {baseline[0].variant.name}", "Paper, on COCO"]]
    for runs in variants:
        scores = (_spread(_points(runs, key)) for key in AP_KEYS)
        gain = _spread(_gains(runs, baseline), "+")
        rows.append([runs[0].variant.label, *scores, gain, _in_the_paper(runs, baseline)])
    if baseline[0].variant.paper_ap is None:
        rows = [row[:-1] for row in rows]
    method = f"mean ± standard deviation of {len(baseline)} seeds" if len(baseline) > 1 else "one seed"
    return f"{title}; {method}.\n\n{markdown(rows)}"


def _in_the_paper(runs: Runs, baseline: Runs) -> str:
    ours = runs[0].variant.paper_ap
    theirs = baseline[0].variant.paper_ap
    if ours is None or theirs is None:
        return "-"
    return str(ours) if runs is baseline else f"{ours} ({ours - theirs:+.1f})"


def _comparisons(variants: Sequence[Runs]) -> Iterator[str]:
    """How sure each gain is and how soon it comes; and the queries' roles, if they were logged."""
    baseline = variants[0]
    name = baseline[0].variant.name
    _, goal = _mean_curve(baseline)
    if len(goal):
        rows = [
            ["Setting", f"AP over {name}: 95% interval", "APs", "APl", f"Steps to reach {name}'s final AP"]
        ]
        for runs in variants:
            intervals = (interval(_gains(runs, baseline, key)) for key in ("AP", "APs", "APl"))
            rows.append([runs[0].variant.name, *intervals, _steps_to(goal[-1], *_mean_curve(runs))])
        yield markdown(rows)
    if all(run.roles for runs in variants for run in runs):
        rows = [["Setting", *ROLES.values()]]
        for runs in variants:
            means = (statistics.mean(run.roles[key] for run in runs if run.roles) for key in ROLES)
            rows.append([runs[0].variant.name, *(f"{mean:.3f}" for mean in means)])
        yield markdown(rows)


def _mean_curve(runs: Runs) -> tuple[np.ndarray, np.ndarray]:
    """Validation AP in points, averaged over the seeds, at the steps at which the first seed validated."""
    curves = [np.transpose(run.curve) for run in runs if run.curve]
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


def markdown(rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def _curves(variants: Sequence[Runs], title: str) -> Figure:
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel="Steps", ylabel="Validation AP, mean of the seeds")
    lines = [axes.plot(*_mean_curve(runs), marker=".")[0] for runs in variants]
    axes.legend(lines, [runs[0].variant.label for runs in variants], frameon=False, fontsize="small")
    axes.grid(alpha=0.3)
    return figure


def _plot(variants: Sequence[Runs], title: str) -> Figure:
    figure = Figure(figsize=(7.5, max(3.4, 0.45 * len(variants))), layout="constrained")
    axes = figure.add_subplot()
    for row, runs in enumerate(variants):
        if points := _points(runs):
            deviation = statistics.stdev(points) if len(points) > 1 else 0
            axes.errorbar(statistics.mean(points), row, xerr=deviation, fmt="D", color=_ORANGE, capsize=5)
            axes.plot(points, [row + 0.2] * len(points), "o", color=_BLUE, markersize=4, alpha=0.7)
    axes.set_yticks(range(len(variants)), [runs[0].variant.label for runs in variants])
    axes.set_ylim(len(variants) - 0.5, -0.5)
    axes.set_xlabel("AP: each seed (dots), mean and standard deviation (bars)")
    axes.set_title(title)
    axes.grid(axis="x", alpha=0.3)
    return figure
