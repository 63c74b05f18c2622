"""Trace, check, perhaps quantise and score, and only then write."""

import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import nn

from teamdetr import files
from teamdetr.console import log
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.export import tracing
from teamdetr.detection.export.accuracy import Trial, open_trial
from teamdetr.detection.export.end_to_end import describe_wrapped, wrap
from teamdetr.detection.export.quantising import quantise, scopes
from teamdetr.detection.inference.exported import ExportedPredictor
from teamdetr.detection.inference.predictor import with_thresholds
from teamdetr.detection.inference.pytorch import ModelPredictor
from teamdetr.detection.inference.runtimes import OpenVino, load, openvino_core
from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.storage import export_layout as layout
from teamdetr.detection.storage.export_layout import METADATA_KEY, Description
from teamdetr.detection.storage.importers import open_model
from teamdetr.detection.storage.runs import run_folder_of
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.version import __version__

_LIBRARIES = {"onnx": ("onnx", "onnxruntime"), "openvino": ("onnx", "openvino")}


@dataclass(frozen=True, kw_only=True)
class Export:
    path: Path  # the .onnx or .xml file
    format: str
    difference: float  # the largest between the float32 graph and PyTorch, in a score or a box
    int8: str | None = None  # the part of the model that is quantised
    split: str | None = None  # with data: where AP was measured, from 0 to 1
    ap_before: float | None = None
    ap_after: float | None = None


def export_named(model: str, out: Path, format: str | None = None, **options: Any) -> Export:
    """``export_model`` for a run folder, model folder, checkpoint or hub name."""
    if layout.exported_file(Path(model)):
        raise InputError(f"{model}: is exported already. Export from its run or model folder.")
    run = run_folder_of(Path(model).absolute())
    return export_model(*open_model(model), out, format, run=run, **options)


def export_model(
    module: nn.Module,
    info: ModelInfo,
    out: Path,
    format: str | None = None,
    *,
    int8: bool = False,
    data: files.PathLike | None = None,
    max_drop: float = 1.0,
    end_to_end: bool = False,
    threshold: float | None = None,
    iou: float | None = None,
    run: Path | None = None,
) -> Export:
    """What ``Detector.export`` describes. ``run`` is the run whose split is honoured."""
    if not isinstance(module, DetectionModel):
        raise InputError("This model is exported already. Export from its run or model folder.")
    format, target = _plan(out, format, int8=int8, has_data=data is not None, max_drop=max_drop)
    info = with_thresholds(info, threshold, iou)
    if end_to_end and format != "onnx":
        raise InputError(
            "An end-to-end graph is made for ONNX only. Leave out --end-to-end, or OpenVINO and int8."
        )
    if end_to_end and (tile := info.preprocessing.tile):
        log.warning(
            f"This model was trained on tiles, and the graph cuts none: give it parts of {tile} pixels."
        )
    trial = None if data is None else open_trial(Path(data), info, run)
    network = tracing.LastLayer(module, info.columns)
    scoring: Any = "softmax" if module.softmax else "sigmoid"
    description = Description(**vars(info), scoring=scoring, detections=module.config.detections)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        draft = Path(scratch, f"float32{layout.SUFFIXES[format]}")
        difference = _write_checked(network, description, draft)
        if end_to_end:
            draft = _write_end_to_end(draft, description, threshold or 0.0)
        export = Export(path=target, format=format, difference=difference)
        if trial is not None:
            before = trial.score(ModelPredictor(network.model, info, torch.device("cpu")))
            export = replace(export, split=trial.split, ap_before=before)
            if int8:
                draft, scope, after = _write_int8(draft, trial, before, max_drop)
                export = replace(export, int8=scope, ap_after=after)
            else:
                export = replace(export, ap_after=trial.score(ExportedPredictor(draft)))
        if format == "openvino":
            _copy(layout.weights_of(draft), layout.weights_of(target))
        _copy(draft, target)
    return export


