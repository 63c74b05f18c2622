"""A trained detector, as users hold it. Importing this, and running an exported model, needs no PyTorch."""

import os
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from teamdetr import files
from teamdetr.console import count_of, log, one_line
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.data.dataset import Dataset
from teamdetr.detection.evaluation.scoring import evaluate_model
from teamdetr.detection.inference.batches import predict_files
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.embedding import embed
from teamdetr.detection.inference.opening import open_predictor
from teamdetr.detection.inference.predictor import Predictor, chosen_classes, predict, with_thresholds
from teamdetr.detection.inference.sources import predict_paths
from teamdetr.detection.inference.video.addresses import to_source
from teamdetr.detection.inference.video.reading import Frame, is_video
from teamdetr.detection.inference.video.streams import open_source
from teamdetr.detection.storage.kinds import ModelLike, resolve
from teamdetr.detection.storage.runs import config_file_of
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.imaging.images import ImageSource, find_images, has_pages

if TYPE_CHECKING:
    from torch import nn

    from teamdetr.detection.tracking.job import Tracking


class Detector:
    """A model that finds objects. Get one from ``Detector.load`` or ``teamdetr.train``.

    These arguments mean the same in every method, and None stands for the model's own setting:

    - ``threshold``: the least score that is shown, from 0 to 1.
    - ``iou``: a detection that overlaps a better one of its class by more is dropped; 1 keeps all.
    - ``classes``: the names of the classes to keep.
    - ``tile``: larger images are seen through tiles of so many pixels a side; 0 turns tiles off.

    >>> detector = Detector.load("runs/first")
    >>> detector.predict("photo.jpg")
    Detections(... in 96 × 64 pixels)
    """

    def __init__(self, predictor: Predictor, run: Path | None = None) -> None:
        self.predictor: Any = predictor  # one of our own also has a module and a device
        self.run = run  # the run folder that the model came from, if any
        self.resolved = resolve(predictor)

    @classmethod
    def load(cls, model: ModelLike, device: str = "auto", *, classes: Any = None) -> "Detector":
        """Open a run folder, a model folder, an exported model, a published checkpoint or a hub name.

        ``device`` is "auto", "cpu", "cuda", "cuda:N" or "mps". An OWL-ViT model needs ``classes``: the
        things to find, in words.

        >>> Detector.load("runs/first", device="cpu")
        Detector(team-nano, 2 classes, on cpu)
        """
        resolved = resolve(model)
        if classes is not None and resolved.kind.name != "words":
            raise InputError(f"{resolved}: has classes of its own. To keep only some, use predict(classes=).")
        detector = cls(open_predictor(resolved, device, classes, may_be_results=True), resolved.run)
        detector.resolved = resolved
        return detector

    @property
    def module(self) -> "nn.Module":
        """The network: ``module(pixels, padding)`` gives ``.logits`` and ``.boxes``."""
        if not hasattr(self.predictor, "module"):
            raise InputError(f"{self.resolved}: is {self.resolved.kind.what}, with no network to look into.")
        return self.predictor.module

    @property
    def device(self) -> str:
        """Where it runs."""
        return str(getattr(self.predictor, "device", "cpu"))

    @property
    def info(self) -> ModelInfo:
        """All that is stored with the weights: classes, thresholds, and how images are prepared."""
        return self.predictor.info

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of what it finds."""
        return self.info.names

    @property
    def threshold(self) -> float:
        """The default of ``predict``: for a model trained here, one with the best F1 in validation."""
        return self.info.threshold

    @property
    def iou(self) -> float | None:
        """The IoU above which NMS drops duplicates; None without NMS."""
        return self.info.iou

    @property
    def tile(self) -> int | None:
        """The side of the tiles that the model was trained on, if it was."""
        return self.info.preprocessing.tile

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, source: ImageSource, threshold: float | None = None, **options: Any
    ) -> Detections: ...
    @overload
    def predict(
        self, source: Iterable[Any], threshold: float | None = None, **options: Any
    ) -> list[Detections]: ...

    def predict(  # type: ignore[misc]
        self,
        source: Any,
        threshold: float | None = None,
        *,
        iou: float | None = None,
        classes: str | Iterable[str] | None = None,
        tile: int | None = None,
    ) -> Detections | list[Detections]:
        """The objects in an image: a file, a file's bytes, a PIL image or an RGB array.

        A folder, or any iterable of images, gives a list. Each result's ``source`` is its image. A bad file
        in a folder is named in a warning and left out.

        >>> detector = Detector.load("runs/first")
        >>> found = detector.predict("photo.jpg", threshold=0.3, classes=detector.classes[:1])
        >>> len(detector.predict("photos"))
        4
        """
        options: dict[str, Any] = {"threshold": threshold, "iou": iou, "classes": classes, "tile": tile}
        if _is_folder(source):
            return list(self.predict_each(source, **options))
        many = _images_in(source)
        results = list(self._predict_all([source] if many is None else many, options))
        return results[0] if many is None else results

    def predict_each(
        self,
        source: Any,
        threshold: float | None = None,
        *,
        iou: float | None = None,
        classes: str | Iterable[str] | None = None,
        tile: int | None = None,
    ) -> Iterator[Detections]:
        """As ``predict``, one result at a time, so that any number of images takes little memory.

        A file with several pages, in a folder or by itself, gives a result for each ``page``.

        >>> [found.source.suffix for found in Detector.load("runs/first").predict_each("photos")]
        ['.jpg', '.jpg', '.jpg', '.jpg']
        """
        kept = chosen_classes(classes, self.classes)
        options: dict[str, Any] = {"threshold": threshold, "iou": iou, "classes": kept, "tile": tile}
        predict(self.predictor, [], **options)  # a wrong setting is refused at once
        many = _images_in(source)
        if isinstance(source, str | os.PathLike):
            return self._predict_paths([_remembered(path) for path in many or [source]], options)
        return self._predict_all([source] if many is None else many, options)

    def _predict_all(self, images: Iterable[Any], options: dict[str, Any]) -> Iterator[Detections]:
        """One result for each, so that they can be paired: a bad image raises."""
        sources, inputs = tee(map(_remembered, images))
        for found, source in zip(predict(self.predictor, inputs, **options), sources, strict=True):
            if isinstance(source, Path) and has_pages(source):
                log.warning(f"{source}: this is the first of its pages. predict_each(file) gives them all.")
            yield replace(found, source=source)

    def _predict_paths(self, paths: Sequence[Any], options: dict[str, Any]) -> Iterator[Detections]:
        has_results = False
        for path, found, _, page, error in predict_paths(self.predictor, paths, **options):
            if found is not None:
                has_results = True
                yield replace(found, source=path, page=page or 0)
            elif error and (len(paths) == 1 or (path == paths[-1] and not has_results)):
                raise error
            else:
                log.warning(one_line(str(error)))

    def predict_files(self, sources: PathLike | Iterable[PathLike], **options: Any) -> dict[str, int]:
        """Do all that ``teamdetr predict`` does, and return how often each class was found.

        The ``options`` are its flags: ``out``, ``csv``, ``per_image``, ``sort``, ``crops``, ``blur``,
        ``threshold``, ``iou``, ``classes``, ``tile`` and ``every``. After an interruption, the same call
        carries on. Bad files are named, and raise ``InputError`` at the end.

        >>> Detector.load("runs/first").predict_files("photos", threshold=1, per_image="counts.csv")
        {}
        """
        given = [sources] if isinstance(sources, str | os.PathLike) else sources
        options |= {
            key: Path(options[key]) for key in ("out", "csv", "per_image", "sort") if options.get(key)
        }
        with closing(predict_files(self, given, **options)) as records:
            return dict(Counter(found["label"] for record in records for found in record["detections"]))

    def predict_video(
        self,
        video: PathLike | int,
        threshold: float | None = None,
        *,
        iou: float | None = None,
        classes: str | Iterable[str] | None = None,
        tile: int | None = None,
        every: int = 1,
    ) -> Iterator[tuple[Frame, Detections]]:
        """Each frame (``.index``, ``.time``, ``.image``) of a file, a camera or a stream, with its objects.

        ``every=3`` takes each third frame. Only a few frames are held at a time.

        >>> [frame.index for frame, found in Detector.load("runs/first").predict_video("clip.mp4")]
        [0, 1, 2, 3, 4, 5]
        """
        with open_source(to_source(video), every) as opened:
            for frame in opened.frames():
                found = self.predict(frame.image, threshold, iou=iou, classes=classes, tile=tile)
                yield frame, replace(found, source=None)

    def embed(self, source: Any) -> NDArray[np.float32]:
        """An embedding (D,) of an image, or (N, D) of a folder or an iterable. Each has length 1.

        The product of two is their cosine similarity, by which to search, cluster or find outliers.

        >>> vectors = Detector.load("runs/first").embed("photos")
        >>> (vectors @ vectors.T).shape
        (4, 4)
        """
        many = _images_in(source)
        vectors = list(embed(self.predictor, map(_remembered, [source] if many is None else many)))
        return vectors[0] if many is None else np.array(vectors, np.float32)

    def track(
        self,
        source: PathLike | int,
        threshold: float | None = None,
        *,
        lines: Iterable[Any] = (),
        zones: Iterable[Any] = (),
        out: PathLike | None = None,
        **options: Any,
    ) -> "Tracking":
        """Follow and count the objects in a video, a folder of frames, a camera (by number) or a stream.

        Each of ``lines`` is (x1, y1, x2, y2), and each of ``zones`` a polygon's corners, in pixels. ``out``
        is a folder for the video and the tables. The ``options`` are those of ``teamdetr track``: ``csv``,
        ``classes``, ``iou``, ``tile``, ``every``, ``max_age``, ``fps`` and ``reconnect``.

        Loop over the result for each frame and its objects, which have ``ids``, or ask for the counts:

        >>> Detector.load("runs/first").track("clip.mp4", lines=[(48, 0, 48, 64)]).finish()
        {'objects': {...}, 'lines': [{'in': {...}, 'out': {...}}], 'zones': []}
        """
        from teamdetr.detection.tracking.job import Tracking

        return Tracking(self.predictor, source, threshold, lines=lines, zones=zones, out=out, **options)

    def prelabel(
        self,
        source: PathLike | Iterable[PathLike],
        out: PathLike,
        format: str = "coco",
        *,
        threshold: float | None = None,
        tile: int | None = None,
    ) -> Path:
        """Copy image files, or folders of them, into a new dataset ``out`` with the predictions as labels.

        ``format`` is "coco", "yolo" or "voc". Bad images are left out, and raise ``InputError`` at the end.

        >>> Detector.load("runs/first").prelabel("photos", "to-review", "yolo").name
        'to-review'
        """
        from teamdetr.detection.labelling.pipeline import prelabel

        given = [source] if isinstance(source, str | os.PathLike) else source
        deque(prelabel(self, given, Path(out), format, threshold=threshold, tile=tile), 0)
        return Path(out)

    def evaluate(
        self,
        data: PathLike | Dataset,
        split: str | None = None,
        *,
        against: ModelLike = None,
        threshold: float | None = None,
        iou: float | None = None,
        tile: int | None = None,
        save_predictions: PathLike | None = None,
        csv: PathLike | None = None,
    ) -> dict[str, Any]:
        """Score it on the dataset ``data``, and return what ``teamdetr eval --json`` prints.

        That is COCO's AP, and the precision and recall at ``threshold``, from 0 to 1; None where undefined.
        ``split`` is "val" (the default), "test" or "train". ``save_predictions`` names a file for what was
        scored, as COCO results with the dataset's own ids, and ``csv`` one for each class's scores.
        ``against`` is a second model or a COCO results file: the result gains the difference in AP, with its
        95% interval. Images that a model trained on are left out, unless ``split`` is "train".

        >>> scores = Detector.load("runs/first").evaluate("scenes", "test", threshold=0.25)
        >>> 0 <= scores["AP"] <= 1, scores["threshold"]
        (True, 0.25)
        """
        return evaluate_model(
            self,
            data,
            split,
            against=against,
            device=self.device,
            threshold=threshold,
            iou=iou,
            tile=tile,
            save_predictions=save_predictions,
            csv=csv,
        )

    def save_threshold(self, threshold: float | None = None, *, iou: float | None = None) -> None:
        """Make these the model's own, here and in its folder. No other method changes a model.

        >>> Detector.load("runs/first").save_threshold(0.4, iou=0.6)
        >>> Detector.load("runs/first").threshold
        0.4
        """
        info = with_thresholds(self.info, threshold, iou)
        file = config_file_of(self.resolved.path or repr(self))
        chosen = {"threshold": info.threshold} | ({} if iou is None else {"iou": info.iou})
        files.write_json(file, files.read_json(file) | chosen)
        self.predictor.info = info

    def report(
        self,
        data: PathLike | Dataset,
        out: PathLike,
        *,
        split: str | None = None,
        against: ModelLike = None,
        threshold: float | None = None,
        iou: float | None = None,
    ) -> Path:
        """Write the page of ``teamdetr report`` on the dataset ``data`` into the folder ``out``.

        ``against`` is a second model, to show beside this one. Returns the page's path.

        >>> Detector.load("runs/first").report("scenes", "report").name  # doctest: +SKIP
        'index.html'
        """
        from teamdetr.detection.report import write_report

        return write_report(
            self, data, out, split=split, against=against, threshold=threshold, iou=iou, device=self.device
        )

    def export(
        self,
        out: PathLike,
        format: str | None = None,
        *,
        int8: bool = False,
        data: PathLike | None = None,
        max_drop: float = 1.0,
        end_to_end: bool = False,
        web_runtime: PathLike | None = None,
        threshold: float | None = None,
        iou: float | None = None,
    ) -> Path:
        """Write the model to ``out`` in a format such as "onnx", "openvino" or "web"; return its path.

        ``int8`` needs ``data``, on which it may lose at most ``max_drop`` points of AP. An ``end_to_end``
        graph takes an image and gives its objects. ``threshold`` and ``iou`` are stored in the export.
        ``web_runtime`` is onnxruntime-web's package file, for a machine without npm.

        >>> Detector.load(Detector.load("runs/first").export("first.onnx")).device
        'cpu'
        """
        from teamdetr.detection.export.exporting import export_predictor

        return export_predictor(
            self.predictor,
            Path(out),
            format,
            int8=int8,
            data=data,
            max_drop=max_drop,
            end_to_end=end_to_end,
            web_runtime=web_runtime,
            threshold=threshold,
            iou=iou,
            run=self.run,
        ).path

    def __repr__(self) -> str:
        return f"Detector({self.info.name}, {count_of(len(self.classes), 'class')}, on {self.device})"


def _is_folder(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isdir(source)  # noqa: PTH112 (never raises)


def _images_in(source: Any) -> Iterable[Any] | None:
    """Those of a folder or an iterable; None if the source is one image."""
    if isinstance(source, str | os.PathLike):
        if not _is_folder(source):
            return None
        if not (paths := find_images(source)):
            raise InputError(f"{source}: this folder holds no images.")
        return paths
    is_one = isinstance(source, bytes | bytearray | memoryview | np.ndarray | Image.Image)
    is_one |= hasattr(source, "read")
    return source if isinstance(source, Iterable) and not is_one else None


def _remembered(source: Any) -> ImageSource:
    """In a form that can be read again for drawing, even after the working folder has changed."""
    if isinstance(source, str | os.PathLike):
        if is_video(Path(source)):
            raise InputError(f"{source}: is a video. Use predict_video.")
        return Path(source).absolute()
    if isinstance(source, bytearray | memoryview):
        return bytes(source)
    return source.read() if hasattr(source, "read") else source
