"""The three sources of labels: words, a few examples, and a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.merging import with_classes
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.opening import open_predictor
from teamdetr.detection.inference.predictor import Predictor, chosen_classes
from teamdetr.detection.labelling.words import Words, parse_words
from teamdetr.detection.storage.kinds import ModelLike, resolve
from teamdetr.files import PathLike


@dataclass(frozen=True, kw_only=True)
class Teacher:
    predictor: Predictor
    name: str  # for the dataset's "labelled_by"
    classes: list[str]  # those to keep
    # The detections to keep, chosen when all the images have been seen.
    select: Callable[[list[Detections]], list[Detections]] = list
    examples: Mapping[str, Sample] = field(default_factory=dict)  # by digest; these keep their own labels


def from_model(model: ModelLike, classes: Words | None, device: str) -> Teacher:
    """For a zero-shot model, ``classes`` are the words."""
    resolved = resolve(model)
    predictor = open_predictor(resolved, device, classes)
    info = predictor.info
    if resolved.kind.name == "words":
        return Teacher(predictor=predictor, name=info.name, classes=list(info.names))
    own = resolved.name if resolved.name != info.name else info.provenance.run
    name = f"{own} ({info.name})" if own else info.name
    return Teacher(predictor=predictor, name=name, classes=chosen_classes(classes, info.names))


def from_words(words: Words, owl: PathLike | None, threshold: float | None, device: str) -> Teacher:
    from teamdetr.detection.labelling import zero_shot  # imports torch

    phrases = parse_words(words)
    classes = list(phrases)
    predictor = zero_shot.WordsPredictor(zero_shot.Owl(owl, device), phrases)

    def select(found: list[Detections]) -> list[Detections]:
        zero_shot.warn_if_unsure(found, classes)
        return zero_shot.sure_enough(found, classes) if threshold is None else found

    return Teacher(predictor=predictor, name=predictor.info.name, classes=classes, select=select)


def from_examples(
    examples: PathLike | Dataset,
    classes: Words | None,
    owl: PathLike | None,
    threshold: float | None,
    tile: int | None,
    work: Path,
    device: str,
) -> Teacher:
    from teamdetr.detection.labelling import few_shot  # imports torch

    dataset = examples if isinstance(examples, Dataset) else read_dataset(examples)
    chosen = chosen_classes(classes, dataset.classes)
    trusted = few_shot.trusted_samples(dataset)
    model = few_shot.Owl(owl, device)
    predictor = few_shot.FewShotPredictor(model, trusted, dataset.classes, tile, work, device)
    kept = with_classes(dataset, {name: name for name in chosen})
    return Teacher(
        predictor=predictor,
        name=predictor.info.name,
        classes=list(kept.classes),
        select=predictor.as_many_as_usual if threshold is None else list,
        examples={sample.digest: sample for sample in kept.samples if not sample.is_model_labelled},
    )