def _plan(out: Path, format: str | None, *, int8: bool, has_data: bool, max_drop: float) -> tuple[str, Path]:
    """The format and the file to write. What cannot work is refused here, before the slow steps."""
    format = format or layout.format_of(out) or ("openvino" if int8 else "onnx")
    target = layout.destination(out.expanduser(), format)
    if int8 and format != "openvino":
        raise InputError("int8 is made for OpenVINO only. Use --format openvino, or leave out --int8.")
    if int8 and not has_data:
        raise InputError("int8 needs images to calibrate on and labels to check with. Add --data DATA.")
    if not max_drop >= 0:
        raise InputError(f"max_drop is in AP points, and cannot be negative; got {max_drop}.")
    for library in _LIBRARIES[format] + ("nncf",) * int8:
        load(library)
    return format, target


def _write_checked(network: tracing.LastLayer, description: Description, file: Path) -> float:
    log.info("Tracing the model and checking the graph against PyTorch.")

    def attempt(tracer: tracing.Tracer) -> float:
        _write(tracing.trace(network, description.preprocessing, tracer), description, file)
        try:
            return tracing.check(ExportedPredictor(file), network)
        except InputError as error:
            raise tracing.GraphError(f"The traced graph cannot be used: {error}") from error

    try:
        return attempt(tracing.by_recording)
    except tracing.GraphError as error:
        log.info(f"{error} Trying again with torch.export, which is slower.")
        return attempt(tracing.by_symbols)


def _write_end_to_end(source: Path, description: Description, least_score: float) -> Path:
    file, model = source.with_stem("end-to-end"), load("onnx").load(source)
    _write(wrap(model, description, least_score), describe_wrapped(description), file)
    next(ExportedPredictor(file).detect([Image.new("RGB", (97, 61))]))  # fails if this runtime cannot run it
    return file


def _write(model: Any, description: Description, file: Path) -> None:
    """``model`` is an ``onnx.ModelProto``."""
    model.producer_name, model.producer_version = "teamdetr", __version__
    if layout.format_of(file) == "onnx":
        model.metadata_props.add(key=METADATA_KEY, value=description.to_text())
        files.write_bytes(file, model.SerializeToString())
        return
    try:
        graph = openvino_core().read_model(model.SerializeToString())
    except Exception as error:  # OpenVINO's errors share no narrower base
        raise tracing.GraphError(f"OpenVINO cannot convert the graph: {error}") from error
    _write_openvino(graph, description, file)


def _write_openvino(graph: Any, description: Description, file: Path) -> None:
    graph.set_rt_info(description.to_text(), METADATA_KEY)
    try:
        load("openvino").save_model(graph, file, compress_to_fp16=False)
    except RuntimeError as error:
        raise TeamDetrError(f"{file}: cannot be written. Is the disk full?") from error


def _write_int8(source: Path, trial: Trial, before: float, max_drop: float) -> tuple[Path, str, float]:
    """Quantise less and less until AP holds. Returns the file, what is quantised in it, and its AP."""
    floating, file = OpenVino(source), source.with_stem("int8")
    calibration, losses = trial.calibration_pixels(floating.description.preprocessing), []
    for scope in scopes(floating.graph):
        log.info(f"Calibrating int8 for {scope.name} on {len(calibration)} images.")
        _write_openvino(quantise(floating.graph, scope, calibration), floating.description, file)
        after = trial.score(ExportedPredictor(file))
        losses.append(100 * (before - after))
        if losses[-1] <= max_drop:
            return file, scope.name, after
        log.info(f"That loses {losses[-1]:.2f} AP points, and the limit is {max_drop:g}.")
    raise TeamDetrError(
        f"int8 loses at least {min(losses):.2f} AP points on {len(trial.scored)} {trial.split} images, so "
        "nothing was written. Export without --int8, or allow the loss with --max-drop. With few images, "
        "AP moves by a point or two by chance."
    )


def _copy(source: Path, target: Path) -> None:
    with files.replacing(target) as partial:
        shutil.copyfile(source, partial)
