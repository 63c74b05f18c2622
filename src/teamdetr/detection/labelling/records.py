"""A model's results on many images, saved as they come so that the same command carries on from them."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from teamdetr.detection.core.instances import Instances
from teamdetr.detection.inference.batches import predict_files
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.outputs import Record
from teamdetr.detection.inference.predictor import Predictor
from teamdetr.detection.labelling.resuming import Journal, fingerprint, stamp, with_estimate

OUTPUTS = ("out", "csv", "per_image", "sort")  # the options of ``predict_files`` that name a place to write
_SETTINGS = ("threshold", "iou", "classes", "tile")  # those of ``predict_files`` that change what is found


def resumed_records(
    predictor: Predictor, paths: Sequence[Path], work: Path, **options: Any
) -> Generator[Record, None, None]:
    """As ``predict_files`` on images. What the same model has found before comes first, and from ``work``."""
    journal = Journal(work / f"{fingerprint(predictor.info, *map(options.get, _SETTINGS))}.jsonl")
    keys = {str(path): stamp(path) for path in paths}
    has_outputs = any(map(options.get, OUTPUTS))  # those need every image, and are resumed by their writer
    done = {} if has_outputs else {file: key for file, key in keys.items() if key in journal}
    remaining = [path for path in paths if str(path) not in done]
    yield from ({**journal[key], "file": file} for file, key in done.items())
    with closing(predict_files(predictor, remaining, **options)) as records:
        for record in with_estimate(records, "Labelling", len(remaining), len(paths)):
            if not record.get("frame"):
                journal[keys[record["file"]]] = record
            yield record


def numbered(found: Detections, classes: Sequence[str]) -> Instances:
    """With positions in ``classes`` for labels, as a dataset has them."""
    objects: Instances = found
    return replace(objects, labels=replace(found, classes=tuple(classes)).class_ids)
