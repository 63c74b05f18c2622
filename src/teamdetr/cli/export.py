"""``teamdetr export`` and ``publish``."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from teamdetr.cli.detection import Iou
from teamdetr.cli.task_options import AsJson, print_line

if TYPE_CHECKING:
    from teamdetr.detection.export.exporting import Export

Model = Annotated[str, Argument(metavar="MODEL", help="A run folder, model folder, checkpoint or hub name.")]


def export(
    model: Model,
    out: Annotated[Path, Option(metavar="PATH", help="A new .onnx, .xml or .tflite file, or a folder.")],
    format: Annotated[
        str | None,
        Option(metavar="onnx|openvino|litert|web", help="Default: as PATH or --int8 implies, or else onnx."),
    ] = None,
    int8: Annotated[bool, Option("--int8", help="Quantise to 8 bits: needs --data.")] = False,
    data: Annotated[
        Path | None, Option("--data", metavar="DATA", help="A dataset to calibrate on and to compare AP on.")
    ] = None,
    max_drop: Annotated[float, Option(metavar="POINTS", help="The most AP that int8 may lose.")] = 1.0,
    end_to_end: Annotated[
        bool, Option("--end-to-end", help="Put resizing and decoding in the graph: an image in, boxes out.")
    ] = False,
    threshold: Annotated[
        float | None,
        Option(metavar="T", help="The threshold to store. An end-to-end graph gives nothing below it."),
    ] = None,
    iou: Iou = None,
    web_runtime: Annotated[
        Path | None, Option(metavar="FILE.tgz", help="onnxruntime-web's package, where npm cannot fetch it.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a detector as ONNX, OpenVINO, LiteRT or a web page, checked against PyTorch."""
    from teamdetr.detection.export.exporting import export_predictor

    done = export_predictor(
        model,
        out,
        format,
        int8=int8,
        data=data,
        max_drop=max_drop,
        end_to_end=end_to_end,
        threshold=threshold,
        iou=iou,
        web_runtime=web_runtime,
    )
    print_line(json.dumps(vars(done) | {"path": str(done.path)}) if as_json else _summary(done))


def _summary(done: "Export") -> str:
    lines = [
        f"Saved {done.path}" + (f", with {done.int8} in int8." if done.int8 else "."),
        f"In float32, its scores and boxes differ from PyTorch's by at most {done.difference:.1e}.",
    ]
    if done.ap_before is not None and done.ap_after is not None:
        lines.append(
            f"AP on {done.split}: {100 * done.ap_before:.2f} before, {100 * done.ap_after:.2f} after."
        )
    if done.format == "web":
        folder = shlex.quote(str(done.path))
        lines.append(
            f"Put it on any static host, or try it: python -m http.server --bind 127.0.0.1 -d {folder}"
        )
    return "\n".join(lines)


def publish(
    model: Model,
    name: Annotated[str, Argument(metavar="NAME", help="Its name on the hub: ACCOUNT/MODEL.")],
    public: Annotated[bool, Option("--public", help="Let everyone see it. Default: private.")] = False,
    replace: Annotated[bool, Option("--replace", help="Upload over a model of that name.")] = False,
) -> None:
    """Put a detector and its model card on the Hugging Face hub."""
    from teamdetr.detection.storage import hub

    address = hub.publish(model, name, public=public, replace=replace)
    print_line(f"Published at {address}\nUse it by name: teamdetr predict {name} photo.jpg")
