"""Image embeddings: the means of a model's two coarsest backbone maps. Like images get like vectors."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.predictor import Predictor, predict
from teamdetr.detection.storage.kinds import resolve
from teamdetr.errors import InputError
from teamdetr.imaging.images import ImageSource

if TYPE_CHECKING:
    from torch import Tensor

Embedding = NDArray[np.float32]  # (D,), of length 1


def can_embed(predictor: Predictor) -> bool:
    """Only a PyTorch model shows its backbone's maps."""
    return resolve(predictor).kind.weights is not None


def embed(predictor: Any, images: Iterable[ImageSource]) -> Iterator[Embedding]:
    """Each image's embedding. Only the backbone runs, on the whole image."""
    _check(predictor)
    import torch

    from teamdetr.detection.inference.pytorch import batched

    preprocessing = predictor.info.preprocessing
    for pixels, _ in batched(map(preprocessing.load_small, images), preprocessing, predictor.device):
        with torch.inference_mode():
            vectors = _pooled(predictor.module.backbone(pixels))
        yield from vectors


def predict_and_embed(
    predictor: Any, images: Iterable[ImageSource], **options: Any
) -> Iterator[tuple[Detections, Embedding]]:
    """What ``predict`` gives with these options, and the embedding from the same pass. No tiles are cut."""
    _check(predictor)
    vectors: deque[Embedding] = deque()
    with predictor.module.backbone.register_forward_hook(lambda _, __, maps: vectors.extend(_pooled(maps))):
        for found in predict(predictor, images, tile=0, **options):
            yield found, vectors.popleft()


def _check(predictor: Predictor) -> None:
    if not can_embed(predictor):
        raise InputError(
            f"{predictor.info.name}: gives no embeddings. Use a run or a model folder, not an export."
        )


def _pooled(maps: Sequence["Tensor"]) -> NDArray[np.float32]:
    """(B, D) from maps (B, C, h, w), each of which counts the same."""
    means = [level.float().mean(dim=(2, 3)).cpu().numpy() for level in maps[-2:]]
    units = [mean / np.linalg.norm(mean, axis=1, keepdims=True).clip(min=1e-12) for mean in means]
    return np.hstack(units) / np.float32(np.sqrt(len(units)))
