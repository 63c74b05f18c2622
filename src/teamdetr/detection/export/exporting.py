"""Trace, check, perhaps quantise and score, and only then write."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from teamdetr import files
from teamdetr.console import log
from teamdetr.detection.evaluation.held_out import trained_images
from teamdetr.detection.export import tracing
from teamdetr.detection.export.accuracy import Trial, open_trial
from teamdetr.detection.export.end_to_end import describe_wrapped, wrap
from teamdetr.detection.inference.exported import ExportedPredictor
from teamdetr.detection.inference.predictor import with_thresholds
from teamdetr.detection.inference.pytorch import ModelPredictor
from teamdetr.detection.inference.runtimes import RUNTIMES, Runtime, format_of, load
from teamdetr.detection.inference.runtimes.base import GraphError
from teamdetr.detection.inference.runtimes.int8 import scopes
from teamdetr.detection.storage.export_layout import Description
from teamdetr.detection.storage.importers import open_model
from teamdetr.detection.storage.kinds import ModelLike, Resolved, resolve
from teamdetr.errors import InputError, TeamDetrError, suggest
from teamdetr.publishing import check_empty, finish_publishing, publishing


@dataclass(frozen=True, kw_only=True)
class Export:
    path: Path  # the graph's file, or a site's folder
    format: str
    difference: float  # the largest between the float32 graph and PyTorch, in a score or a box
    int8: str | None = None  # the part of the model that is quantised
    split: str | None = None  # with data: where AP was measured, from 0 to 1
    ap_before: float | None = None
    ap_after: float | None = None


def export_predictor(
    model: ModelLike,
    out: Path,
    format: str | None = None,
    *,
    int8: bool = False,
    data: files.PathLike | None = None,
    max_drop: float = 1.0,
    end_to_end: bool = False,
    threshold: float | None = None,
    iou: float | None = None,
    web_runtime: files.PathLike | None = None,
    run: Path | None = None,
) -> Export:
    """What ``Detector.export`` describes. ``run`` is the run whose split is honoured."""
    resolved = _with_weights(model)
    format = format or format_of(out) or ("openvino" if int8 else "onnx")
    runtime = _runtime_for(format, int8=int8, end_to_end=end_to_end)
    end_to_end = end_to_end or runtime.is_site
    target = _destination(out.expanduser(), format)
    if int8 and data is None:
        raise InputError("int8 needs images to calibrate on and labels to check with. Add --data DATA.")
    if not max_drop >= 0:
        raise InputError(f"max_drop is in AP points, and cannot be negative; got {max_drop}.")
    module, info = open_model(resolved)
    info = with_thresholds(info, threshold, iou)
    run = run or resolved.run
    trained = tuple(sorted(trained_images(info, run)))  # a model of an earlier release leaves that to its run
    info = replace(info, provenance=replace(info.provenance, images=trained))
    scoring: Any = "softmax" if module.softmax else "sigmoid"
    description = Description(**vars(info), scoring=scoring, detections=module.config.detections)
    site = runtime.site_files(description, Path(web_runtime).expanduser() if web_runtime else None)
    if end_to_end and (tile := info.preprocessing.tile):
        log.warning(
            f"This model was trained on tiles, and the graph cuts none: give it parts of {tile} pixels."
        )
    network = tracing.LastLayer(module, info.columns)
    reference = ModelPredictor(network.model, info, torch.device("cpu"))
    trial = None if data is None else open_trial(data, reference, run)

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        draft = Path(scratch, f"float32{runtime.suffix}")
        difference = _write_checked(network, description, runtime, draft)
        export = Export(path=target, format=format, difference=difference)
        if trial is not None:
            before = trial.score(reference)
            export = replace(export, split=trial.split, ap_before=before)
            if int8:
                draft, scope, after = _write_int8(runtime, draft, trial, before, max_drop)
                export = replace(export, int8=scope, ap_after=after)
        if end_to_end:
            draft = _write_end_to_end(runtime, draft, description, threshold or 0.0)
        if trial is not None and (end_to_end or not int8):
            export = replace(export, ap_after=trial.score(ExportedPredictor(draft)))
        if runtime.is_site:
            _publish_site(site | {runtime.file_in(target).name: draft.read_bytes()}, target)
        else:
            _publish(runtime, draft, target)
    return export


def _with_weights(model: ModelLike) -> Resolved:
    resolved = resolve(model)
    if resolved.kind.name == "export" or isinstance(resolved.given, ExportedPredictor):
        raise InputError(f"{resolved}: is exported already. Export from its run or model folder.")
    if resolved.kind.weights is None:
        raise InputError(
            f"{resolved}: cannot be exported, since only teamdetr's own networks can be traced. "
            "Label images with it, train a model on them, and export that."
        )
    return resolved


def _runtime_for(format: str, *, int8: bool, end_to_end: bool) -> type[Runtime]:
    """What cannot work is refused here, before the slow steps."""
    if format not in RUNTIMES:
        raise InputError(f"There is no format '{format}'. {suggest(format, RUNTIMES)}")
    runtime = RUNTIMES[format]
    if int8 and not runtime.has_int8:
        raise InputError(f"The format {format} has no int8. Use --format onnx, or leave out --int8.")
    if end_to_end and not runtime.has_end_to_end:
        raise InputError(
            f"The format {format} has no end-to-end graph. Use --format onnx, or leave out --end-to-end."
        )
    for library in runtime.libraries:
        load(library, runtime.extra)
    return runtime


def _destination(out: Path, format: str) -> Path:
    """The file to write: ``out`` if it has the format's suffix, or else a file in the folder ``out``."""
    runtime = RUNTIMES[format]
    if runtime.is_site:
        if format_of(out):
            raise InputError(f"{out}: the format {format} is a folder. Give --out a folder's name.")
        check_empty(out)
        files.check_writable(out, is_folder=True)
        return out
    if format_of(out) not in (None, format):
        raise InputError(f"{out}: the format {format} needs a name that ends in {runtime.suffix}.")
    file = out if format_of(out) else runtime.file_in(out)
    finish_publishing(file.parent)
    _check_unused(runtime.parts(file))
    files.check_writable(file)
    return file


