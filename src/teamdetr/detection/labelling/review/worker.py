"""The background process: it trains on the accepted images, and suggests boxes for the rest.

Its request is JSON on standard input, and it reports in lines of JSON on standard output.
"""

import json
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from teamdetr.console import some_of
from teamdetr.detection.core.columns import shape_columns
from teamdetr.detection.data.dataset import Dataset
from teamdetr.detection.data.journal.corrections import Json
from teamdetr.detection.data.journal.objects import rows_of
from teamdetr.detection.data.reading import checked_dataset
from teamdetr.detection.data.shape_checks import check_shapes
from teamdetr.detection.inference.opening import open_predictor
from teamdetr.detection.inference.predictor import Predictor, predict
from teamdetr.detection.labelling.review.finding import find
from teamdetr.detection.labelling.review.session import Review
from teamdetr.errors import InputError, TeamDetrError

Trainer = Callable[[Dataset, Json], Predictor]  # from the data and the request

_FAINTEST = 0.25  # of the model's threshold; the slider goes down this far
_HEARTBEAT_SECONDS = 0.5


def accepted_dataset(review: Review, with_labelled: bool = False) -> Dataset:
    """Never of the test split. ``with_labelled`` adds the images that came with labels."""
    items = [item for item in review.items.values() if item.split != "test"]
    wanted = {item.path for item in items if review.is_accepted(item) or (with_labelled and item.is_labelled)}
    raw = review.overlay.corrected()
    splits = {
        split: chosen
        for split, entries in raw.splits.items()
        if split != "test" and (chosen := [entry for entry in entries if entry.image.path in wanted])
    }
    if not any(entry.boxes for entries in splits.values() for entry in entries):
        raise InputError("There is nothing to learn from yet. Accept some images that have boxes.")
    return checked_dataset(replace(raw, splits=splits, warnings=[]), review.data)


def suggest(review: Review, predictor: Predictor, renames: int, report: Callable[..., None]) -> None:
    """Replace the suggestions, from the front of the queue. No label is touched.

    Accepted images come last. They get suggestions too, so that the page can find where the model disagrees.
    """
    threshold = predictor.info.threshold
    names = predictor.info.names
    known = [
        name for name in names if review.is_bare or review.overlay.name_of(name, renames) in review.classes
    ]
    known += [name for name in names if name in review.classes and name not in known]
    if not known:
        raise InputError(f"The model finds {some_of(names)}, and the dataset has {some_of(review.classes)}.")
    items = find(review)
    report(stage="suggesting", done=0, total=len(items))
    for done, item in enumerate(items, 1):
        with suppress(InputError):
            (found,) = predict(predictor, [item.path], threshold=_FAINTEST * threshold, classes=known)
            rows = rows_of(found, found.labels.tolist())
            review.suggestions.put(item.name, rows, threshold, renames, (found.width, found.height))
        report(done=done)


def train_detector(dataset: Dataset, request: Json) -> Predictor:
    from teamdetr.detection.training.launch import start

    drawn = (name for name in shape_columns() if any(check_shapes(dataset, name)[0].values()))
    flags = {
        "data": dataset,
        **{f"architecture.{name}": True for name in drawn},
        "report": False,
        "train.minutes": request["minutes"],
        "train.device": request["device"],
    }
    finished = start(flags, assignments=request["set"], out=request["run"])
    shutil.rmtree(finished.folder / "checkpoint", ignore_errors=True)  # nobody resumes such a run
    return open_predictor(finished.folder, request["device"])


def work(request: Json, report: Callable[..., None], train: Trainer = train_detector) -> None:
    review = Review(request["data"])
    renames = len(review.overlay.changes)
    if "model" in request:
        predictor = open_predictor(request["model"], request["device"])
        if set(predictor.info.names) - set(review.classes):
            renames = 0  # it may know the classes by the names that the label files have
    else:
        dataset = accepted_dataset(review, request["with_labelled"])
        report(stage="training", images=len(dataset.samples))
        predictor = train(dataset, request)
        review.refresh()  # the user has gone on accepting in the meantime
    suggest(review, predictor, renames, report)


def main(train: Trainer = train_detector) -> None:
    request = json.load(sys.stdin)
    reports = sys.stdout
    sys.stdout = sys.stderr
    lock = threading.Lock()

    def report(**news: Any) -> None:
        with lock:
            print(json.dumps(news), file=reports, flush=True)

    threading.Thread(target=_end_with_the_server, args=(report,), daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(5)  # the page comes first
    try:
        work(request, report, train)
    except TeamDetrError as error:
        report(stage="failed", message=str(error))
    else:
        report(stage="finished")


def _end_with_the_server(report: Callable[..., None]) -> None:
    """Reporting fails once the server has ended, even if it was killed.

    Waiting for standard input to close would be simpler, but on Windows a thread that is blocked on that pipe
    deadlocks the loading of SciPy's libraries (https://github.com/numpy/numpy/issues/24290).
    """
    with suppress(OSError):
        while True:
            time.sleep(_HEARTBEAT_SECONDS)
            report()
    os._exit(1)


if __name__ == "__main__":
    main()
