"""The whole page."""

from collections.abc import Sequence
from dataclasses import dataclass

from teamdetr import __version__
from teamdetr.detection.data.listing import count_of
from teamdetr.detection.report.numbers.analysis import Analysis
from teamdetr.detection.report.page.accuracy import mistakes_section, scores_section
from teamdetr.detection.report.page.decoder import queries_section, traces_section
from teamdetr.detection.report.page.findings import findings
from teamdetr.detection.report.page.parts import percent, points
from teamdetr.detection.report.plots.style import MODEL_COLOURS
from teamdetr.detection.report.rendering import render


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What the report is of."""

    dataset: str
    split: str
    split_size: int  # images; the models may have seen fewer
    quick_of: str = ""  # of a quick report: the command that gives the full one
    cautions: Sequence[str] = ()


@dataclass(frozen=True)
class Document:
    html: str
    figures: dict[str, bytes]  # by file name; the page holds its own copies


def build_document(models: Sequence[Analysis], scope: Scope) -> Document:
    gallery, traces = (4, 2) if scope.quick_of else (12, 4)
    every = (
        scores_section(models),
        mistakes_section(models, gallery),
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
        objects=count_of(models[0].tally().objects, "object"),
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
    return [
        *((key, text, [points(model.scores[key]) for model in models]) for key, text in meanings.items()),
        ("Precision", "detections right", [percent(model.tally().precision) for model in models]),
        ("Recall", "objects found", [percent(model.tally().recall) for model in models]),
    ]


def _part_note(model: Analysis, scope: Scope) -> str:
    note = (
        f"To save time, these figures are of {len(model.seen.samples):,} of the {scope.split_size:,} images."
    )
    if history := model.history:
        ap, ap50 = (points(float(values[history.best])) for values in (history.ap, history.ap50))
        note += f" The run's own validation gave AP {ap} and AP50 {ap50}."
    return note
