"""The audit's findings as the page walks through them."""

from functools import cache

from teamdetr.console import log
from teamdetr.detection.data.journal.corrections import Json
from teamdetr.detection.data.journal.objects import overlaps
from teamdetr.detection.data.journal.pictures import digest_of
from teamdetr.detection.labelling.findings import FINDINGS_FILE, read_findings
from teamdetr.detection.labelling.review.session import Item, Review
from teamdetr.errors import InputError

_LIKELY = 0.5  # a finding's score is roughly the chance that it is a mistake
_SAME_FINDING = 0.7  # the IoU from which two findings of one kind are one, as a later audit may move its box


class Audit:
    """The last audit's findings, read again whenever there is a new one."""

    def __init__(self, review: Review) -> None:
        self._review = review
        self._findings: list[tuple[Item, Json]] = []
        self._items = review.items
        self._places: list[Json] = []
        self._version = -1  # of the review, when the places were made
        self.stamp = ""  # of the file

    def places(self) -> list[Json]:
        """Each finding with its image, the most certain first."""
        review = self._review
        file = review.root / FINDINGS_FILE
        with review.lock:
            stamp = str(file.stat().st_mtime_ns) if file.is_file() else ""
            if stamp != self.stamp or review.items is not self._items:
                self._items = review.items
                self.stamp = stamp
                self._version = -1
                self._findings = []
                try:
                    self._findings = _with_images(review, read_findings(review.root))
                except InputError as error:
                    log.warning(str(error))
            if self._version != review.version:
                self._version = review.version
                self._places = self._placed()
            return self._places

    def _placed(self) -> list[Json]:
        review = self._review
        places = []
        for item, finding in self._findings:
            fix = finding["fix"]
            label = self._name_of(finding["label"])
            fix = fix and fix | {"label": self._name_of(fix["label"])}
            if label is None or (fix and fix["label"] is None):
                continue
            correction = review.overlay.placed.get(item.path)
            earlier = _settled_as(finding, correction.settled) if correction else None
            key = earlier or " ".join([finding["kind"], *(f"{value:.0f}" for value in finding["box"])])
            shown = finding | {"label": label, "fix": fix, "key": key, "settled": earlier is not None}
            shown["is_likely"] = finding["score"] >= _LIKELY
            places.append(review.place(item) | {"finding": shown})
        return places

    def _name_of(self, name: str) -> str | None:
        """The audit may have run before a rename, or after it."""
        return name if name in self._review.classes else self._review.overlay.name_of(name)


def _with_images(review: Review, findings: list[Json]) -> list[tuple[Item, Json]]:
    """A finding follows its picture, as a correction does."""
    by_name = {item.name: item for item in review.items.values()}
    by_digest = cache(lambda: {digest_of(item.path): item for item in review.items.values()})
    found = []
    for finding in findings:
        item = by_name.get(finding["file"])
        if (digest := str(finding.get("digest", ""))) and not (item and digest_of(item.path) == digest):
            item = by_digest().get(digest)
        if item:
            found.append((item, finding))
    return found


def _settled_as(finding: Json, keys: list[str]) -> str | None:
    for key in map(str, keys):
        kind, *corners = key.split(" ")
        is_box = len(corners) == 4 and all(part.lstrip("-").isdecimal() for part in corners)
        if kind != finding["kind"] or not is_box:
            continue
        box = list(map(int, corners))
        is_near = all(abs(a - b) <= 2 for a, b in zip(box, finding["box"], strict=True))
        if is_near or overlaps([finding], [{"label": "", "box": box}])[0].item() >= _SAME_FINDING:
            return key
    return None
