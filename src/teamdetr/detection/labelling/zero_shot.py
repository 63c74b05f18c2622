"""Finding objects that are named in words, and choosing thresholds where there are no labels to go by."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from teamdetr.console import log, some_of
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.core.nms import pairwise_iou, to_xywh
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.predictor import Predictor
from teamdetr.detection.labelling.owl import Owl, suppress_duplicates
from teamdetr.detection.labelling.words import Words, parse_words

_TEMPLATES = ("{}", "a photo of a {}")  # each has false alarms of its own, so their logits are averaged
_LEAST_SCORE = 0.01
_UNSURE = 0.15  # words fail for a class whose best scores stay below this
_FEW_IMAGES = 5  # in which only a class that is never found is remarked on
_MANY_IMAGES = 40  # from which ``_UNSURE`` holds

_INSIDE = 0.8  # the share of a box that lies in another, for it to be a member or a part of that
_RIVAL = 0.5  # of a box's score: a box inside it is a member if it has more, and a mere part if it has less
_FILLED = 0.35  # the share of a group's box that its members cover
_SCENE = 0.85  # the share of the image from which a box with any member stands for the scene


class WordsPredictor:
    """A class scores as the best of its phrases. Duplicates, groups and parts are removed already."""

    def __init__(self, owl: Owl, phrases: Mapping[str, Sequence[str]]) -> None:
        self._owl = owl
        self._counts = [len(said) for said in phrases.values()]
        plain = [phrase.replace("_", " ") for said in phrases.values() for phrase in said]
        by_template = [owl.queries([template.format(text) for text in plain]) for template in _TEMPLATES]
        self._queries = torch.stack(by_template).mean(dim=0)
        self.info = ModelInfo(
            name=f"{owl.name}, from the words {', '.join('|'.join(said) for said in phrases.values())}",
            classes=tuple(phrases),
            category_ids=(None,) * len(phrases),
            threshold=_LEAST_SCORE,
        )

    def detect(self, images: Iterable[Image.Image], at_least: int = 0) -> Iterator[Detections]:
        for patches in map(self._owl.patches, images):
            logits = (patches.embeddings @ self._queries.T + patches.shifts) * patches.scales
            best = [part.amax(dim=1) for part in logits.split(self._counts, dim=1)]
            scores = torch.stack(best, dim=1).sigmoid()
            found = suppress_duplicates(patches.boxes_xyxy, scores, patches.size, self.info.names)
            yield single_objects(found)


class _PhotoPredictor(WordsPredictor):
    """For ``predict``, which sees one image at a time."""

    def select(self, found: Detections) -> Detections:
        """What is shown unless the user gives a threshold."""
        return sure_enough([found], self.info.names)[0]


def open_words(model: str, device: str, classes: Words) -> Predictor:
    """OWL-ViT or OWLv2 as a MODEL."""
    phrases = parse_words(classes)
    return _PhotoPredictor(Owl(model, device), phrases)


def single_objects(found: Detections) -> Detections:
    """Without boxes round a whole group or scene, and without those on a part of a surer object."""
    boxes, areas = to_xywh(found.boxes_xyxy), found.box_areas
    holds = pairwise_iou(boxes, boxes, np.ones(len(found), np.bool_)).T > _INSIDE  # (outer, inner)
    holds &= (found.labels[:, None] == found.labels) & ~np.eye(len(found), dtype=np.bool_)
    members = holds & (found.scores >= _RIVAL * found.scores[:, None])
    is_group = (members.sum(axis=1) > 1) & (members @ areas > _FILLED * areas)
    is_group |= members.any(axis=1) & (areas > _SCENE * found.width * found.height)
    is_part = (holds & ~members)[~is_group].any(axis=0)
    return found[~is_group & ~is_part]


def sure_enough(found: Sequence[Detections], classes: Sequence[str]) -> list[Detections]:
    """Of each image, what reaches a threshold of its own for each class.

    Scores differ tenfold from word to word, and much from image to image. So the threshold follows the
    class's best score in this image and in a typical one, and a floor keeps absent classes out.
    """
    best = _best_scores(found, classes)
    floor = 0.07 * _high(best).max()
    thresholds = np.maximum(0.6 * np.sqrt(best * np.median(best, axis=0)), floor)
    return [
        each[each.scores >= least[[classes.index(name) for name in each.labels.tolist()]]]
        for each, least in zip(found, thresholds, strict=True)
    ]


def warn_if_unsure(found: Sequence[Detections], classes: Sequence[str]) -> None:
    """Right boxes often score low, so only many images without a high score speak against a word."""
    least = np.interp(len(found), (_FEW_IMAGES, _MANY_IMAGES), (_LEAST_SCORE, _UNSURE))
    best = _best_scores(found, classes)
    highs = best.max(axis=0) if len(found) <= _FEW_IMAGES else _high(best)
    if not (unsure := some_of([name for name, high in zip(classes, highs, strict=True) if high < least], 20)):
        return
    if len(found) <= _FEW_IMAGES:
        finding = f"Found no {unsure}. If any is there, other words may work for {unsure}:"
    else:
        finding = f"Words do not seem to work for {unsure}: the scores are low in nearly every image, so"
    log.warning(
        f"{finding} try plainer ones, or draw boxes on about ten images with 'teamdetr review', and label "
        "from those with --examples."
    )


def _best_scores(found: Sequence[Detections], classes: Sequence[str]) -> NDArray[np.float32]:
    """(images, classes)"""
    return np.array([[each.scores[each.labels == name].max(initial=0) for name in classes] for each in found])


def _high(best: NDArray[np.float32]) -> NDArray[np.float32]:
    """(classes,) the best score that is reached in one image of twenty."""
    return np.quantile(best, 0.95, axis=0)
