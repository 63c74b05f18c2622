"""Starting one model from another's weights, though classes, queries or even the family differ."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from teamdetr.console import some_of
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.models.base import DetectionModel
from teamdetr.errors import InputError

Rows = tuple[list[int], list[int]]  # rows of the target, and the row of the source that each gets


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """What was carried over. As a string, it says so in a few sentences."""

    loaded: tuple[str, ...]  # the target's state-dict keys that got weights, in whole or in part
    fresh: tuple[str, ...]  # those left as they were
    kept_classes: tuple[str, ...]
    new_classes: tuple[str, ...]
    dropped_classes: tuple[str, ...]  # the source's, which the target will not find
    kept_queries: int
    num_queries: int

    @property
    def has_backbone(self) -> bool:
        """Whether the whole backbone was loaded, so that it needs no pretrained weights."""
        return not any(key.startswith("backbone.") for key in self.fresh)

    def __str__(self) -> str:
        loaded, fresh = (Counter(key.partition(".")[0] for key in keys) for keys in (self.loaded, self.fresh))
        parts = [
            f"{part} ({count} of {count + fresh[part]} tensors)" if part in fresh else part
            for part, count in loaded.items()
        ]
        left = [key.removesuffix(".weight") for key in self.fresh if not key.endswith(".bias")]
        left = [key if key.partition(".")[0] in loaded else key.partition(".")[0] for key in left]
        left = [re.sub(r"\.\d+", ".*", key) for key in left]  # one entry for all layers of a stack
        return (
            f"Loaded: {', '.join(parts)}. Not loaded: {_some(list(dict.fromkeys(left)))}. "
            f"Classes that keep their weights: {_some(self.kept_classes)}. New classes: "
            f"{_some(self.new_classes)}. Dropped classes, which the new model will not find: "
            f"{_some(self.dropped_classes)}. Queries that keep their weights: {self.kept_queries} of "
            f"{self.num_queries}."
        )


@torch.no_grad()
def transfer_weights(
    source: DetectionModel, source_info: ModelInfo, target: DetectionModel, classes: Sequence[str | None]
) -> Transfer:
    """Copy into ``target``, whose class slots are named ``classes``, all of ``source`` that has a place.

    ``source_info`` names the source's classes. A class keeps its weights if its name is in both.
    """
    prefixes = target.inherit(source)
    given = {key: tensor for key, tensor in source.state_dict().items() if key.startswith(prefixes)}
    if source.config.backbone.name != target.config.backbone.name:  # some layers would fit by chance
        given = {key: tensor for key, tensor in given.items() if not key.startswith("backbone.")}

    slot_of = {name: slot for slot, name in enumerate(source_info.classes) if name is not None}
    shared = [(slot, slot_of[name]) for slot, name in enumerate(classes) if name in slot_of]
    class_rows = ([slot for slot, _ in shared], [slot for _, slot in shared])
    query_rows = _pair_queries(source, target)
    class_keys, query_keys, anchor_key = target.class_keys(), target.query_keys(), target.anchor_key()
    anchors, source_anchors = target.get_anchors(), source.get_anchors()

    state, loaded = target.state_dict(), []
    for key, own in state.items():
        found = given.get(key)
        if found is None or found.ndim != own.ndim or found.shape[1:] != own.shape[1:]:
            continue
        if key == anchor_key and anchors is not None and source_anchors is not None:
            target.set_anchors(_copy_rows(anchors, source_anchors, query_rows))  # one may store logits
        elif key in class_keys:
            _copy_rows(own, found, class_rows)
            if len(own) - len(classes) == len(found) - len(source_info.classes):  # "no object", "unknown"
                own[len(classes) :] = found[len(source_info.classes) :]
        elif key in query_keys and len(own) == target.config.num_queries:
            _copy_rows(own, found, query_rows)
        elif key in query_keys:  # Anchor DETR's points, each of which serves several queries
            own[: len(found)] = found[: len(own)]
        elif found.shape == own.shape:
            own.copy_(found)
        else:
            continue
        loaded.append(key)
    if not loaded:
        raise InputError(
            f"No weights of this {source_info.name} fit the model to be trained: their backbones and designs "
            "differ. Choose a model of the same kind, or start without these weights."
        )

    kept = [classes[slot] for slot in class_rows[0]] if set(class_keys) & set(loaded) else []
    has_queries = bool({anchor_key, *query_keys} & set(loaded))
    return Transfer(
        loaded=tuple(loaded),
        fresh=tuple(key for key in state if key not in loaded),
        kept_classes=tuple(name for name in kept if name is not None),
        new_classes=tuple(name for name in classes if name is not None and name not in kept),
        dropped_classes=tuple(name for name in slot_of if name not in classes),
        kept_queries=len(query_rows[0]) if has_queries else 0,
        num_queries=target.config.num_queries,
    )


def _pair_queries(source: DetectionModel, target: DetectionModel) -> Rows:
    """Each of the target's teams takes the first queries of the source's team for the same scales."""
    order, sizes = list(range(source.config.num_queries)), source.teams.sizes
    wanted = target.teams.sizes
    if len(wanted) == 1:  # every source team stays represented
        count = min(len(order), wanted[0])
        return list(range(count)), [index * len(order) // count for index in range(count)]
    if len(sizes) != len(wanted):  # make such teams: by the anchors' areas, in the target's proportions
        anchors = source.get_anchors()
        if anchors is not None:
            order = (anchors[:, 2] * anchors[:, 3]).argsort(stable=True).tolist()
        sizes = tuple(size * len(order) // sum(wanted) for size in wanted)
    rows: Rows = ([], [])
    starts = zip(accumulate(wanted, initial=0), accumulate(sizes, initial=0), strict=True)
    for (start, source_start), count in zip(starts, map(min, wanted, sizes), strict=False):
        rows[0].extend(range(start, start + count))
        rows[1].extend(order[source_start : source_start + count])
    return rows


def _copy_rows(own: Tensor, found: Tensor, rows: Rows) -> Tensor:
    own[rows[0]] = found[rows[1]].to(own)
    return own


def _some(names: Sequence[str]) -> str:
    return some_of(names, 6) or "none"
