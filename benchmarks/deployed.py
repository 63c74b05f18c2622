"""Exported models against their peers: picture in to boxes out, interleaved, with the AP of each.

    python benchmarks/deployed.py nano RUN... YOLO.pt DATA --out DIR    compact models against YOLO11n in ONNX
    python benchmarks/deployed.py r50 COCO_DATA --out DIR               int8 DETR-R50 against transformers

Each RUN and YOLO.pt are trained on DATA, as benchmarks/accuracy.py trains them, and the runs at one image
size. DIR gets the exports, which a second run reuses, and for nano a plot of AP against latency.
"""

import argparse
import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from accuracy_run import found
from common.isolated import Isolated
from common.timing import interleaved, machine, medians, print_table, ratio
from common.transformers_peer import DETR, Transformers
from common.yolo_peer import load_yolo
from matplotlib.figure import Figure
from PIL import Image

from teamdetr import Detections, Detector
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.splits import select_split
from teamdetr.detection.evaluation.metrics import evaluate
from teamdetr.detection.export.accuracy import spread
from teamdetr.detection.export.exporting import export_predictor
from teamdetr.detection.inference.runtimes import load, open_runtime
from teamdetr.detection.storage.importers import open_model
from teamdetr.imaging.images import load_image
from teamdetr.runtime.cores import thread_count

YOLO_NAME = "YOLO11n, ONNX"
PAUSE = 0.2  # seconds, for one runtime's threads to stop spinning before the next is timed


def export_once(model: str, out: Path, **options: Any) -> dict[str, Any]:
    record = out.with_suffix(".json")
    if not record.is_file():
        record.write_text(json.dumps(vars(export_predictor(model, out, **options)), default=str))
    return json.loads(record.read_text())


def time_each(calls: Mapping[str, Callable], images: Sequence[Image.Image], rounds: int) -> dict[str, list]:
    """Seconds an image, for each round. Images are given one at a time."""
    turns = {name: lambda call=call: [call(image) for image in images] for name, call in calls.items()}
    seconds = interleaved(turns, rounds, pause=PAUSE)
    return {name: [value / len(images) for value in values] for name, values in seconds.items()}


def show(seconds: Mapping[str, list], ap: Mapping[str, float], peer: str) -> None:
    points = {name: f"{100 * value:.1f}" for name, value in ap.items()}
    rows = [
        (name, points.get(name, "-"), f"{1000 * median:.1f}", ratio(seconds[peer], seconds[name]))
        for name, median in medians(seconds).items()
    ]
    print_table(("Model", "AP", "ms an image", f"Speed against {peer}"), rows)


