"""``teamdetr points``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from teamdetr.cli import task_options as shared
from teamdetr.files import check_writable
from teamdetr.runtime.clock import Clock


@shared.with_train_options
def train(data: shared.TrainData = None, **options: Any) -> None:
    """Train on NPZ files, or on a folder of OFF, PLY, PCD or XYZ files for each class."""
    clock = Clock()
    from teamdetr.pointclouds.task import JOB
    from teamdetr.taskkit.training import start

    shared.print_run(start(JOB, data, {}, options, clock))


def run(
    model: shared.Model,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="OFF, PLY, PCD or XYZ files.")],
    attention_maps: shared.AttentionMaps = None,
    as_json: shared.AsJson = False,
    device: shared.Device = "auto",
) -> None:
    """Print a line for each cloud: the file, its class and the probability, set off by tabs."""
    from teamdetr.pointclouds import PointClassifier
    from teamdetr.taskkit.pictures import picture_path

    if attention_maps:
        check_writable(attention_maps, is_folder=True)
    classifier = PointClassifier.load(model, device)
    for number, file in enumerate(files, start=1):
        found = classifier.classify(file)
        record = {"file": str(file), "label": found.label, "probabilities": found.probabilities}
        text = f"{file}\t{found.label}\t{found.probabilities[found.label]:.3f}"
        shared.print_result(record, as_json, [text])
        if attention_maps:
            found.draw(picture_path(attention_maps, number, file))


def evaluate(
    model: shared.Model,
    data: shared.Data,
    split: shared.Split = None,
    as_json: shared.AsJson = False,
    device: shared.Device = "auto",
) -> None:
    """Print the accuracy, in all and by class."""
    from teamdetr.pointclouds import PointClassifier

    scores = PointClassifier.load(model, device).evaluate(data, split)
    lines = [f"Accuracy {scores['accuracy']:.1f}% on {scores['clouds']:,} clouds of {scores['split']}"]
    lines += [f"  {accuracy:5.1f}%  {name}" for name, accuracy in scores["per_class"].items()]
    shared.print_result(scores, as_json, lines)
