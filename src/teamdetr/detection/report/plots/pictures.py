"""The worst images, doubtful labels, and a detection's way through the decoder."""

from collections.abc import Sequence

import numpy as np

from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.report.numbers import mistakes
from teamdetr.detection.report.numbers.analysis import Analysis
from teamdetr.detection.report.numbers.records import Floats, Glance, Trace
from teamdetr.detection.report.plots.panels import Panel, Photo, compose, room_of_one, window_around
from teamdetr.detection.report.plots.style import ORANGE, SKY, Drawing, label

_HALF, _FULL = 590, 1220  # the page's pixels
_TRACE_COLUMNS = 4


def labelled_and_found(models: Sequence[Analysis], image: int) -> Drawing:
    """The labels, then each model's detections. Labels that the first model did not find stand out."""
    sample, is_wide = models[0].seen.samples[image], len(models) > 1
    width, columns = _FULL if is_wide else _HALF, 1 + len(models)
    room = room_of_one(width, columns)
    photo = Photo(sample, (room, 330))
    panels = [Panel(photo, "Labels")]
    _add_labels(panels[0], sample, models[0].classes, models[0].verdicts[image].is_unfound)
    for model in models:
        panels.append(Panel(photo, model.name if is_wide else "Detections"))
        verdict = model.verdicts[image]
        for row in range(len(verdict.kinds)):
            _add_detection(panels[-1], verdict, row)
    return compose(panels, width, columns, is_wide=is_wide)


def doubts(model: Analysis, chosen: Sequence[tuple[int, int]]) -> Drawing:
    """Close views of (image, detection) pairs, among the labels around them."""
    columns, panels = 6, []
    room = room_of_one(_FULL, columns)
    for image, row in chosen:
        sample, verdict = model.seen.samples[image], model.verdicts[image]
        photo = Photo(sample, (room, room), window_around(verdict.found.boxes_xyxy[row], sample, 2.4))
        target = verdict.targets[row]
        labelled = "no label" if target < 0 else f"labelled {model.classes[sample.truth.labels[target]]}"
        panels.append(Panel(photo, labelled, sample.path.name))
        _add_labels(panels[-1], sample, model.classes, np.zeros_like(verdict.is_unfound))
        _add_detection(panels[-1], verdict, row)
    return compose(panels, _FULL, columns, is_wide=True)


def through_layers(model: Analysis, trace: Trace) -> Drawing:
    """The whole image, then close views of the box that the query started from and of each layer's."""
    sample, room = model.seen.inside.samples[trace.image], room_of_one(_HALF, _TRACE_COLUMNS)
    size = np.array([sample.width, sample.height])

    def corners(box: Floats) -> Floats:
        return np.nan_to_num(np.concatenate([(box[:2] - box[2:] / 2) * size, (box[:2] + box[2:] / 2) * size]))

    final = corners(trace.boxes[-1])
    whole, close = Photo(sample, (room, room)), Photo(sample, (room, room), window_around(final, sample, 2.2))
    panels = [Panel(whole, f"Query {trace.query}", trace.label)]
    if trace.glances:
        _add_glance(panels[0], trace.glances[-1], largest=2)
    panels[0].add_box(final, ORANGE, line=1.6)
    if trace.start is not None:
        is_picked = model.queries is not None and model.queries.log.picks_per_image
        panels.append(Panel(close if is_picked else whole, "Its proposal" if is_picked else "Its anchor"))
        panels[-1].add_box(corners(trace.start), ORANGE, line=2)
    for layer, box in enumerate(trace.boxes):
        overlap = "" if trace.ious is None else f", IoU {trace.ious[layer]:.2f}"
        panels.append(Panel(close, f"Layer {layer + 1}", f"score {trace.scores[layer]:.2f}{overlap}"))
        if trace.glances:
            _add_glance(panels[-1], trace.glances[layer])
        if trace.annotation >= 0:
            panels[-1].add_box(_label_corners(sample)[trace.annotation], SKY, is_dashed=True, line=1.6)
        panels[-1].add_box(corners(box), ORANGE, line=2)
    return compose(panels, _HALF, _TRACE_COLUMNS)


def _label_corners(sample: Sample) -> Floats:
    boxes = sample.truth.boxes_xywh
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def _add_labels(panel: Panel, sample: Sample, classes: Sequence[str], is_unfound: np.ndarray) -> None:
    truth, boxes, window = sample.truth, _label_corners(sample), panel.photo.window
    is_visible = (boxes[:, :2] < window[2:]).all(axis=1) & (boxes[:, 2:] > window[:2]).all(axis=1)
    for index in np.flatnonzero(is_visible | is_unfound).tolist():
        name = classes[truth.labels[index]]
        if is_unfound[index]:
            panel.add_box(boxes[index], ORANGE, line=2.2, tip=f"{name}: not found", tag=label(name, 18))
        else:
            is_crowd = bool(truth.is_crowd[index])
            panel.add_box(boxes[index], SKY, is_dashed=is_crowd, tip=name + ": not scored" * is_crowd)


def _add_detection(panel: Panel, verdict: mistakes.Verdict, row: int) -> None:
    found, kind = verdict.found, int(verdict.kinds[row])
    name, score = str(found.labels[row]), f"{found.scores[row]:.2f}"
    box = found.clipped().boxes_xyxy[row]
    if kind >= mistakes.CORRECT:
        panel.add_box(box, SKY, is_dashed=kind == mistakes.IGNORED, tip=f"{name} {score}")
    else:
        tag = f"{label(name, 18)} {score}"
        panel.add_box(box, ORANGE, line=2.2, tip=f"{name} {score}: {mistakes.KINDS[kind]}", tag=tag)


def _add_glance(panel: Panel, glance: Glance, largest: float = 4.5) -> None:
    weights = np.nan_to_num(glance.weights.astype(np.float64))
    if glance.grid:
        panel.add_veil(weights.reshape(glance.grid))
        return
    places = panel.photo.place(np.nan_to_num(glance.points) * panel.photo.image_size)
    radii = largest * np.sqrt(weights / max(weights.max(), 1e-12))
    panel.dots = [(x, y, radius) for (x, y), radius in zip(places.tolist(), radii.tolist(), strict=True)]
