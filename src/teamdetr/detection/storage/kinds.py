"""What a MODEL is. Every command and ``Detector.load`` ask here, and a new kind is one row of ``KINDS``.

Nothing here imports PyTorch or reaches the network. A row names its openers as "module:function", so that
each is imported only when it is needed, whichever layer it lies in.
"""

# os.path never raises on a name that is too long, or on an unknown ~user.
# ruff: noqa: PTH100, PTH110, PTH111, PTH112, PTH113

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from inspect import getattr_static
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from teamdetr import files
from teamdetr.detection.core.model_format import MAX_BYTES
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.storage.runs import run_folder_of
from teamdetr.errors import InputError
from teamdetr.stored import CONFIG_FILE, WEIGHTS_FILE, find_model_folder

ModelLike = Any  # a path, a name on the hub, a ``Detector``, a predictor, or what ``resolve`` made of one

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
WITH_WEIGHTS = "a run folder, a model folder, a checkpoint file or a hub name such as facebook/detr-resnet-50"

_FILE_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".safetensors", ".json")
_FOLDER_FILES = (CONFIG_FILE, WEIGHTS_FILE, "pytorch_model.bin")  # each stands for its folder
_WORD_MODELS = ("owlvit", "owlv2")  # as transformers names them


@dataclass(frozen=True)
class Kind:
    """A kind has PyTorch ``weights``, which are run on the device, or else a ``predictor`` of its own."""

    name: str
    what: str  # for messages
    recognises: Callable[[str, Path], bool]  # MODEL as it was typed, and as a path
    weights: Callable[["Resolved"], Any] | None = None  # gives the module and its info
    predictor: Callable[["Resolved", str, Any], Any] | None = None  # from the model, the device and the words


@dataclass(frozen=True)
class Resolved:
    """A MODEL whose kind is known. It has not been opened."""

    kind: Kind
    given: Any  # the text that the user gave, or a predictor
    path: Path | None = None  # absolute; None for what is not on this machine
    run: Path | None = None  # the run folder that it lies in

    @property
    def name(self) -> str:
        """Short, and safe to publish: the run's or the file's name, or the name on the hub."""
        if self.path is None:
            return str(self)
        is_runs_own = self.run is not None and self.path.is_dir()
        return (self.run if self.run and is_runs_own else self.path).name

    @property
    def model_folder(self) -> Path | None:
        return find_model_folder(self.path) if self.path and os.path.isdir(self.path) else None

    def digest(self) -> str:
        """Changes with the weights, if they are a file here; otherwise it stands for the name."""
        file = self.model_folder / WEIGHTS_FILE if self.model_folder else self.path
        return files.file_digest(file) if file and os.path.isfile(file) else str(self.path or self)

    def __str__(self) -> str:
        return self.given if isinstance(self.given, str) else self.given.info.name


def resolve(model: ModelLike) -> Resolved:
    """What exists on this machine wins over the hub."""
    if isinstance(model, Resolved):
        return model
    if hasattr(model, "resolved"):  # a Detector, which is open already
        kind = _kind_of_predictor(model.predictor)
        return replace(model.resolved, kind=kind, given=model.predictor, run=model.run)
    if not isinstance(model, str | os.PathLike):
        return Resolved(_kind_of_predictor(model), model)
    given = os.fspath(model)
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if path.name in _FOLDER_FILES and os.path.isfile(path) and path.with_name(CONFIG_FILE).is_file():
        path = path.parent
    for kind in KINDS:
        if kind.recognises(given, path):
            is_here = os.path.exists(path) or not _is_on_the_hub(given, path)
            return Resolved(kind, given, path, run_folder_of(path)) if is_here else Resolved(kind, given)
    raise InputError(_why_not(given, path))


def _named(name: str) -> Any:
    return resolve_name(f"teamdetr.detection.{name}")


