"""Choosing images by what they hold, and putting them in order."""

import math
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from teamdetr.console import log
from teamdetr.detection.data.journal.corrections import Json
from teamdetr.detection.data.journal.objects import overlaps
from teamdetr.detection.data.journal.pictures import digest_of
from teamdetr.detection.labelling.review.session import Item, Review
from teamdetr.detection.labelling.review.suggestions import Suggested, unanswered
from teamdetr.detection.labelling.selection_order import read_order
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

    The queue begins with those that `data select` chose. It spreads the rest evenly over the folder, unless
    they came with labels, since neighbours tend to be alike. Test images teach nothing, so they come late.
    A video's frames stay in order.
    """
    wanted = wanted or Filter()
    is_by_content = wanted.label or wanted.boxes != "any" or wanted.is_by_score
    sketches = review.suggestions.sketches() if is_by_content else {}

    chosen = _chosen(review) if wanted.order == "queue" else {}

    def rank(numbered: tuple[int, Item]) -> tuple[bool, float, bool, int]:
        number, item = numbered
        if item.frame:
            return False, math.inf, False, number
        place = number if item.is_labelled else int(f"{number:032b}"[::-1], 2)
        return review.is_accepted(item), chosen.get(item.id, math.inf), item.split == "test", place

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


def crops(review: Review, label: str, threshold: float | None = None) -> list[Json]:
    """The images that show this class, by name, each with the ``count`` of its boxes."""
    wanted = Filter(label=label, threshold=threshold)
    sketches = review.suggestions.sketches()
    places = []
    with review.lock:
        for item in sorted(review.items.values(), key=lambda item: item.name):
            labels, _, shown = _boxes(review, item, wanted, sketches.get(item.name))
            if labels or shown:
                places.append(review.place(item) | {"count": len(labels) + len(shown)})
    return places


def facets(review: Review) -> Json:
    """The folders and the splits that a filter can name."""
    items = review.items.values()
    folders = {PurePosixPath(item.name).parent for item in items}
    folders |= {parent for folder in folders for parent in folder.parents}
    splits = dict.fromkeys(item.split for item in items)
    return {"folders": sorted(str(folder) for folder in folders if folder.name), "splits": list(splits)}


def _chosen(review: Review) -> dict[str, int]:
    """The rank of each image that `data select` chose."""
    try:
        order = read_order(review.root)
    except InputError as error:
        log.warning(str(error))
        return {}
    ranks = {digest: rank for rank, digest in enumerate(order)}
    lengths = set(map(str, order.values()))  # so that few files are read
    items = (item for item in review.items.values() if item.stamp.partition(" ")[0] in lengths)
    return {item.id: ranks[digest] for item in items if (digest := digest_of(item.path)) in ranks}


def _boxes(
    review: Review, item: Item, wanted: Filter, latest: Suggested | None
) -> tuple[list[Json], list[Json], list[Json]]:
    """Of the filter's class: the labels, all that the model found, and the suggestions that are shown."""
    overlay = review.overlay
    saved = overlay.labels(item.path) if item.path in overlay.placed else None
    rows = overlay.sketch(item.path, latest.size if latest else (1, 1))
    labels = {f"l{number}": row for number, row in enumerate(rows) if "score" not in row}
    if latest:
        found = review.renamed(latest.objects, latest.renames)
    else:
        found = {f"m{number}": row for number, row in enumerate(rows) if "score" in row}
    threshold = (latest.threshold if latest else 0) if wanted.threshold is None else wanted.threshold
    found = {key: row for key, row in found.items() if row["score"] >= threshold}
    shown = {}
    if not review.is_accepted(item):
        carried = review.carried(item)
        shown = {key: row for key, row in carried.items() if row["carried"] == "between"}
        has_answers = found and (labels or shown or saved)
        shown |= unanswered(found, labels | shown, saved.rejected if saved else {}) if has_answers else found

    def of_class(part: dict[str, Json]) -> list[Json]:
        return [row for row in part.values() if wanted.label in ("", row["label"])]

    return of_class(labels), of_class(found), of_class(shown)


def _holds(review: Review, item: Item, wanted: Filter, latest: Suggested | None) -> bool:
    labels, found, shown = _boxes(review, item, wanted, latest)
    if wanted.is_by_score:
        weakest = min((row["score"] for row in shown), default=-1)
        if not (wanted.lowest or 0) <= weakest <= (1 if wanted.highest is None else wanted.highest):
            return False
    if wanted.boxes == "disputed":
        has_labels = review.is_accepted(item) or item.is_labelled or bool(labels)
        return bool(latest) and has_labels and _disagree(labels, found)
    return bool(labels or shown) != (wanted.boxes == "none")


def _disagree(labels: list[Json], found: list[Json]) -> bool:
    iou, is_alike = overlaps(labels, found)
    agree = is_alike & (iou >= _AGREEING)
    return not (agree.any(axis=0).all() and agree.any(axis=1).all())
