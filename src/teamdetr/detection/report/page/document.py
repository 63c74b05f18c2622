"""The whole page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from teamdetr.console import count_of
from teamdetr.detection.evaluation.metrics import scored_columns
from teamdetr.detection.evaluation.selection import Selection
from teamdetr.detection.report.numbers.analysis import Analysis
from teamdetr.detection.report.page.accuracy import comparison_section, mistakes_section, scores_section
from teamdetr.detection.report.page.decoder import queries_section, traces_section
from teamdetr.detection.report.page.findings import findings, next_step
from teamdetr.detection.report.page.parts import command_line, percent, points
from teamdetr.detection.report.plots.style import MODEL_COLOURS
from teamdetr.detection.report.rendering import render
from teamdetr.version import __version__

_MEANINGS = {
    "AP": "mAP50-95",
    "AP50": "loose boxes count",
    "AP75": "tight boxes only",
    "APs": "small objects",
    "APm": "medium objects",
    "APl": "large objects",
}


@dataclass(frozen=True)
class Document:
    html: str
    figures: dict[str, bytes]  # by file name; the page holds its own copies


def build_document(
    models: Sequence[Analysis], selection: Selection, run: Path | None = None, *, is_brief: bool = False
) -> Document:
    """``run`` is the first model's. A brief page, as training writes it, has fewer pictures."""
    first = models[0]
    data = selection.dataset.path
    every = (
        comparison_section(first, first.scores["against"]) if len(models) > 1 else None,
        scores_section(models),
        mistakes_section(models, 4 if is_brief else 12, data),
        queries_section(models),
        traces_section(models, 2 if is_brief else 4),
    )
    sections = [section for section in every if section]
    images = count_of(len(selection.samples), "image")
    in_split = len(selection.dataset.splits[selection.split]) - selection.left_out
    html = render(
        "index.html",
        models=models,
        colours=MODEL_COLOURS,
        data=data.resolve().name,
        selection=selection,
        images=images if len(selection.samples) == in_split else f"{images} of {in_split:,}",
        objects=count_of(first.counts().objects, "object"),
        full_command=command_line("report", run, data, "--out", "my-report") if is_brief else "",
        headlines=_headlines(models),
        next_step=next_step(first, data, run) if len(models) == 1 else None,
        findings=findings(models),
        sections=sections,
        version=__version__,
    )
    pictures = (picture for section in sections for card in section.cards for picture in card.pictures)
    return Document(html, {picture.file: picture.drawing.data for picture in pictures})


def _headlines(models: Sequence[Analysis]) -> list[tuple[str, str, list[str]]]:
    """A name, what it means, and each model's value."""
    headlines = [
        (key, text, [points(model.scores[key]) for model in models]) for key, text in _MEANINGS.items()
    ]
    columns = [scored_columns(model.scores) for model in models]
    for word in dict.fromkeys(word for own in columns for word in own):
        measure = next(own[word] for own in columns if word in own).get("measure", "IoU")
        for key, text in (("AP", f"{measure} 0.5 to 0.95"), ("AP50", "loose ones count")):
            values = [points(own.get(word, {}).get(key)) for own in columns]
            headlines.append((f"{word.capitalize()} {key}", text, values))
        errors = [own.get(word, {}).get("pixel_error") for own in columns]
        if any(error is not None for error in errors):
            values = ["-" if error is None else f"{error:.1f}" for error in errors]
            headlines.append((f"{word.capitalize()} error", "mean, in pixels", values))
    return [
        *headlines,
        ("Threshold", "least score shown", [f"{model.threshold:.2f}" for model in models]),
        ("Precision", "detections right", [percent(model.counts().precision) for model in models]),
        ("Recall", "objects found", [percent(model.counts().recall) for model in models]),
    ]
