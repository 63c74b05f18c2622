"""How COCO's categories and YOLO's YAML file describe keypoints."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from teamdetr.detection.core.skeleton import MOST_POINTS, Links, Skeleton, named, numbered, pairs_in
from teamdetr.detection.data.annotations import label_of, to_number
from teamdetr.errors import InputError

Json = dict[str, Any]


def of_category(record: Mapping[str, Any], file: Path, warnings: list[str]) -> Skeleton | None:
    if not (isinstance(names := record.get("keypoints"), list) and names):
        return None
    _check_count(len(names), file)
    details = {key: record.get(key) for key in ("flip_idx", "skeleton", "sigmas")}
    return _described(_with_names(names, len(names), file, warnings), details, file, warnings)


def to_category(layout: Json | None) -> Json:
    """COCO counts the ends of an edge from 1. It has no key for pairs or sigmas, so those are YOLO's."""
    if not layout:
        return {}
    skeleton = Skeleton.from_json(layout)
    return {"keypoints": list(skeleton.names), "skeleton": _from_one(skeleton.edges)} | _extras(
        skeleton, "sigmas"
    )


def of_yaml(fields: Mapping[str, Any], file: Path, warnings: list[str]) -> Skeleton | None:
    if "kpt_shape" not in fields:
        return None
    shape = list(map(float, re.findall(r"-?\d+(?:\.\d+)?", str(fields["kpt_shape"])[:100])))
    if not (len(shape) == 2 and shape[0] >= 1 and shape[0].is_integer() and shape[1] in (2, 3)):
        raise InputError(f"{file}: 'kpt_shape' is the number of points, and 2 or 3 values for each: [17, 3]")
    _check_count(int(shape[0]), file)
    names = fields.get("kpt_names")
    if isinstance(names, dict):  # by class; Ultralytics gives all classes the same points
        names = next(iter(names.values()))
    details = {key: fields.get(key) for key in ("flip_idx", "skeleton", "kpt_oks_sigmas")}
    return _described(_with_names(names, int(shape[0]), file, warnings), details, file, warnings)


def to_yaml(layout: Json, classes: int) -> Json:
    skeleton = Skeleton.from_json(layout)
    fields: Json = {"kpt_shape": [len(skeleton), 3]} | _extras(skeleton, "kpt_oks_sigmas")
    if skeleton.is_named:
        fields["kpt_names"] = {index: list(skeleton.names) for index in range(classes)}
    if skeleton.edges:
        fields["skeleton"] = _from_one(skeleton.edges)
    return fields


def _check_count(count: int, file: Path) -> None:
    if count > MOST_POINTS:
        raise InputError(f"{file}: has {count:,} keypoints for an object, and the limit is {MOST_POINTS:,}.")


def _with_names(written: Any, count: int, file: Path, warnings: list[str]) -> Skeleton:
    names = list(map(label_of, written)) if isinstance(written, list) else []
    if len(names) == len(set(names) - {""}) == count:
        return named(names)
    if written:
        warnings.append(
            f"{file}: the {count} keypoints do not each have a name of their own. They are numbered."
        )
    return numbered(count)


def _described(skeleton: Skeleton, details: Mapping[str, Any], file: Path, warnings: list[str]) -> Skeleton:
    """With the pairs, the edges and the sigmas. One that is faulty is left out."""
    for key, written in details.items():
        try:
            if written and key == "flip_idx":
                skeleton = replace(skeleton, pairs=pairs_in(list(map(to_number, written)), len(skeleton)))
            elif written and key == "skeleton":
                ends = [(int(to_number(a)), int(to_number(b))) for a, b in written]
                first = int(min(map(min, ends)) > 0)  # some tools count from 0
                skeleton = replace(skeleton, edges=tuple((a - first, b - first) for a, b in ends))
            elif written:
                skeleton = replace(skeleton, sigmas=tuple(map(to_number, written)))
        except (ValueError, TypeError, OverflowError) as error:
            warnings.append(f"{file}: '{key}' is not used, since {error}.")
    return skeleton


def _from_one(edges: Links) -> list[list[int]]:
    return [[a + 1, b + 1] for a, b in edges]


def _extras(skeleton: Skeleton, sigmas_key: str) -> Json:
    fields: Json = {"flip_idx": skeleton.flip_order} if skeleton.pairs else {}
    return fields | ({sigmas_key: list(skeleton.sigmas)} if skeleton.sigmas else {})
