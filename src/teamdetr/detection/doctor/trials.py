"""The trials of ``teamdetr doctor``. Each gives a line for the report, or raises."""

import faulthandler
import importlib.util
import json
import logging
import math
import os
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from teamdetr.console import log
from teamdetr.errors import TeamDetrError

RESULTS_FILE = "results.jsonl"
_SCORE_TOLERANCE = 0.02  # between a device and the CPU
_FRAMES_OF_A_TRACEBACK = 3


@dataclass(frozen=True)
class Trial:
    device: str
    model: str  # the user's own, or ""
    folder: Path  # for scratch


class _SkippedError(Exception):
    """The trial does not apply here."""


def _import(name: str) -> Any:
    """A package that is absent is no fault, but one that is there and cannot be imported is."""
    if importlib.util.find_spec(name) is None:
        raise _SkippedError(f"{name} is not installed")
    return importlib.import_module(name)


def _devices(trial: Trial) -> str:
    torch = _import("torch")
    from teamdetr.runtime.devices import choose_device

    found = [f"cpu ({torch.backends.cpu.get_cpu_capability()})"]
    for index in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(index)
        gigabytes = card.total_memory / 1e9
        found.append(f"cuda:{index} ({card.name}, {gigabytes:.1f} GB, {card.major}.{card.minor})")
    if torch.backends.mps.is_available():
        found.append("mps")
    build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
    return f"{', '.join(found)}; PyTorch is built {build}; {trial.device} gives {choose_device(trial.device)}"


def _training(trial: Trial) -> str:
    """The default model through the whole of ``train``, but from random weights, which need no network."""
    _import("torch")
    from teamdetr.detection.data.synthetic import SceneConfig, generate_dataset
    from teamdetr.detection.training.launch import start
    from teamdetr.engine.folder import read_history

    data = generate_dataset(trial.folder / "data", SceneConfig(size=(128, 128)), train=8, val=2)
    flags = {
        "data": data,
        "architecture.backbone.weights": "random",
        "report": False,
        "train.epochs": 1,
        "train.batch_size": 4,
        "train.device": trial.device,
    }
    last = read_history(start(flags, out=trial.folder / "run").folder)[-1]
    if not math.isfinite(last["loss"]):
        raise TeamDetrError(f"the loss is {last['loss']}")
    return f"{last['step']} steps, a checkpoint and a validation; loss {last['loss']:.2f}"


def _prediction(trial: Trial) -> str:
    _import("torch")
    if not (run := trial.folder / "run" / "model").is_dir():
        raise _SkippedError("no model was trained")
    device, scores, summary = _predict(run, trial.device)
    if device != "cpu":
        difference = float(abs(scores[:10] - _predict(run, "cpu")[1][:10]).max())
        if not difference <= _SCORE_TOLERANCE:
            raise TeamDetrError(f"the scores on {device} differ from the CPU's by {difference:.3f}")
    return summary


def _own_model(trial: Trial) -> str:
    return _predict(trial.model, trial.device)[2]


def _predict(model: Path | str, device: str) -> tuple[str, Any, str]:
    """The device that was used, the scores, and a line about it."""
    from PIL import Image

    from teamdetr.detection.inference.opening import open_predictor

    predictor = open_predictor(model, device)
    image = Image.effect_mandelbrot((320, 240), (-2, -1, 1, 1), 50).convert("RGB")
    list(predictor.detect([image]))  # the first is slow
    began = time.perf_counter()
    (found,) = predictor.detect([image])
    milliseconds = 1000 * (time.perf_counter() - began)
    if not all(map(math.isfinite, found.scores)):
        raise TeamDetrError("the scores are not finite numbers")
    device = str(getattr(predictor, "device", "cpu"))
    return device, found.scores, f"{predictor.info.name} on {device}, {milliseconds:.0f} ms an image"


def _onnxruntime(_: Trial) -> str:
    return ", ".join(_import("onnxruntime").get_available_providers())


def _video(trial: Trial) -> str:
    av = _import("av")
    from PIL import Image

    from teamdetr.detection.inference.video.folders import FrameFolder
    from teamdetr.detection.inference.video.reading import USUAL_RATE, open_video
    from teamdetr.detection.inference.video.writing import write_video
    from teamdetr.imaging.images import load_image

    (folder := trial.folder / "frames").mkdir()
    for number in range(3):
        Image.new("RGB", (64, 48), "orange").save(folder / f"{number}.png")
    source = FrameFolder(folder, load_image, fps=USUAL_RATE)
    with write_video(clip := trial.folder / "clip é.mp4", source) as writer:
        for frame in source.frames():
            writer.write(frame.image, frame.time)
    with open_video(clip) as video:
        if (count := len(list(video.frames()))) != 3:
            raise TeamDetrError(f"3 frames were written, and {count} read back")
        return f"FFmpeg {av.ffmpeg_version_info} wrote and read {video.stream.codec_context.name}"


# Each group runs in a process of its own.
GROUPS: dict[str, dict[str, Callable[[Trial], str]]] = {
    "torch": {"devices": _devices, "training": _training, "prediction": _prediction},
    "onnxruntime": {"onnxruntime": _onnxruntime},
    "video": {"video": _video},
    "model": {"your model": _own_model},
}


def attempt(function: Callable[[Trial], str], trial: Trial) -> dict[str, str]:
    """Its ``status`` and ``detail``. Other commands go on when a GPU fails them; here that is a failure."""
    warnings = BufferingHandler(capacity=1000)
    warnings.setLevel(logging.WARNING)
    log.addHandler(warnings)
    try:
        detail = function(trial)
    except _SkippedError as reason:
        return {"status": "skipped", "detail": str(reason)}
    except TeamDetrError as error:
        return {"status": "failed", "detail": str(error)}
    except Exception as error:
        places = traceback.format_tb(error.__traceback__, -_FRAMES_OF_A_TRACEBACK)
        return {"status": "failed", "detail": f"{type(error).__name__}: {error}\n{''.join(places).rstrip()}"}
    finally:
        log.removeHandler(warnings)
    fallbacks = [text for record in warnings.buffer if "the CPU instead" in (text := record.getMessage())]
    return {"status": "failed" if fallbacks else "ok", "detail": "\n".join([detail, *fallbacks])}


def _main(group: str, device: str, model: str, folder: str, seconds: str) -> None:
    faulthandler.enable()
    faulthandler.dump_traceback_later(float(seconds), exit=True)
    trial = Trial(device, model, Path(folder))
    for name, function in GROUPS[group].items():
        check = {"name": name, **attempt(function, trial)}
        with (trial.folder / RESULTS_FILE).open("a", encoding="utf-8") as file:
            file.write(json.dumps(check) + "\n")
    os._exit(0)  # a library may hang as it is unloaded, when the watchdog has stopped


if __name__ == "__main__":
    _main(*sys.argv[1:])
