"""What `teamdetr label` and `teamdetr data audit` are worth, on datasets whose labels are known.

    python benchmarks/labelling.py words DATA... --out DIR [--words "bccd:RBC=red blood cell,..."]
    python benchmarks/labelling.py examples DATA... --out DIR
    python benchmarks/labelling.py audit DATA... --out DIR      (needs cleanlab)

words     labels the training images from the classes' names, trains on that, and scores the detector and
          OWL-ViT itself on the test images.
examples  labels them from ten of them, and compares training on the result with training on the ten alone.
audit     spoils a tenth of the training and validation labels, and counts them in the first k places.

Each dataset's row is kept in DIR, so the command continues where it stopped.
"""

import argparse
import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from common.spoiling import Mistake, precision_at_k, spoil
from PIL import Image

import teamdetr
from teamdetr.detection.data.dataset import Dataset, Sample, sample_of
from teamdetr.detection.data.paths import relative_name
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.writers import write_dataset
from teamdetr.detection.evaluation.metrics import evaluate
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.labelling.auditing import predict_out_of_fold, to_findings
from teamdetr.detection.labelling.owl import OWL
from teamdetr.detection.labelling.pipeline import label
from teamdetr.detection.labelling.published import from_pretrained
from teamdetr.detection.labelling.words import parse_words
from teamdetr.files import write_json
from teamdetr.imaging.images import load_image
from teamdetr.runtime.clock import Clock

Row = dict[str, float]


def main() -> None:
    jobs = {"words": from_words, "examples": from_examples, "audit": audited}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=5, help="of each training run, or of an audit")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--words", action="append", default=[], help="FOLDER:CLASSES, in place of the names")
    parser.add_argument("--images", type=int, help="use only so many of each split, for a quick trial")
    options = parser.parse_args()

    rows = {}
    for data in options.data:
        name = (
            f"{options.job}-{data.name}-{options.minutes:g}min-seed{options.seed}-{options.images or 'all'}"
        )
        result = options.out / name / "result.json"
        if not result.exists():
            dataset = read_dataset(data)
            splits = {split: samples[: options.images] for split, samples in dataset.splits.items()}
            write_json(result, jobs[options.job](replace(dataset, splits=splits), result.parent, options))
        rows[data.name] = json.loads(result.read_text())
    columns = list(rows[data.name])
    rows["mean"] = {column: statistics.mean(row[column] for row in rows.values()) for column in columns}
    print(f"| Dataset | {' | '.join(columns)} |\n{'| --- ' * (len(columns) + 1)}|")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(f'{row[column]:.1f}' for column in columns)} |")


def from_words(dataset: Dataset, folder: Path, options: argparse.Namespace) -> Row:
    chosen = dict(entry.split(":", 1) for entry in options.words)
    words = parse_words(chosen.get(dataset.path.name, dataset.classes))
    data = label([sample.path for sample in dataset.splits["train"]], folder / "data", classes=words)
    test, detector, owl = dataset.splits["test"], trained(data, folder / "run", options), PlainOwl(words)
    ours, our_seconds = scored(lambda image: detector.predict(image, threshold=0), test, dataset.classes)
    exported = teamdetr.Detector.load(detector.export(Path(tempfile.mkdtemp(dir=folder), "model.onnx")))
    _, onnx_seconds = scored(exported.predict, test, dataset.classes)
    theirs, their_seconds = scored(owl.predict, test, dataset.classes)
    return {
        "OWL-ViT's AP50": 100 * theirs["AP50"],
        "Our AP50": 100 * ours["AP50"],
        "Per cent of it": 100 * ours["AP50"] / max(theirs["AP50"], 1e-3),
        "Times as fast": their_seconds / our_seconds,
        "Times as fast in ONNX": their_seconds / onnx_seconds,
    }


def from_examples(dataset: Dataset, folder: Path, options: argparse.Namespace) -> Row:
    train, test = dataset.splits["train"], dataset.splits["test"]
    ten = [train[row] for row in np.random.default_rng(options.seed).permutation(len(train))[:10]]
    shutil.rmtree(folder / "ten", ignore_errors=True)
    examples = write_dataset(folder / "ten", {"train": ten}, dataset.classes)
    data = label([sample.path for sample in train], folder / "data", examples=examples)
    row = {}
    for column, source in {"AP from the ten alone": examples, "AP after label": data}.items():
        detector = trained(source, folder / f"run-{source.name}", options)
        scores, _ = scored(
            lambda image, model=detector: model.predict(image, threshold=0), test, dataset.classes
        )
        row[column] = 100 * scores["AP"]
    return row | {"Gain": row["AP after label"] - row["AP from the ten alone"]}


