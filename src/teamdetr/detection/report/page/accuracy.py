"""The sections for someone who wants a better detector: its scores and its mistakes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import nan
from pathlib import Path
from typing import Any

from teamdetr.detection.evaluation.comparison import interval_text, leader
from teamdetr.detection.evaluation.metrics import scored_columns
from teamdetr.detection.report.numbers import mistakes
from teamdetr.detection.report.numbers.analysis import Analysis
from teamdetr.detection.report.page.parts import (
    Card,
    Curve,
    Picture,
    Section,
    Table,
    command_line,
    number,
    percent,
    points,
)
from teamdetr.detection.report.plots import pictures, scores
from teamdetr.detection.report.plots.style import ORANGE, SKY, Drawing

_OPEN_ROWS = 12


def of_each(
    models: Sequence[Analysis], stem: str, draw: Callable[[Analysis], Drawing | None]
) -> list[Picture]:
    """A picture of each model that has one. The second model's file ends in ``-against``."""
    drawings = zip(models, ("", "-against"), map(draw, models), strict=False)
    return [
        Picture(stem + ending, drawing, model.name if len(models) > 1 else "")
        for model, ending, drawing in drawings
        if drawing
    ]


def scores_section(models: Sequence[Analysis]) -> Section:
    cards = []
    if any(model.history for model in models):
        how = (
            "Each dot is a validation, and the ring marks the best, whose model the run kept. If AP still "
            "climbs at the right, train longer; if it falls while the loss falls, add images. The loss "
            "may stay level while AP climbs: a score's target can grow as its box improves, and the training "
            "images keep changing. Judge a run by its AP."
        )
        cards.append(Card("Learning curves", how, [Picture("learning", scores.learning_curves(models))]))
    if count := len(models[0].curves):
        if count > 1:
            how = (
                "A longer bar is better. Weak classes usually need more examples, or more consistent labels."
            )
            if count > scores.MOST_BARS:
                how += f" These are the best and the worst of {count} classes; the table has all."
            cards.append(Card("AP by class", how, [Picture("classes", scores.class_scores(models))]))
        how = (
            "Lowering the threshold moves you to the right: more objects found, at a lower share of correct "
            "detections. A detection is correct from an IoU of 0.5; the area under a curve is its AP50."
        )
        if count > scores.MOST_CURVES and len(models) == 1:
            how += f" Beside the mean stand the {scores.MOST_CURVES} commonest classes."
        curves = Picture("precision-recall", scores.precision_recall(models))
        cards.append(Card("Precision and recall", how, [curves]))
        cards += _threshold_cards(models)
        how = (
            "Precision, recall and F1 are at the threshold in use. “Best at” is the threshold with the "
            "class's best F1, and the small curve is precision against recall. The scores of a class with "
            "few objects are uncertain. Click a heading to sort."
        )
        cards.append(Card("Every class", how, tables=[_class_table(models)]))
    introduction = (
        "AP is COCO's mean average precision (mAP), from 0 to 100. It rewards finding every object, "
        "ranking true detections above false ones, and tight boxes."
    )
    return Section("scores", "Scores", introduction, cards)


def _threshold_cards(models: Sequence[Analysis]) -> list[Card]:
    how = (
        "A higher threshold shows fewer detections: more of them are right, and fewer objects are found. F1 "
        "weighs the two equally, and the ring marks its best. The upright line is the threshold in use; give "
        "another to predict, eval or serve with --threshold."
    )
    if len(models) > 1:
        how += " Solid lines are model A's, and dashed ones B's."
    cards = [Card("Choosing a threshold", how, [Picture("thresholds", scores.by_threshold(models))])]
    if (count := len(models[0].curves)) > 1:
        how = "Precision (blue), recall (orange) and F1 (black) for each class. A class whose ring lies far "
        how += "from the upright line would be better served by a threshold of its own."
        if count > scores.MOST_CURVES:
            how += f" These are the {scores.MOST_CURVES} commonest; the table and numbers.json have all."
        drawing = scores.classes_by_threshold(models)
        cards.append(Card("The threshold by class", how, [Picture("thresholds-by-class", drawing)]))
    return cards


