"""Photographs with boxes on them: the worst images, label issues, and a detection in each layer.

They are SVG, so that lines stay sharp and the viewer draws text in any script.
"""

import hashlib
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from markupsafe import Markup
from PIL import Image, ImageColor
from scipy.ndimage import binary_erosion

from teamdetr.detection.core.columns import shape_columns
from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.report.numbers import mistakes
from teamdetr.detection.report.numbers.analysis import Analysis
from teamdetr.detection.report.numbers.records import Floats, LayerAttention, Trace
from teamdetr.detection.report.plots.style import INK, MUTED, ORANGE, SKY, YELLOW, Drawing, label, text_width
from teamdetr.detection.report.rendering import data_url, render
from teamdetr.imaging.images import load_image

_GAP, _HEADING, _FOOTING = 8, 19, 18
_TAG_HEIGHT, _MOST_TAGS = 13, 6
_SHARPNESS = 1.6  # a photo's pixels for each of the page's
_HALF, _FULL = 590, 1220  # the page's pixels
_TRACE_COLUMNS = 4


class Photo:
    """A window of a sample's image, fitted into a box of the page. Windows and boxes are in its pixels."""

    def __init__(
        self, sample: Sample, room: tuple[float, float], window: Sequence[float] | None = None
    ) -> None:
        self.window = np.array((0, 0, sample.width, sample.height) if window is None else window, np.float64)
        self.image_size = np.array([sample.width, sample.height])
        extent = self.window[2:] - self.window[:2]
        self.zoom = float(min(room / extent))
        self.width, self.height = (extent * self.zoom).tolist()
        detail = min(1, _SHARPNESS * self.zoom)
        least = np.ceil(self.image_size * detail).astype(int)
        image = load_image(sample.source, at_least=tuple(least.tolist()))
        source = (self.window * np.tile(image.size / self.image_size, 2)).clip(0, image.size * 2)
        size = np.ceil(extent * detail).astype(int).clip(min=1)
        file = io.BytesIO()
        image.resize(tuple(size.tolist()), box=tuple(source.tolist())).save(file, "JPEG", quality=78)
        self.url = data_url(file.getvalue(), "image/jpeg")
        self.id = "photo-" + hashlib.sha256(f"{self.url}{self.width}{self.height}".encode()).hexdigest()[:12]

    def place(self, points: Floats) -> Floats:
        """Points (..., 2) of the image, on the page."""
        return (points.astype(np.float64) - self.window[:2]) * self.zoom


@dataclass(frozen=True)
class Rectangle:
    """On the page."""

    x: float
    y: float
    width: float
    height: float
    colour: str
    line: float = 1.4
    is_dashed: bool = False
    tip: str = ""  # appears under the pointer
    tag: str = ""  # is written beside it, if there is room
    is_framed: bool = True  # or else the ``path`` takes the frame's place
    path: str = ""  # of its shapes, as SVG has it

    def covers(self, other: "Rectangle") -> bool:
        across = min(self.x + self.width, other.x + other.width) - max(self.x, other.x)
        down = min(self.y + self.height, other.y + other.height) - max(self.y, other.y)
        return across > 1 and down > 1


