"""A trained captioner."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from teamdetr.captioning.data import open_dataset
from teamdetr.captioning.features import Backbone
from teamdetr.captioning.model import Architecture, CaptionNetwork
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.imaging.images import ImageSource, load_image
from teamdetr.runtime.devices import choose_device
from teamdetr.taskkit.pictures import picture
from teamdetr.taskkit.stored import StoredModel, save_model
from teamdetr.text.bleu import bleu
from teamdetr.text.search import beam_search
from teamdetr.text.vocabulary import START, Vocabulary

_BATCH = 64
_LENGTH_POWER = 0.7  # below 1, the search leans to short captions, which make fewer mistakes
_NO_ATTENTION = "The model 'plain' has no attention to show. Train 'attention' instead."


@dataclass(frozen=True, kw_only=True)
class Config:
    architecture: Architecture
    max_tokens: int  # in the longest training caption


@dataclass(frozen=True, kw_only=True)
class Caption:
    """What ``Captioner.caption`` returns.

    ``text`` describes ``image``, which is upright and RGB.

    >>> caption = Captioner.load("runs/captions").caption("photo.jpg")
    >>> len(caption.attention) == len(caption.text.split())
    True
    >>> caption.draw("attention.png")
    """

    text: str
    attention: np.ndarray | None  # (words, rows, columns), each word's summing to 1; None from ``plain``
    image: Image.Image

    def draw(self, path: PathLike) -> None:
        """Save the image once for each word, lit where the model looked as it wrote that word."""
        if self.attention is None:
            raise InputError(_NO_ATTENTION)
        small = self.image.copy()
        small.thumbnail((320, 320))
        panels = [("", np.asarray(small))]
        for word, weights in zip(self.text.split(), self.attention, strict=True):
            light = Image.fromarray(weights / weights.max()).resize(small.size, Image.Resampling.BILINEAR)
            panels.append((word, (small * (0.15 + 0.85 * np.asarray(light))[..., None]).astype(np.uint8)))
        columns = min(len(panels), 6)
        rows = math.ceil(len(panels) / columns)
        with picture(Path(path), 2.2 * columns, 2.4 * rows) as figure:
            for number, (word, pixels) in enumerate(panels, start=1):
                axes = figure.add_subplot(rows, columns, number, title=word)
                axes.imshow(pixels)
                axes.set_axis_off()


class Captioner:
    """Describes images in lower case, without punctuation. Get one from ``load`` or ``train``.

    >>> captioner = Captioner.load("runs/captions")
    >>> text = captioner.caption("photo.jpg", beam=3).text
    >>> sorted(captioner.evaluate("captioned"))
    ['bleu4', 'images', 'signature', 'split']
    """

    def __init__(
        self, backbone: Backbone, module: CaptionNetwork, vocabulary: Vocabulary, config: Config
    ) -> None:
        self.backbone = backbone
        self.module = module
        self.vocabulary = vocabulary
        self.config = config

    @classmethod
    def load(cls, path: PathLike, device: str = "auto") -> "Captioner":
        """From a run folder or a model folder. The backbone is in it: nothing is downloaded."""
        stored = StoredModel.open(Path(path), "caption")
        vocabulary = Vocabulary.load(stored.folder)

        def make(config: Config) -> _Parts:
            backbone = Backbone(config.architecture.backbone, config.architecture.image_size)
            return _Parts(backbone, CaptionNetwork(config.architecture, backbone.channels, len(vocabulary)))

        config, parts = stored.load(Config, make)
        parts.to(choose_device(device))
        return cls(parts.backbone, parts.network, vocabulary, config)

    def save(self, folder: PathLike) -> None:
        """Write a model folder that ``load`` reads."""
        self.vocabulary.save(Path(folder))
        save_model(Path(folder), "caption", self.config, _Parts(self.backbone, self.module))

    @torch.inference_mode()
    def caption(self, image: ImageSource, beam: int = 3) -> Caption:
        """``image`` is a file, a PIL image or an 8-bit array of shape (height, width, 3)."""
        opened = load_image(image)
        grid = self.backbone([opened]).half()  # rounded as in training and evaluation
        (ids,) = self._search(grid, beam)
        _, weights = self.module.begin(grid).read(torch.tensor([[START, *ids[:-1]]], device=grid.device))
        words, pieces = self.vocabulary.words(ids)
        spelled = [index for index, word in enumerate(words) if word]
        attention = None
        if weights is not None:
            means = (pieces / pieces.sum(axis=1, keepdims=True))[spelled] @ weights[0].cpu().numpy()
            attention = means.reshape(len(spelled), *[math.isqrt(grid.shape[1])] * 2)
        return Caption(text=" ".join(words[index] for index in spelled), attention=attention, image=opened)

    def check_attention(self) -> None:
        """Raise an ``InputError`` if the model has no attention to show."""
        if not self.config.architecture.attention:
            raise InputError(_NO_ATTENTION)

    def evaluate(self, data: PathLike, split: str | None = None, beam: int = 3) -> dict[str, Any]:
        """``bleu4`` against all captions of each image, in lower case and without punctuation."""
        split, photos = open_dataset(Path(data)).for_evaluation(split)
        grids = self.backbone.extract([photo.path for photo in photos])
        score, signature = self.score(grids, [photo.captions for photo in photos], beam)
        return {"bleu4": score, "signature": signature, "split": split, "images": len(photos)}

    def score(
        self, grids: np.ndarray, references: Sequence[Sequence[str]], beam: int = 3
    ) -> tuple[float, str]:
        """BLEU-4 and its signature, for features that ``backbone.extract`` gave."""
        batches = (torch.tensor(grids[start : start + _BATCH]) for start in range(0, len(grids), _BATCH))
        captions = [self.vocabulary.decode(ids) for batch in batches for ids in self._search(batch, beam)]
        return bleu(captions, references, tokenize="none", cased=False)

    @torch.inference_mode()
    def _search(self, grids: torch.Tensor, beam: int) -> list[list[int]]:
        device = self.module.mean.device
        limits = [self.config.max_tokens] * len(grids)
        return beam_search(self.module.begin(grids.to(device)), limits, beam, device, _LENGTH_POWER)


class _Parts(nn.Module):
    """What a model folder stores."""

    def __init__(self, backbone: Backbone, network: CaptionNetwork) -> None:
        super().__init__()
        self.backbone = backbone
        self.network = network