def audited(dataset: Dataset, folder: Path, options: argparse.Namespace) -> Row:
    clock, clean = Clock(), [*dataset.splits["train"], *dataset.splits["val"]]
    labels, mistakes = spoil([sample.objects for sample in clean], len(dataset.classes), options.seed)
    samples = [replace(sample_of(s.path, new), digest=s.digest) for s, new in zip(clean, labels, strict=True)]
    found = predict_out_of_fold(samples, dataset.classes, 60 * options.minutes, "auto", clock)
    numbers = {relative_name(sample.path, dataset.root): number for number, sample in enumerate(samples)}
    ours = [(numbers[one["file"]], one["box"]) for one in to_findings(dataset, samples, found)]
    minutes = clock.seconds() / 60
    return {
        "Spoiled labels": len(mistakes),
        "Our per cent": 100 * precision_at_k(ours, mistakes),
        "cleanlab's per cent": 100
        * precision_at_k(by_cleanlab(samples, found, len(dataset.classes)), mistakes),
        "Held-out AP50": 100 * evaluate(clean, found, dataset.classes)["AP50"],
        "Minutes": minutes,
    }


def by_cleanlab(samples: Sequence[Sample], found: Sequence[Detections], classes: int) -> list[Mistake]:
    """Its scores of single boxes, of all three kinds, the worst first and each box once."""
    from cleanlab.object_detection import rank

    labels = [{"bboxes": s.objects.boxes_xyxy, "labels": s.objects.labels} for s in samples]
    predictions = [np.empty(classes, object) for _ in found]
    for by_class, seen in zip(predictions, found, strict=True):
        for number in range(classes):
            by_class[number] = np.column_stack([seen.boxes_xyxy, seen.scores])[seen.class_ids == number]

    def boxes() -> Iterator[tuple[float, int, list[float]]]:
        given = {"labels": labels, "predictions": predictions}
        kinds = (
            rank.compute_overlooked_box_scores,
            rank.compute_badloc_box_scores,
            rank.compute_swap_box_scores,
        )
        for image, (overlooked, *own) in enumerate(zip(*(scores(**given) for scores in kinds), strict=True)):
            corners = [*np.concatenate(predictions[image])[:, :4], *labels[image]["bboxes"]]
            for score, box in zip([*overlooked, *np.minimum(*own)], corners, strict=True):
                if np.isfinite(score):
                    yield score, image, box.tolist()

    return [(image, box) for _, image, box in sorted(boxes())]


class PlainOwl:
    """OWL-ViT as transformers runs it, with each class's first phrase."""

    def __init__(self, words: dict[str, list[str]]) -> None:
        self._names, self._texts = (
            np.array(list(words)),
            [said[0].replace("_", " ") for said in words.values()],
        )
        self._processor = from_pretrained("AutoProcessor", OWL)
        self._model = from_pretrained("AutoModelForZeroShotObjectDetection", OWL).eval()

    @torch.no_grad()
    def predict(self, image: Image.Image) -> Detections:
        outputs = self._model(**self._processor(text=[self._texts], images=image, return_tensors="pt"))
        (found,) = self._processor.image_processor.post_process_object_detection(
            outputs, 0, [image.size[::-1]]
        )
        boxes, scores, labels = (found[key].numpy() for key in ("boxes", "scores", "labels"))
        size = {"width": image.width, "height": image.height}
        return Detections(boxes_xyxy=boxes, scores=scores, labels=self._names[labels], **size)[
            np.argsort(-scores)
        ]


def trained(data: Path, run: Path, options: argparse.Namespace) -> teamdetr.Detector:
    done = run.with_suffix(".done")
    if not done.exists():
        shutil.rmtree(run, ignore_errors=True)  # a timed run cannot be continued fairly
        teamdetr.train(data, out=run, minutes=options.minutes, seed=options.seed)
        done.touch()
    return teamdetr.Detector.load(run)


def scored(
    predict: Callable[[Image.Image], Detections], samples: Sequence[Sample], classes: Sequence[str]
) -> tuple[dict, float]:
    """COCO's scores, and the median seconds for a decoded image."""
    found, seconds = [], []
    for image in (load_image(sample.path) for sample in samples):
        started = time.perf_counter()
        found.append(predict(image))
        seconds.append(time.perf_counter() - started)
    return evaluate(samples, found, classes), statistics.median(seconds)


if __name__ == "__main__":
    main()