@dataclass
class Panel:
    photo: Photo
    heading: str = ""
    footing: str = ""
    heat_map: dict[str, Any] | None = None
    dots: list[tuple[float, float, float]] = field(default_factory=list)  # x, y and radius
    boxes: list[Rectangle] = field(default_factory=list)
    masks: list[tuple[Mask, str]] = field(default_factory=list)  # with their colours

    def add_box(self, box_xyxy: Floats, colour: str, mask: Mask | None = None, **look: Any) -> None:
        """``look`` holds the optional fields of ``Rectangle``."""
        if mask:
            self.masks.append((mask, colour))
        (left, top), (right, bottom) = self.photo.place(np.reshape(box_xyxy, (2, 2))).tolist()
        width, height = max(0.0, right - left), max(0.0, bottom - top)
        self.boxes.append(Rectangle(left, top, width, height, colour, **look))

    def shapes(self, columns: Mapping[str, Any], row: int) -> dict[str, Any]:
        """The ``look`` of an object that has shapes among these columns."""
        steps = []
        is_framed = True
        for name, column in shape_columns().items():
            if name in columns and column.is_given(own := columns[name][[row]]).any():
                (figure,) = column.figures(own)
                is_framed &= column.quads(own) is None
                lines = self.photo.place(figure.lines).reshape(-1, 4).tolist()
                steps += [f"M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" for x1, y1, x2, y2 in lines]
                for points, radius in ((figure.dots, 1), (figure.rings, 2.5)):
                    circle = f"m0 {-radius}a{radius} {radius} 0 1 0 .01 0z"
                    steps += [f"M{x:.1f} {y:.1f}{circle}" for x, y in self.photo.place(points).tolist()]
        return {"path": "".join(steps), "is_framed": is_framed}

    def layered(self) -> list[Rectangle]:
        """Thick boxes on top, and small ones above large ones, so that the pointer reaches them."""
        return sorted(self.boxes, key=lambda box: (box.line, -box.width * box.height))

    def tags(self) -> list[Rectangle]:
        """Where the first few boxes' tags stand: above or below, hiding no other tag and no small box."""
        tags: list[Rectangle] = []
        tagged = [box for box in self.boxes if box.tag]
        small = [box for box in tagged if min(box.width, box.height) < 2 * _TAG_HEIGHT]
        for box in tagged:
            width = 5 + sum(3.2 if letter in " .,'ijlt" else 6.6 * text_width(letter) for letter in box.tag)
            x = max(0.0, min(box.x, self.photo.width - width))
            for y in (box.y - _TAG_HEIGHT, max(box.y, 0.0), box.y + box.height):
                tag = Rectangle(x, y, width, _TAG_HEIGHT, box.colour, tag=box.tag)
                if 0 <= y <= self.photo.height - _TAG_HEIGHT and not any(map(tag.covers, tags + small)):
                    tags.append(tag)
                    break
            if len(tags) == _MOST_TAGS:
                break
        return tags

    def add_heat_map(self, weights: Floats) -> None:
        """Dim the photo, and light it in yellow by weights (rows, columns) that cover the whole image."""
        heat = np.sqrt(weights / max(weights.max(), 1e-12))[..., None]
        dim, bright = np.array([0, 10, 30, 110]), np.array([*ImageColor.getrgb(YELLOW), 215])
        x, y = self.photo.place(np.zeros(2)).tolist()
        width, height = (self.photo.image_size * self.photo.zoom).tolist()
        url = _png_url(dim + heat * (bright - dim))
        self.heat_map = {"x": x, "y": y, "width": width, "height": height, "url": url}

    def mask_layer(self) -> Markup:
        """The masks as one picture over the photo: each tinted, with a solid outline."""
        size = [math.ceil(_SHARPNESS * side) for side in (self.photo.width, self.photo.height)]
        layer = np.zeros((*size[::-1], 4), np.uint8)
        for mask, colour in sorted(self.masks, key=lambda pair: pair[1] == ORANGE):  # mistakes on top
            inside, rgb = mask.render(self.photo.window.tolist(), size), ImageColor.getrgb(colour)
            layer[inside & (layer[..., 3] < 255)] = (*rgb, 90)
            layer[inside & ~binary_erosion(inside, iterations=2)] = (*rgb, 255)
        return _png_url(layer)


def _png_url(pixels: np.ndarray) -> Markup:
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, "PNG")
    return data_url(file.getvalue(), "image/png")


def room_of_one(width: float, columns: int) -> float:
    return (width - _GAP * (columns - 1)) / columns


