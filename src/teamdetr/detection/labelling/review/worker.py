"""The background process: it trains on the accepted images, and suggests boxes for the rest.

Its request is a line of JSON on standard input, and it reports in lines of JSON on standard output.
"""

import json
import os
import shutil
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from teamdetr.console import some_of
from teamdetr.detection.data.dataset import Sample, sample_of
from teamdetr.detection.data.journal.corrections import Json
from teamdetr.detection.data.writers import write_dataset
from teamdetr.detection.inference.opening import open_predictor
from teamdetr.detection.inference.predictor import Predictor, predict
from teamdetr.detection.labelling.review.objects import to_instances, to_json
from teamdetr.detection.labelling.review.session import Review
from teamdetr.detection.labelling.review.suggestions import without_doubles
from teamdetr.errors import InputError, TeamDetrError

Trainer = Callable[[Path, Json], Predictor]  # from a dataset and the request

_FAINTEST = 0.25  # of the model's threshold; the slider goes down this far


def accepted_samples(review: Review, with_labelled: bool = False) -> dict[str, list[Sample]]:
    """By split, and never from the test split. ``with_labelled`` adds the images that came with labels."""
    splits: dict[str, list[Sample]] = {}
    for item in review.items.values():
        if item.split != "test" and (review.is_accepted(item) or (with_labelled and item.is_labelled)):
            with suppress(InputError):  # an unreadable image costs that image
                view = review.view(item.id)
                rows = list(view["objects"].values())
                is_crowd = np.array([bool(row.get("iscrowd")) for row in rows], np.bool_)
                objects = to_instances(rows, review.classes, (view["width"], view["height"]))
                splits.setdefault(item.split, []).append(sample_of(item.path, objects, is_crowd=is_crowd))
    if not any(len(sample.objects) for samples in splits.values() for sample in samples):
        raise InputError("There is nothing to learn from yet. Accept some images that have boxes.")
    return splits


def suggest(review: Review, predictor: Predictor, renames: int, report: Callable[..., None]) -> None:
    """Replace the suggestions on the waiting images, from the front of the queue. No label is touched."""
    threshold, names = predictor.info.threshold, predictor.info.names
    known = [
        name
        for name in names
        if review.is_bare or review.corrections.name_of(name, renames) in review.classes
    ]
    if not known:
        raise InputError(f"The model finds {some_of(names)}, and the dataset has {some_of(review.classes)}.")
    waiting = review.queue("waiting")
    report(stage="suggesting", done=0, total=len(waiting))
    for done, place in enumerate(waiting, 1):
        with suppress(InputError):
            path = review.item(place["id"]).path
            (found,) = predict(predictor, [path], threshold=_FAINTEST * threshold, classes=known)
            rows = without_doubles(to_json(found, found.labels.tolist()))
            review.suggestions.put(place["file"], rows, threshold, renames)
        report(done=done)


def train_detector(data: Path, request: Json) -> Predictor:
    from teamdetr.detection.training.launch import start

    flags = {
        "data": data,
        "report": False,
        "train.minutes": request["minutes"],
        "train.device": request["device"],
    }
    finished = start(flags, assignments=request["set"], out=request["run"])
    shutil.rmtree(finished.folder / "checkpoint", ignore_errors=True)  # its data is gone, so it cannot resume
    return open_predictor(finished.folder, request["device"])


def work(request: Json, report: Callable[..., None], train: Trainer = train_detector) -> None:
    review = Review(request["data"])
    if "model" in request:
        suggest(review, open_predictor(request["model"], request["device"]), 0, report)
        return
    splits, snapshot = accepted_samples(review, request["with_labelled"]), review.folder / "accepted"
    shutil.rmtree(snapshot, ignore_errors=True)
    try:
        write_dataset(snapshot, splits, review.classes, link=True)
        report(stage="training", images=sum(map(len, splits.values())))
        predictor = train(snapshot, request)
    finally:
        shutil.rmtree(snapshot, ignore_errors=True)
    # The user has gone on accepting, and perhaps renaming, in the meantime.
    suggest(Review(request["data"]), predictor, len(review.corrections.renames), report)


def main(train: Trainer = train_detector) -> None:
    request = json.loads(sys.stdin.readline())
    reports, sys.stdout = sys.stdout, sys.stderr
    threading.Thread(target=_end_with_the_server, daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(5)  # the page comes first

    def report(**news: Any) -> None:
        print(json.dumps(news), file=reports, flush=True)

    try:
        work(request, report, train)
    except TeamDetrError as error:
        report(stage="failed", message=str(error))
    else:
        report(stage="finished")


def _end_with_the_server() -> None:
    """Standard input closes when the server ends, even if it is killed."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    main()
