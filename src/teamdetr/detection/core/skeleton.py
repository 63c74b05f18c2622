"""What a dataset's keypoints are: their names, which are left and right, and which are drawn joined."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from teamdetr.errors import InputError

MOST_POINTS = 1000
DEFAULT_SIGMA = 0.05  # between those of COCO's faces and of its limbs

_COCO_SIGMAS = {"nose": 0.026, "eye": 0.025, "ear": 0.035, "shoulder": 0.079, "elbow": 0.072}
_COCO_SIGMAS |= {"wrist": 0.062, "hip": 0.107, "knee": 0.087, "ankle": 0.089}
_COCO_NAMES = ("nose", *(f"{side}_{part}" for part in list(_COCO_SIGMAS)[1:] for side in ("left", "right")))
_COCO_PAIRS = {(index, index + 1) for index in range(1, 17, 2)}
_OTHER_SIDE = {
    "left": "right",
    "l": "r",
    "lf": "rf",
    "lb": "rb",
    "lh": "rh",
    "fl": "fr",
    "bl": "br",
    "tl": "tr",
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]")

Links = tuple[tuple[int, int], ...]  # each joins two points, by their positions


@dataclass(frozen=True, kw_only=True)
class Skeleton:
    names: tuple[str, ...]
    pairs: Links = ()  # that a mirror swaps
    edges: Links = ()
    sigmas: tuple[float, ...] = ()  # for OKS, if the dataset states them
    is_partial: bool = False  # it has only the points that one object was given

    def __post_init__(self) -> None:
        count = len(self.names)
        if count > MOST_POINTS:
            raise ValueError(f"an object can have {MOST_POINTS:,} points, not {count:,}")
        if len(set(self.names)) < count or not all(isinstance(name, str) for name in self.names):
            raise ValueError("each point needs a name of its own")
        if not all(end in range(count) for link in (*self.pairs, *self.edges) for end in link):
            raise ValueError(f"a pair or an edge names a point that is not among the {count}")
        if self.sigmas and not (len(self.sigmas) == count and all(0 < sigma < 100 for sigma in self.sigmas)):
            raise ValueError(f"the sigmas are not {count} positive numbers")

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Skeleton":
        try:
            pairs, edges = (tuple((a, b) for a, b in fields.get(key, ())) for key in ("pairs", "edges"))
            sigmas = tuple(fields.get("sigmas", ()))
            return _shared(tuple(fields["names"]), pairs, edges, sigmas)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise InputError(f"the keypoints' layout is damaged: {error}") from error

    def to_json(self) -> dict[str, Any]:
        links = {"pairs": list(map(list, self.pairs)), "edges": list(map(list, self.edges))}
        return {"names": list(self.names), **links, "sigmas": list(self.sigmas)}

    @cached_property
    def is_named(self) -> bool:
        return self.names != numbered_names(len(self))

    @cached_property
    def flip_order(self) -> list[int]:
        """The point that each becomes in a mirror: YOLO's ``flip_idx``."""
        order = list(range(len(self)))
        for left, right in self.pairs:
            order[left] = right
            order[right] = left
        return order

    @property
    def oks_sigmas(self) -> tuple[float, ...]:
        """The dataset's own; or COCO's, for its 17 points of a person; or else one for all."""
        if self.sigmas:
            return self.sigmas
        is_numbered_person = not self.is_named and len(self) == 17 and set(self.pairs) == _COCO_PAIRS
        names = _COCO_NAMES if is_numbered_person else ["_".join(_words(name)) for name in self.names]
        if sorted(names) == sorted(_COCO_NAMES):
            return tuple(_COCO_SIGMAS[name.rpartition("_")[2]] for name in names)
        return (DEFAULT_SIGMA,) * len(self)

    def places_in(self, other: "Skeleton") -> list[int | None]:
        """Of each point: by its name or, if the two share no name and are as long, by its position."""
        places = {name: place for place, name in enumerate(other.names)}
        found = [places.get(_told_apart(name, self), places.get(name)) for name in self.names]
        if len(self) == len(other) and set(found) == {None}:
            return list(range(len(self)))
        return found


def numbered_names(count: int) -> tuple[str, ...]:
    return tuple(f"point{number}" for number in range(count))


def named(names: Sequence[str]) -> Skeleton:
    """With nothing known but the names."""
    return _shared(tuple(names), (), (), ())


def numbered(count: int) -> Skeleton:
    return named(numbered_names(count))


def pairs_in(flip_order: Sequence[float], count: int) -> Links:
    """From YOLO's ``flip_idx``."""
    if sorted(flip_order) != list(range(count)):
        raise ValueError(f"it does not list each of 0 to {count - 1} once")
    order = list(map(int, flip_order))
    if any(order[other] != place for place, other in enumerate(order)):
        raise ValueError("it does not swap points in pairs")
    return tuple((place, other) for place, other in enumerate(order) if place < other)


def union(skeletons: Iterable[Skeleton]) -> Skeleton:
    """With the points of all, joined by name. Names such as left_eye and right_eye make a pair."""
    distinct = list(dict.fromkeys(skeletons))
    numbered_lengths = {len(own) for own in distinct if len(own) and not (own.is_named or own.is_partial)}
    places: dict[str, int] = {}
    pairs: dict[int, int] = {}
    edges: dict[frozenset[int], tuple[int, int]] = {}
    sigmas: dict[int, float] = {}
    for own in distinct:
        names = [_told_apart(name, own) for name in own.names]
        if len(numbered_lengths) < 2 and not set(names) <= places.keys():
            names = list(own.names)
        at = [places.setdefault(name, len(places)) for name in names]
        for a, b in own.pairs:
            _pair(pairs, at[a], at[b])
        for a, b in own.edges:
            edges.setdefault(frozenset((at[a], at[b])), (at[a], at[b]))
        sigmas = dict(zip(at, own.sigmas, strict=False)) | sigmas
    for a, b in _pairs_by_name(list(places)):
        _pair(pairs, a, b)
    return Skeleton(
        names=tuple(places),
        pairs=tuple(sorted((a, b) for a, b in pairs.items() if a < b)),
        edges=tuple(edges.values()),
        sigmas=tuple(sigmas.get(place, DEFAULT_SIGMA) for place in places.values()) if sigmas else (),
    )


@lru_cache(256)
def _shared(names: tuple[str, ...], pairs: Links, edges: Links, sigmas: tuple[float, ...]) -> Skeleton:
    """Every object of a dataset asks for the same one."""
    return Skeleton(names=names, pairs=pairs, edges=edges, sigmas=sigmas)


def _told_apart(name: str, own: Skeleton) -> str:
    """The third of five numbered points is not the third of twenty."""
    return name if own.is_named or own.is_partial else f"{name}_of_{len(own)}"


def _pair(partners: dict[int, int], a: int, b: int) -> None:
    if a not in partners and b not in partners:
        partners |= {a: b, b: a}


def _pairs_by_name(names: Sequence[str]) -> Iterable[tuple[int, int]]:
    places = {_words(name): place for place, name in enumerate(names)}
    for words, place in places.items():
        for index, word in enumerate(words):
            other = (*words[:index], _OTHER_SIDE.get(word, ""), *words[index + 1 :])
            if other in places:
                yield place, places[other]


def _words(name: str) -> tuple[str, ...]:
    """Of left_eye, "Left eye" and LEye alike."""
    return tuple(word.lower() for word in _WORD.findall(name))
