"""Choosing images by what they hold, putting them in order, and acting on all of them at once."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from teamdetr.detection.data.journal.corrections import Json
from teamdetr.detection.data.journal.objects import overlaps
from teamdetr.detection.labelling.review.session import Item, Review
from teamdetr.detection.labelling.review.suggestions import Suggested, unanswered
from teamdetr.errors import InputError

_AGREEING = 0.5  # the IoU from which a label and a model's box of its class agree


@dataclass(frozen=True, kw_only=True)
class Filter:
    show: Literal["all", "waiting", "accepted"] = "all"
    order: Literal["queue", "name"] = "queue"
    search: str = ""  # a part of the path
    folder: str = ""  # with its subfolders
    split: str = ""
    label: str = ""  # a class that is labelled or suggested
    boxes: Literal["any", "none", "some", "disputed"] = "any"  # disputed: labels and the model disagree
    lowest: float | None = None  # this and the next bound the score of the weakest suggestion that is shown
    highest: float | None = None
    threshold: float | None = None  # the slider; by default, the model's own

    @property
    def is_by_score(self) -> bool:
        return self.lowest is not None or self.highest is not None


def find(review: Review, wanted: Filter | None = None) -> list[Item]:
    """The images that pass the filter, in its order.

    The queue spreads the images that have no labels, or a model's, evenly over the folder, since neighbours
    tend to be alike. Test images teach nothing, so they come late.
    """
    wanted = wanted or Filter()
    is_by_content = wanted.label or wanted.boxes != "any" or wanted.is_by_score
    sketches = review.suggestions.sketches() if is_by_content else {}

    def rank(numbered: tuple[int, Item]) -> tuple[bool, bool, int]:
        number, item = numbered
        place = number if item.is_labelled else int(f"{number:032b}"[::-1], 2)
        return review.is_accepted(item), item.split == "test", place

    with review.lock:
        items = [item for item in review.items.values() if _lies_in(review, item, wanted)]
        if is_by_content:
            items = [item for item in items if _holds(review, item, wanted, sketches.get(item.name))]
        items.sort(key=lambda item: item.name)
        return [item for _, item in sorted(enumerate(items), key=rank)] if wanted.order == "queue" else items


def _lies_in(review: Review, item: Item, wanted: Filter) -> bool:
    return (
        wanted.show != ("waiting" if review.is_accepted(item) else "accepted")
        and wanted.search.lower() in item.name.lower()
        and wanted.split in ("", item.split)
        and (not wanted.folder or item.name.startswith(wanted.folder + "/"))
    )


def _holds(review: Review, item: Item, wanted: Filter, latest: Suggested | None) -> bool:
    overlay = review.overlay
    rows = overlay.sketch(item.path, latest.size if latest else (1, 1))
    labels = {str(number): row for number, row in enumerate(rows) if "score" not in row}
    if latest:
        found = review.renamed(latest.objects, latest.renames)
    else:
        found = {f"f{number}": row for number, row in enumerate(rows) if "score" in row}
    threshold = (latest.threshold if latest else 0) if wanted.threshold is None else wanted.threshold
    found = {key: row for key, row in found.items() if row["score"] >= threshold}
    if wanted.label:
        labels = {key: row for key, row in labels.items() if row["label"] == wanted.label}
        found = {key: row for key, row in found.items() if row["label"] == wanted.label}

    is_accepted = review.is_accepted(item)
    shown = {} if is_accepted else found
    if shown and item.path in overlay.placed:
        shown = unanswered(shown, {}, overlay.labels(item.path).rejected)
    if shown and labels:
        shown = unanswered(shown, labels, {})
    if wanted.is_by_score:
        weakest = min((row["score"] for row in shown.values()), default=-1)
        if not (wanted.lowest or 0) <= weakest <= (1 if wanted.highest is None else wanted.highest):
            return False
    if wanted.boxes == "disputed":
        has_labels = is_accepted or item.is_labelled or bool(labels)
        return bool(latest) and has_labels and _disagree(list(labels.values()), list(found.values()))
    if wanted.boxes == "none":
        return not (labels or shown)
    return bool(labels or shown)


def _disagree(labels: list[Json], found: list[Json]) -> bool:
    iou, is_alike = overlaps(labels, found)
    agree = is_alike & (iou >= _AGREEING)
    return not (agree.any(axis=0).all() and agree.any(axis=1).all())


def views_of(review: Review, images: list[str]) -> list[Json]:
    """Those of them that can be opened."""
    views = []
    for image in images:
        with suppress(InputError):
            views.append(review.view(image))
    return views
