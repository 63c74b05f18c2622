"""What the top of the page says: the next step, and what a reader would otherwise have to dig out."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from teamdetr.console import count_of
from teamdetr.detection.evaluation.tables import empty_images_line
from teamdetr.detection.report.numbers.analysis import Analysis
from teamdetr.detection.report.numbers.mistakes import KINDS
from teamdetr.detection.report.numbers.records import History
from teamdetr.detection.report.page.parts import command_line, percent, points

_LEARNT = 0.2  # the AP50 below which the kinds of error say little
_F1_WORTH_TELLING = 0.03
_AP_WORTH_TELLING = 0.01
_GOOD_F1 = 0.9
_STILL_RISING = 0.02  # of AP, over the last third of a run
_FALSE_ALARMS = 0.1  # the share of empty images from which they are the first thing to mend
_LEVEL_LOSS = 0.8  # a loss that ends above this share of its first value looks flat
_ADVICE = {
    "missed": "A lower --threshold finds more; for small objects, try a larger --image-size or --tile.",
    "wrong class": "See which classes are confused, and whether their labels agree.",
    "badly placed": "Longer training or a larger --image-size tightens boxes; loose labels limit them.",
    "duplicate": "Duplicates usually fade with longer training.",
    "background": "They may be real objects that have no label; teamdetr data audit looks for those.",
}


def next_step(model: Analysis, data: Path, run: Path | None) -> tuple[str, str]:
    """What is most likely to help, and the command for it."""
    name = run or "MODEL"
    longer = command_line("train", data, "--weights", name, "--minutes", 30)
    if (model.scores["AP50"] or 0) < _LEARNT:
        words = "The model has learnt little of this data. Train longer, once the labels pass a check:"
        return words, command_line("data", "check", data)
    if (model.scores["empty_images"]["rate"] or 0) > _FALSE_ALARMS:
        return "It often fires on images with no object. Add more such images, and train again:", longer
    if (model.scores["f1"] or 0) >= _GOOD_F1:
        words = "It finds nearly all of these objects. Try it on new pictures:"
        return words, command_line("predict", name, "PHOTOS")
    if model.history and _is_still_rising(model.history):
        return "AP shows no sign of levelling off, so train longer:", longer
    if KINDS[model.errors.argmax()] in ("wrong class", "background"):
        words = "Many of its mistakes may be wrong or missing labels. Look for those:"
        return words, command_line("data", "audit", data)
    words = "More labelled images usually help most. To choose which new ones to label:"
    return words, command_line("data", "select", "PHOTOS", "--model", name, "--known", data, "--count", 50)


def _is_still_rising(history: History) -> bool:
    earlier = np.interp(2 / 3 * history.epochs[-1], history.epochs, history.ap)
    return len(history.ap) == 1 or bool(history.ap[-1] - earlier >= _STILL_RISING)


def findings(models: Sequence[Analysis]) -> list[tuple[str, str]]:
    """Pairs of a sentence and the id of the section that shows more."""
    return list(_of_one(models[0]) if len(models) == 1 else _of_two(*models))


def _of_one(model: Analysis) -> Iterator[tuple[str, str]]:
    whole = model.counts()
    yield (
        f"At its threshold, {model.threshold:.2f}, it finds {whole.correct:,} of "
        f"{count_of(whole.objects, 'object')}, "
        f"with {count_of(whole.detections - whole.correct, 'false detection')}.",
        "mistakes",
    )
    if total := model.errors.sum():
        kind = KINDS[model.errors.argmax()]
        advice = _ADVICE[kind] if (model.scores["AP50"] or 0) >= _LEARNT else ""
        yield f"The commonest error is “{kind}”, {model.errors.max():,} of {total:,}. {advice}", "mistakes"
    yield empty_images_line(model.scores["empty_images"]), "mistakes"
    yield from _of_threshold(model)
    if model.history:
        yield from _of_loss(model.history)
    scores = model.scores["per_class"]
    if len(model.curves) > 1:
        name = min(model.curves, key=lambda name: (scores[name], -model.counts(name).objects))
        objects = count_of(model.counts(name).objects, "object")
        yield f"The weakest class is “{name}”, with AP {points(scores[name])} on {objects}.", "scores"
    between = model.confusion[:-1, :-1] * (1 - np.eye(len(model.classes), dtype=np.int64))
    if between.max(initial=0) > 1:
        worst = np.unravel_index(between.argmax(), between.shape)
        labelled, predicted = (model.classes[int(index)] for index in worst)
        yield f"“{labelled}” is taken for “{predicted}” {between.max():,} times.", "mistakes"
    if model.queries and model.queries.whole.detections and not model.seen.watched:
        group = model.queries.whole
        text = f"{group.queries - group.idle} of its {group.queries} queries make detections"
        if (share := group.of_detections.in_range) is not None:
            text += f", and {percent(share)} of those detections have a scale in their team's range"
        yield f"{text}.", "queries"


def _of_threshold(model: Analysis) -> Iterator[tuple[str, str]]:
    best = model.threshold_curve.best_threshold(model.threshold)
    now, then = model.threshold_curve.at([model.threshold, best])[2].tolist()
    if then - now >= _F1_WORTH_TELLING:
        gain = f"from {percent(now)} to {percent(then)}"
        yield f"On these images, --threshold {best:.2g} raises F1 {gain}.", "scores"


def _of_loss(history: History) -> Iterator[tuple[str, str]]:
    first, last = history.loss[[0, -1]]
    if len(history.loss) > 1 and last > _LEVEL_LOSS * first:
        if history.ap[history.best] > history.ap[0] + _AP_WORTH_TELLING:
            why = "but AP rose, so the model is learning. A score's target can grow as its box improves."
        else:
            why = "and AP did not rise. Train longer, and run teamdetr data check."
        yield f"The training loss fell little or not at all ({first:.2f}, then {last:.2f}), {why}", "scores"


def _of_two(first: Analysis, second: Analysis) -> Iterator[tuple[str, str]]:
    yield first.scores["against"]["verdict"], "comparison"
    for mark, model in zip("AB", (first, second), strict=True):
        if model.scores["empty_images"]["scored"]:
            yield f"{mark}: {empty_images_line(model.scores['empty_images'])}", "mistakes"
    if not first.scores["empty_images"]["scored"]:
        yield empty_images_line(first.scores["empty_images"]), "mistakes"
    if (gaps := np.abs(first.errors - second.errors)).any():
        kind = int(gaps.argmax())
        counts = f"{first.errors[kind]:,} against {second.errors[kind]:,}"
        yield f"Their errors differ most in “{KINDS[kind]}”: {counts}.", "mistakes"
    if first.queries and second.queries:
        a, b = first.queries.whole.of_detections, second.queries.whole.of_detections
        if a.scale_variance and b.scale_variance and a.position_variance and b.position_variance:
            text = (
                f"A query's detections have {a.scale_variance / b.scale_variance:.2f} times the variance in "
                f"scale in A as in B, and {a.position_variance / b.position_variance:.2f} times in position."
            )
            if first.queries.log.picks_per_image or second.queries.log.picks_per_image:
                text += " Where queries are picked per image, that is partly by design."
            yield text, "queries"
