"""``teamdetr data select``: the new photographs that are most worth labelling.

They are chosen one by one. Each is the best of the rest by what the model finds in it, times its distance
from the nearest image that is chosen or known already: the k-centre greedy rule, with weights.
"""

import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from teamdetr.console import count_of, log
from teamdetr.detection.data.dataset import Dataset
from teamdetr.detection.data.image_checks import ImageFacts, check_images
from teamdetr.detection.data.near_copies import copy_sets, patterns
from teamdetr.detection.data.paths import absolute
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.inference.embedding import can_embed, embed, predict_and_embed
from teamdetr.detection.inference.opening import open_predictor
from teamdetr.detection.inference.predictor import Predictor, predict
from teamdetr.detection.labelling.selection_order import save_order
from teamdetr.detection.storage.kinds import ModelLike, resolve
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.files import PathLike, check_writable
from teamdetr.imaging.images import find_images
from teamdetr.progress import track
from teamdetr.publishing import check_empty, publishing

_MOST_KNOWN = 2000  # images that are embedded; all are searched for near-copies
_FAINTEST = 0.01  # score
_UNLIKE = 0.3  # share of the pool's spread from which an image counts as wholly new
_COPY = 0.1  # what a near-copy of a chosen or known image is still worth

_Floats = NDArray[np.float32]


