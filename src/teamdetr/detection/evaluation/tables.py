"""Scores as text for a person, and as rows for a spreadsheet."""

from collections.abc import Mapping, Sequence
from typing import Any

from teamdetr.console import count_of, one_line
from teamdetr.detection.evaluation.comparison import interval_text, leader
from teamdetr.detection.evaluation.metrics import scored_columns

AP_KEYS = ("AP", "AP50", "AP75", "APs", "APm", "APl")
_RATES = ("precision", "recall", "f1")
_COLUMN_WIDTH = 11


def summary_line(scores: Mapping[str, Any], keys: Sequence[str] = AP_KEYS[:3]) -> str:
    return "  ".join(f"{key} {_points(scores[key])}" for key in keys)


def score_table(scores: Mapping[str, Any]) -> str:
    """What ``evaluate`` or ``evaluate_model`` gave, in points."""
    lines = [summary_line(scores, AP_KEYS)]
    columns = {"AP": list(map(_points, scores["per_class"].values()))}
    for word, own in scored_columns(scores).items():
        lines.append(f"{word.capitalize()}: {summary_line(own, [key for key in AP_KEYS if key in own])}")
        lines += [f"  {own['remark']}"] if "remark" in own else []
        columns[f"{word} AP"] = list(map(_points, own["per_class"].values()))
    if "classes" in scores:
        best = f"  (the best F1 is at {scores['best_threshold']:.3g})"
        lines.append(f"At threshold {scores['threshold']:.3g}: {summary_line(scores, _RATES)}{best}")
        columns |= {key: [_points(own[key]) for own in scores["classes"].values()] for key in _RATES}
    lines += _by_class(columns, list(scores["per_class"]))
    if "empty_images" in scores:
        lines.append(empty_images_line(scores["empty_images"]))
    if "against" in scores:
        lines += _comparison_lines(scores)
    return "\n".join(lines)


def empty_images_line(counts: Mapping[str, Any]) -> str:
    if counts["scored"]:
        images = count_of(counts["scored"], "image")
        return f"It fires on {counts['with_detections']:,} of {images} with no object ({counts['rate']:.0%})."
    unknown = "so it is not known how often the model fires on pictures of nothing"
    if counts["in_dataset"]:
        return f"Every scored image has an object, {unknown}. Put some background images in this split."
    return (
        f"Every image of the data has an object, {unknown}. "
        "Add some background images with no labels, about one in ten, and train again."
    )


def _comparison_lines(scores: Mapping[str, Any]) -> list[str]:
    against = scores["against"]
    per_class = against["per_class"].values()
    columns = {
        "AP": list(map(_points, scores["per_class"].values())),
        "other's": [_points(own["AP"]) for own in per_class],
        "difference": [_points(own["difference"], "+") for own in per_class],
        "95% interval": list(map(interval_text, per_class)),
        "": [{0: "better", 1: "worse", None: ""}[leader(own)] for own in per_class],
    }
    heading = one_line(f"Against {against['name']}, whose AP is {_points(against['AP'])}:")
    return ["", heading, *_by_class(columns, list(scores["per_class"])), one_line(against["verdict"])]


def _by_class(columns: Mapping[str, Sequence[str]], names: Sequence[str]) -> list[str]:
    """The names come last, where their widths cannot break the columns."""
    padded = []
    for title, cells in columns.items():
        width = max(_COLUMN_WIDTH, *(len(cell) + 2 for cell in (title, *cells)))
        padded.append([cell.rjust(width) for cell in (title, *cells)])
    rows = zip(*padded, ["class", *names], strict=True)
    return [f"{''.join(cells)}  {one_line(name)}" for *cells, name in rows]


def class_rows(scores: Mapping[str, Any]) -> list[list[Any]]:
    """A header, and a row for each class."""
    rows = []
    for name, own in scores["classes"].items():
        row = {"class": name, "objects": own["objects"], "AP": scores["per_class"][name]}
        row |= {f"{word}_AP": column["per_class"][name] for word, column in scored_columns(scores).items()}
        row |= {"threshold": scores["threshold"], **own}
        if "against" in scores:
            other = scores["against"]["per_class"][name]
            low, high = other["interval"] or (None, None)
            row |= {"against_AP": other["AP"], "difference": other["difference"], "low": low, "high": high}
        rows.append(row)
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def _points(share: float | None, sign: str = "") -> str:
    return "-" if share is None else f"{100 * share:{sign}.1f}"
