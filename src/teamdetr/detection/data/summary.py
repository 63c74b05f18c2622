"""What a dataset holds, in figures and in words."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest
from operator import getitem
from typing import Any

import numpy as np
from rich.cells import cell_len, set_cell_size

from teamdetr.console import count_of, log, some_of
from teamdetr.detection.core.columns import layouts_of, shape_columns
from teamdetr.detection.core.instances import Instances
from teamdetr.detection.data.cleaning import in_words
from teamdetr.detection.data.copies import Copy, find_copies, sets_of
from teamdetr.detection.data.dataset import IN_MEMORY, Dataset, Sample
from teamdetr.detection.data.formats import FORMATS
from teamdetr.detection.data.journal.corrections import CORRECTIONS_FILE
from teamdetr.detection.data.outlines import mask_faults
from teamdetr.detection.data.paths import relative_name
from teamdetr.detection.data.shape_checks import check_shapes
from teamdetr.detection.data.splits import unvalidated_classes

TEAM_CUTS = (0.2, 0.4)  # the paper's teams, by sqrt(w * h) of the normalised box
TEAM_SHARES = (0.65, 0.20, 0.15)  # of the queries, after the shares of COCO's objects
SCALES = ("small", "medium", "large")


def short_summary(dataset: Dataset) -> str:
    """One line: the format, the classes and the size of each split."""
    sizes = "; ".join(
        f"{name} {count_of(len(samples), 'image')}, "
        f"{count_of(sum(len(s.objects) for s in samples), 'object')}"
        for name, samples in dataset.splits.items()
    )
    classes = f"{count_of(len(dataset.classes), 'class')} ({some_of(dataset.classes)})"
    facts = f"{dataset.path}: {_title(dataset)}, {classes}; {sizes or 'no images'}."
    return " ".join([facts, *_state_of_labels(dataset)])


def _title(dataset: Dataset) -> str:
    if dataset.format in FORMATS:
        return FORMATS[dataset.format].title
    return "in memory" if dataset.format == IN_MEMORY else "labelled in review"


def _state_of_labels(dataset: Dataset) -> list[str]:
    samples = dataset.samples
    accepted, unchecked = sum(s.is_accepted for s in samples), sum(s.is_model_labelled for s in samples)
    sentences = []
    if dataset.corrected_images:
        sentences.append(f"{CORRECTIONS_FILE} corrects {count_of(dataset.corrected_images, 'image')}.")
    if accepted or unchecked:
        by = f" by {dataset.labelled_by}" if dataset.labelled_by and unchecked else ""
        sentences.append(f"{count_of(accepted, 'image')} accepted, {unchecked:,} still model-labelled{by}.")
    return sentences


def check_masks(dataset: Dataset) -> tuple[dict[str, int], list[str]]:
    """How many objects of each split have a sound mask, and warnings of the rest. It parses every mask."""
    sound, warnings, bare = dict.fromkeys(dataset.splits, 0), [], {}
    for split, samples in dataset.splits.items():
        for sample in samples:
            faults = list(mask_faults(sample.objects))
            sound[split] += faults.count(None)
            if any(faults):
                name = relative_name(sample.path, dataset.root)
                warnings.append(f"{name}: {in_words(filter(None, faults), 'mask')}.")
            if len(faults) < len(sample.objects):
                bare[sample.path] = len(sample.objects) - len(faults)
    if bare and any(sound.values()):
        warnings.append(
            f"Some objects have masks, but {sum(bare.values()):,} have only a box, which matters only with "
            f"--masks: {some_of([path.name for path in bare], 3)}. `data convert --masks` outlines them."
        )
    return sound, warnings


def short_warnings(dataset: Dataset, most: int = 5) -> list[str]:
    """The first few warnings, and where to find the rest."""
    warnings = list(dataset.warnings)
    if len(warnings) <= most + 1:
        return warnings
    rest = f"{len(warnings) - most:,} more; `teamdetr data check {dataset.path}` lists them."
    return [*warnings[:most], rest]


def log_warnings(dataset: Dataset) -> None:
    for warning in short_warnings(dataset):
        log.warning(warning)


def describe(dataset: Dataset, *, with_boxes: bool = False) -> dict[str, Any]:
    """Everything that ``data check`` reports, ready for JSON."""
    checked = {"masks": check_masks(dataset)} | {
        name: check_shapes(dataset, name) for name in shape_columns()
    }
    copies = _describe_copies(dataset)
    return {
        "format": dataset.format,
        "classes": list(dataset.classes),
        "warnings": [
            *dataset.warnings,
            *unvalidated_classes(dataset),
            *(warning for _, warnings in checked.values() for warning in warnings),
            *map(_disagreement_in_words, copies["label_conflicts"]),
        ],
        "labelled_by": dataset.labelled_by or None,
        "layouts": layouts_of(sample.objects.columns for sample in dataset.samples),
        "splits": {
            name: _describe_split(dataset, split, with_boxes)
            | {column: counts[name] for column, (counts, _) in checked.items()}
            for name, split in dataset.splits.items()
        },
        "shared_images": [
            [{"split": split, "file": relative_name(path, dataset.root)} for split, path in group]
            for group in dataset.shared_images
        ],
        **copies,
    }


def _describe_copies(dataset: Dataset) -> dict[str, list[Any]]:
    split_of = {sample: split for split, samples in dataset.splits.items() for sample in samples}
    copies = find_copies(dataset.samples, dataset.classes)

    def named(sample: Sample) -> dict[str, Any]:
        return {"split": split_of[sample], "file": relative_name(sample.path, dataset.root)}

    def with_unmatched(sample: Sample, copy: Copy) -> dict[str, Any]:
        rows = [one.row for one in copy.disagreements if one.sample is sample]
        return {**named(sample), **_describe_objects(sample.objects[rows], dataset.classes)}

    sets = sets_of(dataset.samples, ((copy.first, copy.second) for copy in copies))
    return {
        "near_copies": [list(map(named, members)) for members in sets if len(members) > 1],
        "label_conflicts": [
            [with_unmatched(copy.first, copy), with_unmatched(copy.second, copy)]
            for copy in copies
            if copy.disagreements
        ],
    }


def _disagreement_in_words(pair: Sequence[dict[str, Any]]) -> str:
    files = " and ".join(image["file"] for image in pair)
    extras = [
        f"only the {which} has {_counted(image['labels'])}"
        for which, image in zip(("first", "second"), pair, strict=True)
        if image["labels"]
    ]
    return f"{files}: show the same picture, but their labels disagree: {'; '.join(extras)}."


def _counted(labels: Sequence[str]) -> str:
    return some_of([f"{count} {name}" for name, count in Counter(labels).items()])


def _describe_objects(objects: Instances, classes: Sequence[str]) -> dict[str, list[Any]]:
    return {
        "boxes": objects.boxes_xyxy.astype(np.float64).round(3).tolist(),
        "labels": [classes[label] for label in objects.labels],
        **{
            column.key: column.to_json(objects.columns[name])[column.key]
            for name, column in shape_columns().items()
            if name in objects.columns
        },
    }


def _describe_split(dataset: Dataset, samples: Sequence[Sample], with_boxes: bool) -> dict[str, Any]:
    counts = [len(sample.objects) for sample in samples]
    scales = np.sqrt(np.concatenate([s.objects.box_areas / np.float64(s.width * s.height) for s in samples]))
    per_team = np.bincount(np.searchsorted(TEAM_CUTS, scales), minlength=len(SCALES))
    labels = np.concatenate([sample.objects.labels for sample in samples])
    per_class = np.bincount(labels, minlength=len(dataset.classes))
    facts = {
        "images": len(samples),
        "objects": sum(counts),
        "images_without_objects": counts.count(0),
        "most_objects_in_an_image": max(counts),
        "model_labelled_images": sum(sample.is_model_labelled for sample in samples),
        "accepted_images": sum(sample.is_accepted for sample in samples),
        "per_class": dict(zip(dataset.classes, per_class.tolist(), strict=True)),
        "per_scale": dict(zip(SCALES, per_team.tolist(), strict=True)),
    }
    if with_boxes:
        facts["items"] = [
            {
                "file": relative_name(sample.path, dataset.root),
                "width": sample.width,
                "height": sample.height,
                **_describe_objects(sample.objects, dataset.classes),
            }
            for sample in samples
        ]
    return facts


def full_summary(dataset: Dataset, report: dict[str, Any]) -> str:
    """What ``describe`` reports, for a person."""
    splits = report["splits"]

    def row(title: str, *keys: str) -> list[str]:
        return [title, *(f"{reduce(getitem, keys, facts):,}" for facts in splits.values())]

    def shares(scale: str) -> list[str]:
        return [f"{facts['per_scale'][scale] / max(facts['objects'], 1):.0%}" for facts in splits.values()]

    kinds = {"masks": "a mask"} | {name: column.plural for name, column in shape_columns().items()}
    had = [name for name in kinds if any(facts[name] for facts in splits.values())]
    edges = (0, *TEAM_CUTS, 1)
    rows = [
        ["", *splits],
        row("Images", "images"),
        row("  without objects", "images_without_objects"),
        row("Objects", "objects"),
        row("  most in one image", "most_objects_in_an_image"),
        *(row(f"  with {kinds[name]}", name) for name in had),
        [],
        ["Objects by class"],
        *(row(f"  {name}", "per_class", name) for name in dataset.classes),
        [],
        ["Objects by scale, sqrt(w*h)", *[""] * len(splits), "paper's queries"],
        *(
            [f"  {scale}: {edges[team]} to {edges[team + 1]}", *shares(scale), f"{TEAM_SHARES[team]:.0%}"]
            for team, scale in enumerate(SCALES)
        ),
    ]
    heading = f"{dataset.path}: {_title(dataset)}, {count_of(len(dataset.classes), 'class')}"
    lines = [heading, "", *_align(rows), "", *_state_of_labels(dataset), *_remarks(report)]
    for name, facts in splits.items():
        for item in facts.get("items", ()):
            lines.append(f"{name}: {item['file']} ({item['width']} x {item['height']})")
            lines += [f"  {label} {box}" for label, box in zip(item["labels"], item["boxes"], strict=True)]
    return "\n".join(lines)


def _align(rows: list[list[str]]) -> list[str]:
    """The first column to the left and the others to the right, by their width in a terminal."""
    widths = [max(map(cell_len, column)) for column in zip_longest(*rows, fillvalue="")]
    return [
        "   ".join(
            cell.rjust(widths[column]) if column else set_cell_size(cell, widths[0])
            for column, cell in enumerate(cells)
        ).rstrip()
        for cells in rows
    ]


def _remarks(report: dict[str, Any]) -> list[str]:
    splits, shared = report["splits"], report["shared_images"]
    lines = []
    if len(splits) > 1:
        lines.append(f"Identical images in more than one split: {len(shared):,}.")
    if copies := report["near_copies"]:
        across = [group for group in copies if group[0]["split"] != group[-1]["split"]]
        within = [group for group in copies if group[0]["split"] == group[-1]["split"]]
        lines.append(
            f"Sets of copies and near-copies: {len(across):,} across splits, {len(within):,} within one."
        )
        lines += [
            "  " + some_of([f"{c['file']} ({c['split']})" for c in group]) for group in (across + within)[:10]
        ]
    if set(splits) != {"test"} and not {"train", "val"} <= set(splits):
        lines.append("There is no separate validation split, so `train` will set some images aside for one.")
    if (most := max(facts["most_objects_in_an_image"] for facts in splits.values())) > 100:
        lines.append(
            f"One image has {most:,} objects. A model finds at most one object for each query, so give it "
            "more queries than that or cut such images into tiles. `eval` raises its cap of 100 detections."
        )
    problems = len(report["warnings"])
    return [*lines, f"{count_of(problems, 'warning')}; see above." if problems else "No problems found."]