def _kind_of_predictor(predictor: Any) -> Kind:
    if not (isinstance(getattr(predictor, "info", None), ModelInfo) and hasattr(predictor, "detect")):
        raise InputError(
            "A model is a path, a name on the hub, a Detector, or a predictor of your own with 'info' and "
            f"'detect'; got {type(predictor).__name__}."
        )
    module = getattr_static(predictor, "module", None)  # an export's is made on demand, with PyTorch
    return _OPEN_NETWORK if hasattr(module, "postprocess") else _PREDICTOR


def _is_results(given: str, path: Path) -> bool:
    """The one JSON file of a model, its config, stands for its folder."""
    return path.suffix.lower() == ".json" and os.path.isfile(path)


def _is_words(given: str, path: Path) -> bool:
    if _is_on_the_hub(given, path):
        return any(name in re.sub("[-_]", "", given.lower()) for name in _WORD_MODELS)
    config = path / CONFIG_FILE
    if not os.path.isfile(config) or not (path / "tokenizer_config.json").is_file():
        return False
    description = files.read_json(config, MAX_BYTES)
    return isinstance(description, dict) and description.get("model_type") in _WORD_MODELS


def _is_on_the_hub(given: str, path: Path) -> bool:
    """A mistyped local path should fail at once, and not be sent to the hub."""
    owner = given.partition("/")[0]
    is_local = owner == "runs" or os.path.exists(owner) or given.endswith(_FILE_SUFFIXES)
    return bool(HUB_NAME.fullmatch(given)) and not is_local


def _why_not(given: str, path: Path) -> str:
    if os.path.isfile(path / "config.yaml"):
        return f"{given}: this run has saved no model yet. It does so at its first validation."
    if os.path.isdir(path):
        return f"{given}: holds no model (there is no {CONFIG_FILE}). Give {WITH_WEIGHTS}."
    if re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)+", given) and _is_preset(given):
        return f"'{given}' is an architecture, with no trained weights. Train it, or give {WITH_WEIGHTS}."
    return f"{given}: there is no such file or folder. Give {WITH_WEIGHTS}."


def _is_preset(name: str) -> bool:
    try:
        return name in _named("models.presets:PRESETS")
    except ImportError:  # an install without PyTorch
        return False


def _folder_weights(model: Resolved) -> Any:
    return _named("storage.importers.opening:open_folder")(model.model_folder)


_PREDICTOR = Kind(
    "predictor",
    "an exported model or another predictor",
    lambda *_: False,
    predictor=lambda model, *_: model.given,
)
_OPEN_NETWORK = replace(_PREDICTOR, weights=lambda model: (model.given.module, model.given.info))

KINDS = [  # the first that recognises a MODEL has it
    Kind(
        "export",
        "an exported model",
        lambda given, _: bool(_named("inference.runtimes:exported_file")(given)),
        predictor=lambda model, device, _: _named("inference.exported:ExportedPredictor")(
            Path(model.given), device
        ),
    ),
    Kind(
        "results",
        "a file of COCO results",
        _is_results,
        predictor=lambda model, *_: _named("evaluation.results:open_results")(Path(model.given).expanduser()),
    ),
    Kind(
        "words",
        "a zero-shot model",
        _is_words,
        predictor=lambda model, device, words: _named("labelling.zero_shot:open_words")(
            str(model.path or model.given), device, words
        ),
    ),
    Kind("folder", "a model folder", lambda _, path: os.path.isfile(path / CONFIG_FILE), _folder_weights),
    Kind("run", "a run", lambda _, path: os.path.isfile(path / "model" / CONFIG_FILE), _folder_weights),
    Kind(
        "checkpoint",
        "a published checkpoint",
        lambda _, path: os.path.isfile(path),
        lambda model: _named("storage.importers.published:import_published")(Path(model.given).expanduser()),
    ),
    Kind(
        "hub",
        "a model on the hub",
        _is_on_the_hub,
        lambda model: _named("storage.importers.opening:open_hub")(model.given),
    ),
]
