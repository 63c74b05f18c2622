"""A model with shapes and no values: quick to build, and free of memory, whatever its config asks for."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.models.presets import build_model


def outline(config: Any) -> DetectionModel:
    """The model on the meta device."""
    with torch.device("meta"), _WithoutDraws():
        return build_model(config)


class _WithoutDraws(TorchFunctionMode):
    """Skips random initialisation, which on the meta device does nothing and takes most of the time."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", "") in ("uniform_", "normal_", "kaiming_uniform_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))
