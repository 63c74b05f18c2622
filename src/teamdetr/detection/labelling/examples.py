"""Finding more of what a few labelled images show, by a linear classifier on OWL's frozen embeddings."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from teamdetr.console import count_of, log
from teamdetr.detection.core.boxes import iou
from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.data.tiles import cut_samples
from teamdetr.detection.evaluation.metrics import box_scores
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.labelling.owl import Owl, Patches, suppress_duplicates
from teamdetr.imaging.images import load_image
from teamdetr.progress import track

_MOST_EXAMPLES = 60
_FOLDS = 5
_POOR_AP50 = 0.2
_WEIGHT_DECAY = 0.01
_STEP = 10  # L-BFGS does better with weights of about 1, and embeddings differ by little


class ExamplesPredictor:
    """NMS is applied already."""

    def __init__(
        self, owl: Owl, samples: Sequence[Sample], classes: Sequence[str], tile: int | None = None
    ) -> None:
        name = f"{owl.name}, from {count_of(len(samples), 'example image')}"
        samples = _varied(cut_samples(samples, tile) if tile else samples)
        log.info(f"Learning from {count_of(len(samples), 'tile' if tile else 'image')}.")
        patches = [owl.patches(load_image(sample.source)) for sample in track(samples, "Learning")]
        self._owl, self._classifier = owl, _Classifier.fit(patches, samples, classes)
        _cross_validate(patches, samples, classes)
        self.info = ModelInfo(
            name=name,
            classes=tuple(classes),
            category_ids=(None,) * len(classes),
            preprocessing=Preprocessing(tile=tile or None),
        )

    def detect(self, images: Iterable[Image.Image], at_least: int = 0) -> Iterator[Detections]:
        return map(self._classifier.detect, map(self._owl.patches, images))


@dataclass(frozen=True)
class _Classifier:
    """C: the classes that have examples, D: the embeddings' width."""

    classes: list[str]
    weights: Tensor  # (D, C)
    biases: Tensor  # (C,)
    nudges: Tensor  # (C, 4) how the examples' sides lie from those of OWL's boxes, as shares of their size

    @classmethod
    def fit(
        cls, patches: Sequence[Patches], samples: Sequence[Sample], classes: Sequence[str]
    ) -> "_Classifier":
        each = [_targets(*pair, len(classes)) for pair in zip(patches, samples, strict=True)]
        targets, offsets = map(torch.cat, zip(*each, strict=True))
        labels = torch.from_numpy(np.concatenate([sample.objects.labels for sample in samples]))
        known = labels.unique()
        weights, biases = _regress(torch.cat([own.embeddings for own in patches]), targets[:, known])
        # The zeros keep a class with few examples near OWL's own boxes.
        nudges = [F.pad(offsets[labels == label], (0, 0, 0, 5)).median(dim=0).values for label in known]
        return cls([classes[label] for label in known], weights, biases, torch.stack(nudges))

    def detect(self, patches: Patches) -> Detections:
        scores = (patches.embeddings @ self.weights + self.biases).sigmoid()
        boxes = patches.boxes_xyxy + self.nudges[scores.argmax(dim=1)] * _sizes(patches.boxes_xyxy)
        return suppress_duplicates(boxes, scores, patches.size, self.classes)


def _targets(patches: Patches, sample: Sample, classes: int) -> tuple[Tensor, Tensor]:
    """(P, classes) what each patch should score, and (N, 4) each object's offsets from its best patch."""
    targets = torch.zeros(len(patches.boxes_xyxy), classes)
    boxes, labels = torch.tensor(sample.objects.boxes_xyxy), torch.tensor(sample.objects.labels)
    if not len(labels):
        return targets, boxes
    overlaps = iou(patches.boxes_xyxy[:, None], boxes[None])
    most, nearest = overlaps.max(dim=1)
    targets[torch.arange(len(targets)), labels[nearest]] = ((most - 0.3) / 0.5).clamp(0, 1)
    most, best = overlaps.max(dim=0)
    targets[best[most > 0.1], labels[most > 0.1]] = 1  # so that an object with no good box still counts
    return targets, (boxes - patches.boxes_xyxy[best]) / _sizes(patches.boxes_xyxy[best])


def _sizes(boxes_xyxy: Tensor) -> Tensor:
    return (boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]).clamp(min=1).repeat(1, 2)


@torch.enable_grad()
def _regress(embeddings: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Logistic regression. The classes share a bias and a part of their weights, which helps rare ones."""
    mean = embeddings.mean(dim=0)
    centred = embeddings - mean
    parts = torch.zeros(len(mean), 1 + targets.shape[1], requires_grad=True)
    bias = torch.tensor(-5.0, requires_grad=True)
    optimizer = torch.optim.LBFGS([parts, bias], max_iter=40, line_search_fn="strong_wolfe")

    def weights() -> Tensor:
        return _STEP * (parts[:, :1] + parts[:, 1:])

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = F.binary_cross_entropy_with_logits(centred @ weights() + bias, targets, reduction="sum")
        value = value + _WEIGHT_DECAY * (_STEP * parts).square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    return weights().detach(), (bias - mean @ weights()).detach()


def _cross_validate(patches: Sequence[Patches], samples: Sequence[Sample], classes: Sequence[str]) -> None:
    """Say how well each example is labelled from the others."""
    held_out: list[Sample] = []
    found: list[Detections] = []
    for fold in range(min(_FOLDS, len(samples))):
        rest = [row for row in range(len(samples)) if row % _FOLDS != fold]
        if any(len(samples[row].objects) for row in rest):
            classifier = _Classifier.fit([patches[r] for r in rest], [samples[r] for r in rest], classes)
            held_out += samples[fold::_FOLDS]
            found += map(classifier.detect, patches[fold::_FOLDS])
    if not any(len(sample.objects) for sample in held_out):
        log.warning("One example is very little. About ten do much better.")
        return
    score = box_scores(held_out, found, classes)["AP50"]
    log.info(f"Examples that were held out are labelled with an AP50 of {100 * score:.0f} by OWL alone.")
    if score < _POOR_AP50:
        log.warning(
            "Expect many wrong labels. Give more examples of each class or, for tiny objects, --tile."
        )


def _varied(samples: Sequence[Sample]) -> Sequence[Sample]:
    """If there are too many, those that hold the classes which are rarest among the ones chosen so far."""
    if len(samples) <= _MOST_EXAMPLES:
        return samples
    holds = np.zeros((len(samples), 1 + max(sample.objects.labels.max(initial=0) for sample in samples)))
    for row, sample in enumerate(samples):
        holds[row, sample.objects.labels] = 1
    order = np.random.default_rng(0).permutation(len(samples))
    chosen: list[int] = []
    for _ in range(_MOST_EXAMPLES):
        place = (holds[order] @ (1 + holds[chosen].sum(axis=0)) ** -2).argmax()
        chosen.append(order[place])
        order = np.delete(order, place)
    return [samples[row] for row in chosen]
