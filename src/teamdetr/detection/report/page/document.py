"""The whole page, and the findings at its top: what a reader would otherwise have to dig out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from teamdetr.console import count_of
from teamdetr.detection.report.numbers.analysis import Analysis
from teamdetr.detection.report.numbers.mistakes import KINDS
from teamdetr.detection.report.numbers.records import History
from teamdetr.detection.report.page.accuracy import mistakes_section, scores_section
from teamdetr.detection.report.page.decoder import queries_section, traces_section
from teamdetr.detection.report.page.parts import percent, points
from teamdetr.detection.report.plots.style import MODEL_COLOURS
from teamdetr.detection.report.rendering import render
from teamdetr.version import __version__

_LEARNT = 0.2  # the AP50 below which the kinds of error say little
_F1_WORTH_TELLING, _AP_WORTH_TELLING = 0.03, 0.01
_LEVEL_LOSS = 0.8  # a loss that ends above this share of its first value looks flat
_HARDLY_LEARNT = "The model has learnt little of this data: train longer, and run teamdetr data check."
_ADVICE = {
    "missed": "A lower --threshold finds more; for small objects, try a larger --image-size or --tile.",
    "wrong class": "See which classes are confused, and whether their labels agree.",
    "badly placed": "Longer training or a larger --image-size tightens boxes; loose labels limit them.",
    "duplicate": "Duplicates usually fade with longer training.",
    "background": "They may be real objects that have no label; teamdetr data audit looks for those.",
}


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What the report is of."""

    dataset: Path
    split: str
    split_size: int  # images; the models may have seen fewer
    full_command: str = ""  # of a quick report: the command that gives the full one
    cautions: Sequence[str] = ()


@dataclass(frozen=True)
class Document:
    html: str
    figures: dict[str, bytes]  # by file name; the page holds its own copies


def build_document(models: Sequence[Analysis], scope: Scope) -> Document:
    gallery, traces = (4, 2) if scope.full_command else (12, 4)
    every = (
        scores_section(models),
        mistakes_section(models, gallery, scope.dataset),
        queries_section(models),
        traces_section(models, traces),
    )
    sections = [section for section in every if section]
    images = len(models[0].seen.samples)
    html = render(
        "index.html",
        models=models,
        colours=MODEL_COLOURS,
        scope=scope,
        images=count_of(images, "image"),
        objects=count_of(models[0].counts().objects, "object"),
        part_note=_part_note(models[0], scope) if images < scope.split_size else "",
        headlines=_headlines(models),
        findings=findings(models),
        sections=sections,
        version=__version__,
    )
    pictures = (picture for section in sections for card in section.cards for picture in card.pictures)
    return Document(html, {picture.file: picture.drawing.data for picture in pictures})


def _headlines(models: Sequence[Analysis]) -> list[tuple[str, str, list[str]]]:
    """A name, what it means, and each model's value."""
    meanings = {
        "AP": "over IoU 0.5 to 0.95",
        "AP50": "loose boxes count",
        "AP75": "tight boxes only",
        "APs": "small objects",
        "APm": "medium objects",
        "APl": "large objects",
    }
    of_masks = [model.scores.get("masks") or {} for model in models]
    mask_meanings = {"AP": "of the outlines", "AP50": "loose outlines count"} if any(of_masks) else {}
    return [
        *((key, text, [points(model.scores[key]) for model in models]) for key, text in meanings.items()),
        *(
            (f"Mask {key}", text, [points(own.get(key)) for own in of_masks])
            for key, text in mask_meanings.items()
        ),
        ("Precision", "detections right", [percent(model.counts().precision) for model in models]),
        ("Recall", "objects found", [percent(model.counts().recall) for model in models]),
    ]


def _part_note(model: Analysis, scope: Scope) -> str:
    note = (
        f"To save time, these figures are of {len(model.seen.samples):,} of the {scope.split_size:,} images."
    )
    if history := model.history:
        ap, ap50 = (points(float(values[history.best])) for values in (history.ap, history.ap50))
        note += f" The run's own validation gave AP {ap} and AP50 {ap50}."
    return note


def findings(models: Sequence[Analysis]) -> list[tuple[str, str]]:
    """Pairs of a sentence and the id of the section that shows more."""
    return list(_of_one(models[0]) if len(models) == 1 else _of_two(*models))


def _of_one(model: Analysis) -> Iterator[tuple[str, str]]:
    whole = model.counts()
    yield (
        f"At its threshold it finds {whole.correct:,} of {count_of(whole.objects, 'object')}, "
        f"with {count_of(whole.detections - whole.correct, 'false detection')}.",
        "mistakes",
    )
    if total := model.errors.sum():
        kind = KINDS[model.errors.argmax()]
        advice = _ADVICE[kind] if (model.scores["AP50"] or 0) >= _LEARNT else _HARDLY_LEARNT
        yield (
            f"The commonest error is “{kind}”, {model.errors.max():,} of {total:,}. {advice}",
            "mistakes",
        )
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
        labelled, predicted = (
            model.classes[int(i)] for i in np.unravel_index(between.argmax(), between.shape)
        )
        yield f"“{labelled}” is taken for “{predicted}” {between.max():,} times.", "mistakes"
    if model.queries and model.queries.whole.detections:
        group = model.queries.whole
        text = f"{group.queries - group.idle} of its {group.queries} queries make detections"
        if (share := group.of_detections.in_range) is not None:
            text += f", and {percent(share)} of those detections have a scale in their team's range"
        yield f"{text}.", "queries"


def _of_threshold(model: Analysis) -> Iterator[tuple[str, str]]:
    best = model.threshold_curve.best_threshold(model.threshold)
    now, then = model.threshold_curve.at([model.threshold, best])[2].tolist()
    if then - now >= _F1_WORTH_TELLING:
        yield (
            f"On these images, --threshold {best:.2g} raises F1 from {percent(now)} to {percent(then)}.",
            "scores",
        )


def _of_loss(history: History) -> Iterator[tuple[str, str]]:
    first, last = history.loss[[0, -1]]
    if len(history.loss) > 1 and last > _LEVEL_LOSS * first:
        if history.ap[history.best] > history.ap[0] + _AP_WORTH_TELLING:
            why = "but AP rose, so the model is learning. A score's target can grow as its box improves."
        else:
            why = "and AP did not rise. Train longer, and run teamdetr data check."
        yield f"The training loss fell little or not at all ({first:.2f}, then {last:.2f}), {why}", "scores"


def _of_two(first: Analysis, second: Analysis) -> Iterator[tuple[str, str]]:
    if first.curves:
        ours, theirs = first.scores["per_class"], second.scores["per_class"]
        ahead = sum(ours[name] > theirs[name] for name in first.curves)
        yield (
            f"AP is {points(first.scores['AP'])} for A and {points(second.scores['AP'])} for B, and A is "
            f"ahead in {ahead} of {len(first.curves)} classes. Seeds alone "
            "make runs differ; teamdetr ablate measures by how much.",
            "scores",
        )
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
