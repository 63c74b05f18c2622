"""Choosing images to hold out of training: in whole groups, balanced by class, or else as a span of time."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.data.groups import Ties, gap_length, in_time_order

_SHORTEST_TO_CUT = 5  # images
_CHECKED_NEEDED = 3  # times as many as are held out, so that most checked labels are still trained on


class HeldOut(NamedTuple):
    samples: set[Sample]
    gap: set[Sample]  # next to them in time, and so not to be trained on either


def hold_out(
    pool: Sequence[Sample],
    ties: Ties,
    wanted: int,
    seed: int = 0,
    *,
    barred: Collection[Sample] = (),
    may_cut: bool = True,
) -> HeldOut:
    """About ``wanted`` images of the pool, none of them ``barred`` or in a group with one that is.

    Every class keeps images for training, and is held out too if it can spare some. If whole groups give
    under half of what is wanted, a fixed camera's images are parted into its videos and bursts. If that too
    gives under half, and ``may_cut``, the longest videos are cut by time.

    Scores against a model's unchecked labels flatter it, so such images are passed over where others suffice.
    """
    unchecked = {sample for sample in pool if sample.is_model_labelled}.difference(barred)
    choice = _hold_out(pool, ties, wanted, seed, set(barred), may_cut)
    if choice.samples & unchecked and len(pool) - len(barred) - len(unchecked) >= _CHECKED_NEEDED * wanted:
        checked = _hold_out(pool, ties, wanted, seed, unchecked.union(barred), may_cut)
        has_all_classes = _images_by_class(checked.samples).keys() >= _images_by_class(choice.samples).keys()
        if has_all_classes and 2 * len(checked.samples) >= wanted:
            return checked
    return choice


def _hold_out(
    pool: Sequence[Sample], ties: Ties, wanted: int, seed: int, barred: set[Sample], may_cut: bool
) -> HeldOut:
    choice = _Choice(pool, wanted, seed, barred)
    groups = ties.groups(pool)
    choice.take_whole(groups)
    if choice.is_short:
        large = [sample for group in groups if len(group) >= _SHORTEST_TO_CUT for sample in group]
        groups = ties.groups([sample for sample in large if sample not in choice.taken], by_scene=False)
        choice.take_whole(groups)
    gap: set[Sample] = set()
    if choice.is_short and may_cut:
        long = [group for group in groups if len(group) >= _SHORTEST_TO_CUT and group[0] not in choice.taken]
        free = [sum(sample not in choice.barred for sample in group) for group in long]
        share = (wanted - len(choice.taken)) / max(sum(free), 1)
        for group, count in zip(long, free, strict=True):
            gap |= choice.take_span(group, math.ceil(min(share, 0.5) * count), ties)
    return HeldOut(choice.taken, gap)


def _images_by_class(samples: Iterable[Sample]) -> Counter[int]:
    return Counter(label for sample in samples for label in set(sample.objects.labels.tolist()))


class _Choice:
    """The images that have been taken so far, and the rules for taking more."""

    def __init__(self, pool: Sequence[Sample], wanted: int, seed: int, barred: set[Sample]) -> None:
        self.size = len(pool)
        self.wanted = wanted
        self.seed = seed
        self.barred = barred
        self.free = _images_by_class(set(pool) - barred)
        self.total = _images_by_class(pool)
        self.taken: set[Sample] = set()
        self.counts: Counter[int] = Counter()  # of the taken images, by class

    @property
    def is_short(self) -> bool:
        return 2 * len(self.taken) < self.wanted or (self.wanted > 0 and not self.counts)

    def take_whole(self, groups: Iterable[list[Sample]]) -> None:
        """First one group for each class, then each class's share, the rarest first, and then any."""
        free = sorted((group for group in groups if self.barred.isdisjoint(group)), key=self._lot)
        counted = [(group, _images_by_class(group)) for group in free]
        holders = defaultdict(list)
        for group, counts in counted:
            for label in counts:
                holders[label].append((group, counts))
        rarest_first = sorted(holders, key=lambda label: (self.free[label], label))
        share = self.wanted / max(self.size - len(self.barred), 1)

        def has_room(group: list[Sample]) -> bool:
            return len(self.taken) + len(group) <= self.wanted

        def keeps_half(counts: Counter[int]) -> bool:
            return all(2 * (self.counts[label] + n) <= self.total[label] for label, n in counts.items())

        def is_due(label: int, count: int) -> bool:
            return self.counts[label] + count / 2 <= share * self.free[label]

        for label in reversed(rarest_first):
            for group, counts in holders[label]:
                if not self.counts[label] and has_room(group) and keeps_half(counts):
                    self._take(group)
        for label in rarest_first:
            for group, counts in holders[label]:
                if is_due(label, counts[label]) and has_room(group) and keeps_half(counts):
                    self._take(group)
        for group, counts in sorted(counted, key=lambda pair: bool(pair[1])):  # empty images have had no turn
            if has_room(group) and keeps_half(counts) and self.counts:
                self._take(group)
        # Where groups are few and large, a class may take more than is wanted, up to half of the pool.
        for label in reversed(rarest_first):
            for group, counts in sorted(holders[label], key=lambda pair: len(pair[0])):
                is_needed = self.is_short or (not self.counts[label] and len(group) > 1)
                most = self.size / 2 if self.is_short else 1.5 * self.wanted
                if is_needed and len(self.taken) + len(group) <= most and self._leaves_every_class(counts):
                    self._take(group)

    def take_span(self, group: Sequence[Sample], length: int, ties: Ties) -> set[Sample]:
        """Take the span of a video that has the most classes, the latest if several do. Returns its gap."""
        frames = in_time_order(group)
        margin = gap_length(len(frames))
        best: tuple[list[Sample], set[Sample]] = ([], set())
        most_classes = 0
        for end in range(len(frames), length - 1, -max(length // 2, 1)) if length else ():
            span = frames[end - length : end]
            around = set(frames[max(end - length - margin, 0) : end + margin])
            classes = len(_images_by_class(span))
            is_allowed = self.barred.isdisjoint(around) and self._leaves_every_class(_images_by_class(around))
            if classes > most_classes and is_allowed:
                best = span, around.difference(span)
                most_classes = classes
        span, gap = best
        # A video that returns to a view repeats it, which belongs in the gap too.
        taken = set(span)
        identities = {sample.identity for sample in span}
        repeats = {sample for tie in ties.copies if not taken.isdisjoint(tie) for sample in tie}
        gap |= {sample for sample in frames if sample in repeats or sample.identity in identities}
        if not self._leaves_every_class(_images_by_class(gap)):
            return set()
        self._take(span)
        return gap - taken - self.barred

    def _lot(self, group: Sequence[Sample]) -> bytes:
        """A random place in the queue, which neither a file's name nor the other images change."""
        identity = min(sample.identity for sample in group)
        return hashlib.sha256(f"{self.seed} {identity}".encode(errors="replace")).digest()

    def _leaves_every_class(self, counts: Counter[int]) -> bool:
        return all(self.counts[label] + count < self.total[label] for label, count in counts.items())

    def _take(self, group: Sequence[Sample]) -> None:
        new = [sample for sample in group if sample not in self.taken]
        self.taken.update(new)
        self.counts.update(_images_by_class(new))
