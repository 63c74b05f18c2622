"""Images as grids of a frozen backbone's features. N: images, S: cells, C: channels."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from teamdetr.captioning import dinov2
from teamdetr.console import log
from teamdetr.errors import InputError, suggest
from teamdetr.files import PathLike
from teamdetr.runtime.clock import paused

ImageLike = PathLike | Image.Image | np.ndarray

_BATCH = 16


def open_image(image: ImageLike) -> Image.Image:
    """Upright RGB. An array is (height, width, 3), of 8-bit values."""
    name = "The image" if isinstance(image, np.ndarray | Image.Image) else str(image)
    try:
        if isinstance(image, np.ndarray):
            image = Image.fromarray(image)
        if isinstance(image, Image.Image):
            upright = ImageOps.exif_transpose(image)
        else:
            with Image.open(Path(image)) as opened:
                upright = ImageOps.exif_transpose(opened)
        if upright.mode.startswith("I;16"):  # converting would clip it to white
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        return upright.convert("RGB")
    except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{name}: cannot be read as an image ({cause}). Give a JPEG or PNG.") from error


class Backbone(nn.Module):
    """DINOv2 or a timm network, up to its last feature map. It carries its own pixel statistics."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, image_size: int, pretrained: bool = False) -> None:
        super().__init__()
        if name not in dinov2.NAMES and ("/" in name or not timm.is_model(name)):
            known = [*dinov2.NAMES, "resnet18", "resnet50"]
            raise InputError(f"'{name}' is neither DINOv2 nor a backbone of timm. {suggest(name, known)}")
        network: Any
        try:
            with paused():
                if name in dinov2.NAMES:
                    network = dinov2.Dinov2(name, image_size, pretrained)
                    self.channels = network.body.embed_dim
                else:
                    network = timm.create_model(name, pretrained, features_only=True, out_indices=[-1])
                    self.channels = network.feature_info.channels()[-1]
        except Exception as error:  # the hub's client has no common base for its errors
            raise InputError(
                f"The backbone '{name}' cannot be loaded ({error}). Check the name and the connection to "
                "huggingface.co, or name another with --set architecture.backbone=NAME."
            ) from error
        self.image_size = image_size
        self.channels_last = getattr(network, "output_fmt", "NCHW") == "NHWC"
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, 255 * torch.tensor(network.pretrained_cfg[statistic]))
        self.network = network.eval().requires_grad_(False)

    @torch.no_grad()
    def forward(self, images: Sequence[Image.Image]) -> Tensor:
        """(N, S, C): each image is squashed to a square, and its cells follow row by row."""
        squares = [image.resize((self.image_size,) * 2, Image.Resampling.BICUBIC) for image in images]
        pixels = (torch.from_numpy(np.array(squares)).to(self.mean.device) - self.mean) / self.std
        (grid,) = self.network(pixels.permute(0, 3, 1, 2))
        return (grid if self.channels_last else grid.permute(0, 2, 3, 1)).flatten(1, 2)

    def extract(self, images: Sequence[ImageLike]) -> np.ndarray:
        """(N, S, C) in half precision, in a temporary file, since COCO's come to gigabytes."""
        try:
            cells = self([Image.new("RGB", (1, 1))]).shape[1]
        except (AssertionError, RuntimeError) as error:  # timm asserts the size that a network was made for
            raise InputError(
                f"The backbone does not take images of {self.image_size} pixels ({error}). Change the "
                "setting architecture.image_size."
            ) from error
        with tempfile.TemporaryFile() as file:  # the mapping outlives the name
            grids = np.memmap(file, np.float16, "w+", shape=(len(images), cells, self.channels))
        for start in range(0, len(images), _BATCH):
            if start and start % (30 * _BATCH) == 0:
                log.info(f"Computed the features of {start:,} of {len(images):,} images.")
            batch = [open_image(image) for image in images[start : start + _BATCH]]
            grids[start : start + _BATCH] = self(batch).cpu().numpy()
        return grids
