"""Predicting on files and folders, with a picture and a line of JSON for each image."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from teamdetr import files
from teamdetr.console import log
from teamdetr.detection.data.images import find_images, load_image
from teamdetr.detection.detector import Detector
from teamdetr.detection.drawing import draw
from teamdetr.errors import InputError

RECORDS_FILE = "detections.jsonl"


def find_sources(sources: Sequence[Path]) -> list[Path]:
    """The files named, and the images in the folders named."""
    found: list[Path] = []
    for source in sources:
        if not os.path.exists(source):  # noqa: PTH110 (this one never raises)
            raise InputError(f"{source}: there is no such file or folder.")
        inside = find_images(source) if source.is_dir() else [source]
        if not inside:
            raise InputError(f"{source}: this folder holds no images.")
        found += inside
    return list(dict.fromkeys(found))


def predict_files(
    detector: Detector, paths: Sequence[Path], threshold: float | None, out: Path | None
) -> Iterator[dict[str, Any]]:
    """A record for each image. A bad image is named and skipped, and an ``InputError`` ends the list."""
    failures = []
    with ExitStack() as stack:
        if out:
            partial = stack.enter_context(files.replacing(files.unused(out / RECORDS_FILE)))
            records = stack.enter_context(partial.open("w", encoding="utf-8"))
        for path in paths:
            try:
                image = load_image(path)
            except InputError as error:
                failures.append(error)
                if len(paths) > 1:
                    log.warning(str(error))
                continue
            found = detector.predict(image, threshold)
            record = {"file": str(path), **found.to_dict()}
            if out:
                with files.replacing(files.unused(out / f"{path.stem}.jpg")) as picture:
                    draw(image, found, detector.classes).save(picture, "JPEG", quality=92)
                records.write(json.dumps(record) + "\n")
            yield record
    if failures:
        summary = f"{len(failures)} of {len(paths)} images could not be read; they are named above."
        raise failures[0] if len(paths) == 1 else InputError(summary)