def compose(panels: Sequence[Panel], width: float, columns: int, *, is_wide: bool = False) -> Drawing:
    """Panels in rows, in a picture ``width`` wide."""
    room = room_of_one(width, columns)
    has_footings = any(panel.footing for panel in panels)
    pitch = _HEADING + max(panel.photo.height for panel in panels) + _FOOTING * has_footings + _GAP
    placed = [
        (panel, (room + _GAP) * (index % columns), pitch * (index // columns) + _HEADING)
        for index, panel in enumerate(panels)
    ]
    text = render(
        "picture.svg",
        placed=placed,
        photos={panel.photo.id: panel.photo for panel in panels}.values(),
        width=width,
        height=pitch * math.ceil(len(panels) / columns) - _GAP,
        fitted=lambda words: label(words, int(room / 6.2)),
        ink=INK,
        muted=MUTED,
        dot=YELLOW,
    )
    return Drawing(text.encode(), "svg", is_wide=is_wide, is_inline=True)


def window_around(box_xyxy: Floats, sample: Sample, margin: float) -> list[float]:
    """A square ``margin`` times as large as the box, moved and cut to lie inside the image."""
    size = np.array([sample.width, sample.height])
    side = np.minimum(max(margin * (box_xyxy[2:] - box_xyxy[:2]).max(), 32), size)
    corner = ((box_xyxy[:2] + box_xyxy[2:] - side) / 2).clip(0, size - side)
    return [*corner.tolist(), *(corner + side).tolist()]


def labelled_and_found(models: Sequence[Analysis], image: int) -> Drawing:
    """The labels, then each model's detections. Labels that the first model did not find stand out."""
    sample, is_wide = models[0].seen.samples[image], len(models) > 1
    width, columns = _FULL if is_wide else _HALF, 1 + len(models)
    room = room_of_one(width, columns)
    photo = Photo(sample, (room, 330))
    panels = [Panel(photo, "Labels")]
    _add_labels(panels[0], models[0], image, models[0].per_image[image].is_unfound)
    for model in models:
        panels.append(Panel(photo, model.name if is_wide else "Detections"))
        errors = model.per_image[image]
        for row in range(len(errors.kinds)):
            _add_detection(panels[-1], errors, row)
    return compose(panels, width, columns, is_wide=is_wide)


def label_issues(model: Analysis, chosen: Sequence[tuple[int, int]]) -> Drawing:
    """Close views of (image, detection) pairs, among the labels around them."""
    columns, panels = 6, []
    room = room_of_one(_FULL, columns)
    for image, row in chosen:
        sample, errors = model.seen.samples[image], model.per_image[image]
        window = window_around(errors.found.boxes_xyxy[row], sample, mistakes.CLOSE_VIEW)
        photo = Photo(sample, (room, room), window)
        target = errors.targets[row]
        labelled = "no label" if target < 0 else f"labelled {model.classes[sample.truth.labels[target]]}"
        panels.append(Panel(photo, labelled, sample.path.name))
        _add_labels(panels[-1], model, image, np.zeros_like(errors.is_unfound))
        _add_detection(panels[-1], errors, row)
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
    if trace.attention:
        _add_attention(panels[0], trace.attention[-1], largest=2)
    panels[0].add_box(final, ORANGE, line=1.6)
    if trace.start is not None:
        is_picked = model.queries is not None and model.queries.log.picks_per_image
        panels.append(Panel(close if is_picked else whole, "Its proposal" if is_picked else "Its anchor"))
        panels[-1].add_box(corners(trace.start), ORANGE, line=2)
    for layer, box in enumerate(trace.boxes):
        overlap = "" if trace.ious is None else f", IoU {trace.ious[layer]:.2f}"
        panels.append(Panel(close, f"Layer {layer + 1}", f"score {trace.scores[layer]:.2f}{overlap}"))
        if trace.attention:
            _add_attention(panels[-1], trace.attention[layer])
        if trace.annotation >= 0:
            panels[-1].add_box(_label_corners(sample)[trace.annotation], SKY, is_dashed=True, line=1.6)
        panels[-1].add_box(corners(box), ORANGE, line=2)
    return compose(panels, _HALF, _TRACE_COLUMNS)


def _label_corners(sample: Sample) -> Floats:
    boxes = sample.truth.boxes_xywh
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def _mask_of(masks: Masks | None, row: int) -> Mask | None:
    return None if masks is None else masks.items[row]


def _add_labels(panel: Panel, model: Analysis, image: int, is_unfound: np.ndarray) -> None:
    """With their masks and shapes, if the model has such to compare them with."""
    sample = model.seen.samples[image]
    masks = None if model.per_image[image].found.masks is None else sample.truth.masks
    truth, boxes, window = sample.truth, _label_corners(sample), panel.photo.window
    predicted = model.per_image[image].found.columns
    columns = {
        name: column.of(truth.columns) for name, column in shape_columns().items() if name in predicted
    }
    columns = {name: values for name, values in columns.items() if values is not None}
    is_visible = (boxes[:, :2] < window[2:]).all(axis=1) & (boxes[:, 2:] > window[:2]).all(axis=1)
    for index in np.flatnonzero(is_visible | is_unfound).tolist():
        name, mask = model.classes[truth.labels[index]], _mask_of(masks, index)
        look = panel.shapes(columns, index)
        if is_unfound[index]:
            tip = f"{name}: not found"
            panel.add_box(boxes[index], ORANGE, mask, line=2.2, tip=tip, tag=label(name, 18), **look)
        else:
            is_crowd = bool(truth.is_crowd[index])
            tip = f"{name}: not scored" if is_crowd else name
            panel.add_box(boxes[index], SKY, mask, is_dashed=is_crowd, tip=tip, **look)


def _add_detection(panel: Panel, errors: mistakes.ImageErrors, row: int) -> None:
    found, kind = errors.found, int(errors.kinds[row])
    name, score = str(found.labels[row]), f"{found.scores[row]:.2f}"
    box, mask = found[row].clipped().boxes_xyxy[0], _mask_of(found.masks, row)
    look = panel.shapes(found.columns, row)
    if kind >= mistakes.CORRECT:
        panel.add_box(box, SKY, mask, is_dashed=kind == mistakes.IGNORED, tip=f"{name} {score}", **look)
    else:
        tag = f"{label(name, 18)} {score}"
        tip = f"{name} {score}: {mistakes.KINDS[kind]}"
        panel.add_box(box, ORANGE, mask, line=2.2, tip=tip, tag=tag, **look)


def _add_attention(panel: Panel, layer: LayerAttention, largest: float = 4.5) -> None:
    weights = np.nan_to_num(layer.weights.astype(np.float64))
    if layer.grid:
        panel.add_heat_map(weights.reshape(layer.grid))
        return
    places = panel.photo.place(np.nan_to_num(layer.points) * panel.photo.image_size)
    radii = largest * np.sqrt(weights / max(weights.max(), 1e-12))
    panel.dots = [(x, y, radius) for (x, y), radius in zip(places.tolist(), radii.tolist(), strict=True)]