def plot(seconds: Mapping[str, list], ap: Mapping[str, float], title: str, path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    models = list(dict.fromkeys(name.split(", ")[0] for name in seconds))
    for name, median in medians(seconds).items():
        model, runtime = name.split(", ")
        marker, colour = (
            {"PyTorch": "o", "ONNX": "s", "ONNX int8": "D"}.get(runtime, "^"),
            f"C{models.index(model)}",
        )
        axes.scatter(1000 * median, 100 * ap[name], s=70, marker=marker, color=colour, label=name)
    axes.set(xlabel="Milliseconds an image", ylabel="AP", title=title)
    axes.set_xlim(left=0)
    axes.set_ylim(max(0, 100 * min(ap.values()) - 5), 100 * max(ap.values()) + 5)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center")
    figure.savefig(path, dpi=110)


def peer_session(file: str) -> Any:
    """With as many threads as ours. Left to itself, ONNX Runtime takes every core, whatever the affinity."""
    onnxruntime = load("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    return onnxruntime.InferenceSession(file, options)


def noise(size: tuple[int, int]) -> np.ndarray:
    return np.random.default_rng(0).random((1, 3, *size), np.float32)


def nano(options: argparse.Namespace) -> None:
    dataset, out = read_dataset(options.data), options.out
    split, samples = select_split(dataset, options.split)
    samples = spread(samples, options.images)
    paths = {}
    for run in options.runs:
        info = open_model(run)[1]
        name, size = info.name, info.preprocessing.size
        int8 = export_once(run, out / f"{name}-int8.xml", int8=True, data=options.data)
        onnx_int8 = export_once(run, out / f"{name}-onnx-int8.onnx", int8=True, data=options.data)
        print(f"{name} in int8: {int8['int8']} for OpenVINO, {onnx_int8['int8']} for ONNX.")
        paths |= {
            f"{name}, PyTorch": run,
            f"{name}, ONNX": export_once(run, out / f"{name}.onnx")["path"],
            f"{name}, ONNX int8": onnx_int8["path"],
            f"{name}, OpenVINO int8": int8["path"],
        }
    ours = {name: Detector.load(path, "cpu") for name, path in paths.items()}

    yolo = load_yolo(out)
    graph = yolo(shutil.copyfile(options.yolo, out / "yolo.pt")).export(format="onnx", imgsz=size)
    peer = partial(yolo(graph, task="detect").predict, imgsz=size, device="cpu", verbose=False)
    session = peer_session(graph)
    with patch("onnxruntime.InferenceSession", return_value=session):
        peer(Image.new("RGB", size))  # the first prediction opens the graph

    def peer_detections(image: Image.Image) -> Detections:
        (result,) = peer(image, conf=0.001)
        return found(
            image, result.boxes.xyxy, result.boxes.conf, [result.names[int(c)] for c in result.boxes.cls]
        )

    images = [load_image(sample.path) for sample in samples]
    everything = {name: detector.predict(images, threshold=0) for name, detector in ours.items()}
    everything[YOLO_NAME] = [peer_detections(image) for image in images]
    ap = {name: evaluate(samples, each, dataset.classes)["AP"] for name, each in everything.items()}

    # Each is timed at its usual threshold, on the kind of image that it works on: Pillow's, or a BGR array.
    timed = images[:10]
    arrays = {id(image): np.ascontiguousarray(np.asarray(image)[..., ::-1]) for image in timed}
    calls = {name: detector.predict for name, detector in ours.items()}
    seconds = time_each(
        calls | {YOLO_NAME: lambda image: peer(arrays[id(image)], conf=0.25)}, timed, options.rounds
    )

    title = f"{len(samples)} {split} images, seen at {size[0]} × {size[1]}"
    print(f"\n{title}; {machine()}.\n")
    show(seconds, ap, YOLO_NAME)
    print("The graphs alone, without resizing, decoding or suppression:\n")
    graphs = {name: open_runtime(Path(path)) for name, path in paths.items() if "PyTorch" not in name}
    bare = {YOLO_NAME: lambda pixels: session.run(None, {session.get_inputs()[0].name: pixels})}
    show(time_each(graphs | bare, [noise(size)] * 10, options.rounds), {}, YOLO_NAME)
    plot(seconds, ap, title, out / "ap-latency.png")


def r50(options: argparse.Namespace) -> None:
    """The peer runs twice: as its users run it, and here, where teamdetr has tuned the allocator."""
    export = export_once(options.model, options.out / "r50-int8.xml", int8=True, data=options.data)
    images = [load_image(sample.path) for sample in spread(select_split(read_dataset(options.data))[1], 3)]
    tuned = Transformers(options.model, images)
    with Isolated(Transformers, options.model, images) as peer:
        calls = {
            "transformers": lambda _: peer.call("predict"),
            "transformers, with our allocator settings": lambda _: tuned.predict(),
            "PyTorch": Detector.load(options.model, "cpu").predict,
            "OpenVINO int8": Detector.load(export["path"]).predict,
        }
        seconds = time_each(calls, images, options.rounds)
    print(f"\n{options.model}; {machine()}. In int8: {export['int8']}.\n")
    show(seconds, {"PyTorch": export["ap_before"], "OpenVINO int8": export["ap_after"]}, "transformers")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = parser.add_subparsers(required=True)
    small, large = parts.add_parser("nano"), parts.add_parser("r50")
    small.add_argument("runs", nargs="+")
    small.add_argument("yolo", type=Path)
    small.add_argument("--split", default="test")
    small.add_argument("--images", type=int, default=500, help="the most that are scored")
    large.add_argument("--model", default=DETR)
    for part, measure, rounds in ((small, nano, 7), (large, r50, 5)):
        part.add_argument("data", type=Path)
        part.add_argument("--out", type=Path, required=True)
        part.add_argument("--rounds", type=int, default=rounds)
        part.set_defaults(measure=measure)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    options.measure(options)


if __name__ == "__main__":
    main()