def _write_checked(
    network: tracing.LastLayer, description: Description, runtime: type[Runtime], file: Path
) -> float:
    log.info("Tracing the model and checking the graph against PyTorch.")

    def attempt(graph: Any) -> float:
        runtime.write(graph, description, file)
        try:
            return tracing.check(ExportedPredictor(file), network)
        except InputError as error:
            raise GraphError(f"The traced graph cannot be used: {error}") from error

    if not runtime.converts_onnx:
        return attempt(network)
    try:
        return attempt(tracing.trace(network, description.preprocessing, tracing.by_recording))
    except GraphError as error:
        log.info(f"{error} Trying again with torch.export, which is slower.")
        return attempt(tracing.trace(network, description.preprocessing, tracing.by_symbols))


def _write_end_to_end(
    runtime: type[Runtime], source: Path, description: Description, least_score: float
) -> Path:
    file = source.with_stem("end-to-end")
    graph = wrap(load("onnx").load(source), description, least_score)
    runtime.write(graph, describe_wrapped(description), file)
    next(ExportedPredictor(file).detect([Image.new("RGB", (97, 61))]))  # fails if this runtime cannot run it
    return file


def _write_int8(
    runtime: type[Runtime], source: Path, trial: Trial, before: float, max_drop: float
) -> tuple[Path, str, float]:
    """Quantise less and less until AP holds. Returns the file, what is quantised in it, and its AP."""
    if before == 0:
        raise InputError(
            f"The model's AP on these {trial.split} images is 0, so no loss could show. Give its own data."
        )
    floating = runtime(source)
    file = source.with_stem("int8")
    calibration = trial.calibration_pixels(floating.description.preprocessing)
    losses = []
    for scope in scopes(floating.operations()):
        log.info(f"Calibrating int8 for {scope.name} on {len(calibration)} images.")
        floating.write_int8(scope, calibration, file)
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


def _publish(runtime: type[Runtime], draft: Path, target: Path) -> None:
    parts = runtime.parts(target)
    with publishing(target.parent, add=True, order=lambda name: name.name == target.name) as staging:
        _check_unused(parts)  # another export may have finished meanwhile
        for source, path in zip(runtime.parts(draft), parts, strict=True):
            shutil.copyfile(source, staging / path.name)


def _publish_site(site: dict[str, bytes], folder: Path) -> None:
    with publishing(folder) as staging:
        for name, content in site.items():
            files.write_bytes(staging / name, content)


def _check_unused(paths: Sequence[Path]) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise InputError(f"{path}: exists already, and nothing is overwritten. Choose another name.")
