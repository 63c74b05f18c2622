"""The models that are scored, and the images on which that is fair to all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from teamdetr.console import count_of, log, some_of
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.paths import SPLIT_WORDS
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.splits import honour_split, select_split
from teamdetr.detection.data.summary import log_warnings
from teamdetr.detection.evaluation.held_out import trained_images
from teamdetr.detection.evaluation.results import ResultsFile
from teamdetr.detection.inference.opening import open_predictor
from teamdetr.detection.inference.predictor import Predictor
from teamdetr.detection.storage.kinds import ModelLike, resolve
from teamdetr.errors import InputError
from teamdetr.files import PathLike


@dataclass(frozen=True, kw_only=True)
class Subject:
    """A model to score. ``run`` is the folder that holds its learning curves and its split."""

    predictor: Predictor
    name: str = "the model"
    run: Path | None = None

    @classmethod
    def open(cls, model: ModelLike, device: str = "auto") -> "Subject":
        """``model`` is anything that ``open_predictor`` takes."""
        resolved = resolve(model)
        predictor = open_predictor(resolved, device, may_be_results=True)
        return cls(predictor=predictor, name=resolved.name, run=resolved.run)


def open_subjects(model: ModelLike, against: ModelLike, device: str) -> list[Subject]:
    """One model or two, with names that tell them apart."""
    first = Subject.open(model, device)
    if against is None:
        return [first]
    second = Subject.open(against, device)
    if first.name != second.name:
        return [first, second]
    return [replace(first, name=f"{first.name} (A)"), replace(second, name=f"{second.name} (B)")]


@dataclass(frozen=True, kw_only=True)
class Selection:
    dataset: Dataset
    split: str
    samples: Sequence[Sample]
    left_out: int = 0  # images of the split that a model trained on
    trained_on: int = 0  # such images that are scored all the same
    source: Sequence[Sample] = ()  # the whole split that they lie in on disk, within which ids are unique

    @property
    def note(self) -> str:
        """What a reader of the scores should know."""
        note = ""
        if self.trained_on:
            note = f"The model trained on {self.trained_on:,} of these images, so the scores flatter it."
        elif self.left_out:
            note = f"Left out: {count_of(self.left_out, 'image')} of this split that training has seen."
        if unchecked := sum(sample.is_model_labelled for sample in self.samples):
            note += (
                f" A model made the labels of {unchecked:,} of these images, and nobody has accepted them, "
                "so the scores there only show agreement with it."
            )
        return note.strip()


def select_images(data: Dataset | PathLike, split: str | None, subjects: Sequence[Subject]) -> Selection:
    """The images of a split that none of the models trained on. Asking for "train" gives those too."""
    if not isinstance(data, Dataset):
        data = read_dataset(data)
        log_warnings(data)
    given = dataset = data
    trained: set[str] = set()
    for subject in subjects:
        _check_classes(subject, dataset)
        if getattr(subject.predictor.info, "end_to_end", False):
            log.warning(
                f"{subject.name} gives only the detections above its threshold, so its AP is lower than its "
                "model's. Compare its precision and recall, or score the run."
            )
        trained |= trained_images(subject.predictor.info, subject.run, dataset)
    for subject in subjects:
        dataset = honour_split(dataset, subject.run) if subject.run else dataset
    dataset = _with_rest_as_validation(dataset, trained)

    covered = _covered_by_results(dataset, subjects)
    if split is None and covered:
        split = max(dataset.splits, key=lambda name: len(covered.intersection(dataset.splits[name])))
        is_train_wanted = False
    else:
        is_train_wanted = SPLIT_WORDS.get((split or "").lower()) == "train"
    name, samples = select_split(dataset, split)
    if covered and not (samples := [sample for sample in samples if sample in covered]):
        raise InputError(f"The saved results are of other images than the {name} split of {dataset.path}.")

    fair = [sample for sample in samples if is_train_wanted or sample.short_digest not in trained]
    if not fair:
        who = subjects[0].name if len(subjects) == 1 else "one model or the other"
        raise InputError(
            f"{dataset.path}: {who} trained on all of its {name} split ({count_of(len(samples), 'image')}), "
            "so scores there would flatter it. Give other images, or --split train to score training images."
        )
    source = next((split for split in given.splits.values() if fair[0] in split), samples)
    selection = Selection(
        dataset=dataset,
        split=name,
        samples=fair,
        left_out=len(samples) - len(fair),
        trained_on=sum(sample.short_digest in trained for sample in fair),
        source=source,
    )
    what = "what the saved results are of" if covered else f"the {name} split"
    log.info(f"Scoring {what}: {count_of(len(fair), 'image')}. {selection.note}".strip())
    return selection


def _check_classes(subject: Subject, dataset: Dataset) -> None:
    if isinstance(subject.predictor, ResultsFile):
        return
    classes = subject.predictor.info.names
    unknown = [name for name in dataset.classes if name not in classes]
    if len(unknown) == len(dataset.classes):
        raise InputError(
            f"{dataset.path}: none of its classes ({some_of(dataset.classes)}) is among those of "
            f"{subject.name} ({some_of(classes)}). Classes are matched by name."
        )
    if unknown:
        log.warning(f"{subject.name} does not know these classes, so they score 0: {some_of(unknown, 20)}.")
    if absent := [name for name in classes if name not in dataset.classes]:
        log.warning(
            f"The dataset does not have these classes, so they are not scored: {some_of(absent, 20)}."
        )


def _with_rest_as_validation(dataset: Dataset, trained: set[str]) -> Dataset:
    """Away from its run, a model still knows which images of undivided data were set aside: the others."""
    pool = dataset.splits.get("train", ())
    seen = [sample for sample in pool if sample.short_digest in trained]
    if "val" in dataset.splits or len(seen) in (0, len(pool)):
        return dataset
    rest = [sample for sample in pool if sample.short_digest not in trained]
    log.info(f"Training has seen {len(seen):,} of the {len(pool):,} images, so the others are the val split.")
    return replace(dataset, splits={**dataset.splits, "train": seen, "val": rest})


def _covered_by_results(dataset: Dataset, subjects: Sequence[Subject]) -> set[Sample]:
    """The images that every file of saved results was made on; none if no such file says."""
    saved = [subject.predictor for subject in subjects if isinstance(subject.predictor, ResultsFile)]
    each = [images for file in saved if (images := file.scored_images(dataset))]
    if each and not set.intersection(*each):
        raise InputError(f"{saved[0].path} and {saved[1].path}: were made on different images.")
    return set.intersection(*each) if each else set()