def _class_table(models: Sequence[Analysis]) -> Table:
    marks = ("",) if len(models) == 1 else (" A", " B")
    measures: dict[str, Callable[[Analysis, str], str | Curve]] = {
        "AP": lambda model, name: points(model.scores["per_class"][name]),
        "AP50": lambda model, name: points(float(model.curves[name].mean())),
        "Precision": lambda model, name: percent(model.counts(name).precision),
        "Recall": lambda model, name: percent(model.counts(name).recall),
        "F1": lambda model, name: percent(model.scores["classes"][name]["f1"]),
        "Best at": lambda model, name: number(model.class_threshold_curves[name].best_threshold(nan), ".2f"),
        "Curve": lambda model, name: Curve(model.curves[name][::2].tolist()),
    }
    for word in dict.fromkeys(word for model in models for word in scored_columns(model.scores)):
        measures = {f"{word.capitalize()} AP": partial(_column_ap, word), **measures}
    rows = [
        (
            name,
            f"{models[0].counts(name).objects:,}",
            *(measure(model, name) for measure in measures.values() for model in models),
        )
        for name in models[0].curves
    ]
    columns = ["Class", "Objects", *(title + mark for title in measures for mark in marks)]
    folded_as = f"Show all {len(rows)} classes" if len(rows) > _OPEN_ROWS else ""
    return Table(columns, rows, folded_as, is_sortable=True)


def _column_ap(word: str, model: Analysis, name: str) -> str:
    own = scored_columns(model.scores).get(word)
    return points(own["per_class"][name] if own else None)


def comparison_section(first: Analysis, compared: Mapping[str, Any]) -> Section:
    """``compared`` is what ``eval --json`` has under ``against``."""
    named = [("All classes", first.scores["AP"], compared)]
    named += [(name, first.scores["per_class"][name], compared["per_class"][name]) for name in first.curves]
    rows = [
        (
            name,
            points(ours),
            points(own["AP"]),
            points(own["difference"], "+"),
            interval_text(own),
            {0: "A", 1: "B", None: "unclear"}[leader(own)],
        )
        for name, ours, own in named
    ]
    columns = ("Class", "AP A", "AP B", "A less B", "95% interval", "Better")
    table = Table(columns, rows, f"Show all {len(rows) - 1} classes" if len(rows) > _OPEN_ROWS else "")
    how = (
        "The interval says how far the difference could move on other images of the same kind. It is a "
        "paired bootstrap: images are drawn again and again, and both models are scored on each draw. Of "
        "twenty classes, one may lead by chance. Training again with another seed moves a score too; "
        "teamdetr ablate measures by how much."
    )
    card = Card("The difference in AP", how, tables=[table])
    return Section("comparison", "Which is better", compared["verdict"], [card])


def mistakes_section(models: Sequence[Analysis], gallery: int, dataset: Path) -> Section:
    """``gallery`` is how many images to show."""
    first = models[0]
    how = (
        "Missed: an object with no box on it (IoU from 0.5). Wrong class: its box names another class. "
        "Duplicate: a second box on an object. Badly placed: a box only near an object of its class (IoU "
        "from 0.1). Background: any other box."
    )
    cards = [Card("Errors by kind", how, [Picture("errors", scores.errors_by_kind(models))])]
    how = (
        "A row is what was labelled, a column what was predicted, and the shade the share of the row. The "
        "last column holds the missed objects, and the last row the duplicate, badly placed and background "
        "boxes."
    )
    cards.append(Card("Confusion matrix", how, of_each(models, "confusion", scores.confusion_matrix)))

    if worst := mistakes.worst_images(first.per_image, gallery if len(models) == 1 else gallery // 2):
        how = (
            "Thin blue boxes agree. Thick orange ones are labels that were not found, and wrong "
            "detections; point at one to see why. Where the model is right, mend the label."
        )
        if len(models) > 1:
            how += " The order, and the orange among the labels, are those of model A."
        shown = [
            Picture(f"worst-{rank}", pictures.labelled_and_found(models, image), _image_note(first, image))
            for rank, image in enumerate(worst, start=1)
        ]
        cards.append(Card("The worst images", how, shown, key=[(SKY, "agrees"), (ORANGE, "missed or wrong")]))
    if issues := mistakes.label_issues(first.per_image, 6 if gallery < 12 else 12):
        how = (
            "The most confident detections (orange) where the labels (blue) have nothing or another class. A "
            "real object here is a missing or wrong label, which lowers the scores and misleads training. "
            "To look for wrong labels in the whole dataset:"
        )
        note = first.name if len(models) > 1 else ""
        shown = [Picture("doubts", pictures.label_issues(first, issues), note)]
        cards.append(Card("Labels to check", how, shown, command=command_line("data", "audit", dataset)))
    thresholds = " for A, and ".join(
        f"{model.threshold:.2f} or more" + (f" (NMS at IoU {model.iou:g})" if model.iou else "")
        for model in models
    )
    ending = "." if len(models) == 1 else " for B."
    introduction = f"Counted among the detections that predict shows: a score of {thresholds}{ending}"
    introduction += " A wrong label counts as a mistake too; teamdetr data audit finds those."
    return Section("mistakes", "Mistakes", introduction, cards)


def _image_note(model: Analysis, image: int) -> str:
    counts = model.per_image[image].counts()
    listed = ", ".join(f"{count} {kind}" for kind, count in zip(mistakes.KINDS, counts, strict=True) if count)
    return f"{model.seen.samples[image].path.name} · {listed}"
