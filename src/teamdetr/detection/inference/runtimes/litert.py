"""LiteRT (TFLite) files, converted by litert-torch. The metadata lies in a zip archive at the file's end."""

import io
import zipfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from teamdetr import files
from teamdetr.detection.inference.runtimes.base import Arrays, Runtime, last_line, naming_damage
from teamdetr.detection.storage.export_layout import METADATA_KEY, Description, read_metadata
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.extras import require
from teamdetr.runtime.cores import thread_count

_METADATA_FILE = f"{METADATA_KEY}.json"


class LiteRt(Runtime):
    """The graph takes one image of one size."""

    suffix = ".tflite"
    extra = "litert"
    libraries = ("litert_torch",)
    converts_onnx = False

    def __init__(self, file: Path) -> None:
        litert = require("ai_edge_litert.interpreter", self.extra)
        with naming_damage(file, "LiteRT"):
            content = file.read_bytes()
            self._run = litert.Interpreter(
                model_content=content, num_threads=thread_count()
            ).get_signature_runner()
            text = None
            if zipfile.is_zipfile(file) and (packed := zipfile.Path(file, _METADATA_FILE)).exists():
                text = packed.read_bytes().decode()
        self.description = read_metadata(text, file)

    def __call__(self, pixels: NDArray[Any]) -> Arrays:
        each = [self._run(pixels=image[None]) for image in pixels]
        return {name: np.concatenate([outputs[name] for outputs in each]) for name in each[0]}

    @classmethod
    def write(cls, graph: Any, description: Description, file: Path) -> None:
        import torch

        if description.preprocessing.size is None:
            raise InputError(
                f"LiteRT needs one image size, as the compact models have, and {description.name} takes any. "
                "Use --format onnx."
            )
        example = {"pixels": torch.zeros(1, 3, *description.preprocessing.size)}
        naming = graph.register_forward_hook(
            lambda _, __, values: dict(zip(graph.outputs, values, strict=True))
        )
        try:
            with naming, redirect_stdout(io.StringIO()):  # the converter lists its steps there
                converted = (
                    require("litert_torch", cls.extra).convert(graph, sample_kwargs=example).model_content()
                )
        except Exception as error:  # the converter's errors share no narrower base
            raise TeamDetrError(f"LiteRT cannot convert this model ({last_line(error)}).") from error
        files.write_bytes(file, converted)
        with zipfile.ZipFile(file, "a") as archive:  # as LiteRT's own tools attach files
            archive.writestr(_METADATA_FILE, description.to_text())