def select_images(
    images: PathLike,
    model: ModelLike,
    count: int,
    *,
    known: PathLike | Dataset | None = None,
    out: PathLike | None = None,
    classes: str | Sequence[str] | None = None,
    device: str = "auto",
) -> list[dict[str, Any]]:
    """The ``count`` photographs most worth labelling: unlike each other and the known ones, and not empty.

    Each is a dict, as ``teamdetr data select --json`` prints it, and the best comes first.

    Args:
        images: A folder of new photographs, with its subfolders.
        model: Any model that ``predict`` takes. It only has to tell empty images from others.
        known: The dataset that is labelled already.
        out: A new or empty folder, for copies of the chosen photographs.
        classes: The only classes that count; or the words to look for, with OWL-ViT.

    >>> chosen = teamdetr.select_images("photos", "runs/first", 2)
    >>> [sorted(choice) for choice in chosen][0]
    ['confidence', 'file', 'novelty', 'objects']
    """
    if count < 1:
        raise InputError(f"count must be 1 or more; got {count}.")
    folder = Path(os.path.expanduser(images))  # noqa: PTH111 (Path's raises on an unknown ~user)
    if not os.path.isdir(folder):  # noqa: PTH112 (never raises)
        raise InputError(f"{images}: is not a folder. Give the folder of the new photographs.")
    if out is not None:
        check_empty(Path(out))
        check_writable(Path(out), is_folder=True)
    old = [] if known is None else (known if isinstance(known, Dataset) else read_dataset(known)).samples
    takes_words = resolve(model).kind.name == "words"
    predictor = open_predictor(model, device, classes)
    new = _new_images(folder, {sample.digest for sample in old}, predictor)
    paths = list(new)

    confidences, counts, vectors = _look_at(predictor, new, None if takes_words else classes)
    if can_embed(predictor):
        some = old[:: 1 + len(old) // _MOST_KNOWN]
        sources = (sample.source for sample in track(some, "Reading known images"))
        old_vectors = list(embed(predictor, sources))
    else:
        old_vectors = list(patterns([sample.thumbnail for sample in old]))
    sets = copy_sets([facts.thumbnail for facts in new.values()] + [sample.thumbnail for sample in old])
    worth = worth_of(confidences, counts)
    order = choose(np.array(vectors + old_vectors), sets, worth, min(count, len(paths)))

    chosen = [
        {
            "file": str(paths[row]),
            "confidence": round(float(confidences[row]), 4),
            "objects": int(counts[row]),
            "novelty": round(novelty, 4),
        }
        for row, novelty in order
    ]
    _hand_over({paths[row]: new[paths[row]].digest for row, _ in order}, folder, out)
    empty = sum(not choice["objects"] for choice in chosen)
    remark = f" The model is sure of nothing in {empty:,} of them." if empty else ""
    log.info(f"Chose {len(chosen):,} of {count_of(len(paths), 'new image')}.{remark}")
    log.info(f"To label them, in this order: teamdetr review {out or images}")
    return chosen


def worth_of(confidences: _Floats, counts: NDArray[np.intp]) -> _Floats:
    """Of labelling each image, from its best score and its number of objects. Only the ratios matter."""
    worth = confidences.clip(min=_FAINTEST) ** 2 * np.sqrt(np.log2(1 + counts.clip(min=1)))
    return worth.astype(np.float32)


def choose(vectors: _Floats, sets: NDArray[np.intp], worth: _Floats, count: int) -> list[tuple[int, float]]:
    """Rows in the order of choice, each with its novelty. The rows after those of ``worth`` are known.

    ``vectors`` have length 1, and near-copies have the same number in ``sets``.
    """
    new = len(worth)
    distances = np.ones(new, np.float32)  # 1 - cosine, to the nearest chosen or known image
    for start in range(new, len(vectors), 256):
        distances = np.minimum(distances, 1 - (vectors[:new] @ vectors[start : start + 256].T).max(axis=1))
    # Without a limit, the oddest images would win, and those are mostly empty or spoilt.
    one, other = vectors[np.random.default_rng(0).integers(len(vectors), size=(2, 2000))]
    unlike = _UNLIKE * np.quantile(1 - (one * other).sum(axis=1), 0.9) + 1e-6
    is_copy = np.isin(sets[:new], sets[new:])
    order: list[tuple[int, float]] = []
    is_left = np.ones(new, np.bool_)
    for _ in range(count):
        novelty = np.sqrt((distances / unlike).clip(1e-6, 1)) * np.where(is_copy, _COPY, 1)
        row = int(np.where(is_left, worth * novelty, -1).argmax())
        order.append((row, float(novelty[row])))
        is_left[row] = False
        is_copy |= sets[:new] == sets[row]
        distances = np.minimum(distances, 1 - vectors[:new] @ vectors[row])
    return order


def _new_images(folder: Path, known: set[str], predictor: Predictor) -> dict[Path, ImageFacts]:
    """One of each set of equal files, without those that are known or that the model was trained on."""
    paths = find_images(folder)
    if not paths:
        raise InputError(f"{folder}: holds no images.")
    checked = check_images([absolute(path) for path in paths], absolute(folder))
    new: dict[str, tuple[Path, ImageFacts]] = {}
    for path in paths:
        facts = checked[absolute(path)]
        if isinstance(facts, InputError):
            log.warning(f"{facts} It is left out.")
        elif facts.digest not in known and not predictor.info.provenance.has_seen(facts.digest):
            new.setdefault(facts.digest, (path, facts))
    if not new:
        raise InputError(f"{folder}: has no readable image that is neither known nor trained on already.")
    return dict(new.values())


def _look_at(
    predictor: Predictor, images: dict[Path, ImageFacts], classes: str | Sequence[str] | None
) -> tuple[_Floats, NDArray[np.intp], list[_Floats]]:
    """Each image's best score, its number of objects, and its embedding or else its thumbnail's pattern."""
    paths = track(list(images), "Looking")
    options: dict[str, Any] = {"threshold": _FAINTEST, "classes": classes}
    results: Iterable[tuple[Any, _Floats]]
    if can_embed(predictor) and not predictor.info.preprocessing.tile:
        results = predict_and_embed(predictor, paths, **options)
    elif can_embed(predictor):
        results = zip(predict(predictor, paths, **options), embed(predictor, images), strict=True)
    else:
        thumbnails = [facts.thumbnail for facts in images.values()]
        results = zip(predict(predictor, paths, **options), patterns(thumbnails), strict=True)
    confidences, counts, vectors = [], [], []
    for found, vector in results:
        confidences.append(found.scores.max(initial=0))
        counts.append((found.scores >= predictor.info.threshold).sum())
        vectors.append(vector)
    return np.array(confidences, np.float32), np.array(counts, np.intp), vectors


def _hand_over(digests: dict[Path, str], folder: Path, out: PathLike | None) -> None:
    """Leave the order where ``review`` finds it: with the copies, or else with the photographs."""
    sizes = {digest: path.stat().st_size for path, digest in digests.items()}
    if out is None:
        with suppress(TeamDetrError):  # nor could `review` save its labels there
            save_order(folder, sizes)
        return
    with publishing(Path(out)) as staging:
        for path in digests:
            copy = staging / path.relative_to(folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        save_order(staging, sizes)
