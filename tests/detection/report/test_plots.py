"""The figures show the numbers: each test reads them back from what is drawn."""

from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from PIL import Image

from teamdetr.detection.report.numbers.records import History, LayerAttention, Trace
from teamdetr.detection.report.plots import pictures, queries, scores, style
from tests.detection.report.cases import (
    analysis_of,
    found_of,
    one_of_each_error,
    sample_of,
    three_queries,
)

SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture
def model(tmp_path):
    Image.new("RGB", (100, 100), "grey").save(tmp_path / "image.png")
    return analysis_of(one_of_each_error(tmp_path / "image.png"))


@pytest.fixture
def roles():
    return analysis_of(*[(sample_of(), found_of())] * 3, queries=three_queries()).queries


@pytest.fixture
def history():
    anchors = np.stack([three_queries().anchors, three_queries().anchors + np.array([0.03, 0.04, 0, 0])])
    curves = np.array([[1, 2], [3, 2], [0.25, 0.125], [0.5, 0.75]])
    return History(**dict(zip(("epochs", "loss", "ap", "ap50"), curves, strict=True)), anchors=anchors)


def axes_of(draw, *arguments):
    return draw.__wrapped__(*arguments).axes


def test_bars_are_as_long_as_their_numbers(model):
    other = replace(model, errors=np.array([5, 4, 3, 2, 0]))
    (axes,) = axes_of(scores.errors_by_kind, [model, other])
    assert [bar.get_width() for bar in axes.patches] == [2, 1, 1, 1, 1, 5, 4, 3, 2, 0]

    # The first of two cats is found at precision 1, and the last of three dogs finds one of two.
    (axes,) = axes_of(scores.class_scores, [model])
    assert [label.get_text() for label in axes.get_yticklabels()] == ["cat", "dog"]
    assert [bar.get_width() for bar in axes.patches] == pytest.approx([100 * 51 / 101, 100 * 17 / 101])


def test_the_confusion_matrix_has_labels_in_rows(model):
    (axes,) = axes_of(scores.confusion_matrix, model)

    cells = {
        (int(text.get_position()[1]), int(text.get_position()[0])): text.get_text() for text in axes.texts
    }
    assert cells == {(0, 0): "1", (0, 1): "1", (1, 2): "2", (2, 0): "2", (2, 1): "1"}
    assert axes.get_ylabel() == "labelled"


def test_the_curves(model, history):
    (axes,) = axes_of(scores.precision_recall, [model])
    at_half = {line.get_label(): line.get_ydata()[50] for line in axes.lines}
    assert at_half == pytest.approx({"cat": 1, "dog": 1 / 3, "mean of all classes": 2 / 3})

    ap, ap50, loss = axes_of(scores.learning_curves, [replace(model, history=history)])
    assert [axes.lines[0].get_ydata().tolist() for axes in (ap, ap50, loss)] == [[25, 12.5], [50, 75], [3, 2]]
    assert ap.lines[1].get_xydata().tolist() == [[1, 25]]


def test_the_threshold_charts(model):
    def at_half(axes):
        return [
            line.get_ydata()[50] for line in axes.lines if line.get_label() in ("precision", "recall", "F1")
        ]

    (axes,) = axes_of(scores.by_threshold, [model])
    assert at_half(axes) == pytest.approx([1 / 5, 1 / 4, 2 / 9])
    assert axes.lines[0].get_xdata()[0] == 0.5
    assert axes.lines[-1].get_xydata()[0] == pytest.approx([0.925, 2 / 5])  # only the first box is worth it

    cat, dog = axes_of(scores.classes_by_threshold, [model])
    assert (cat.get_title("left"), at_half(cat)) == ("cat", pytest.approx([1 / 3, 1 / 2, 2 / 5]))
    assert (dog.get_title("left"), at_half(dog)) == ("dog", [0, 0, 0])


def test_a_query_is_drawn_with_its_centres_and_its_anchor(roles):
    axes = next(
        a for a in axes_of(queries.query_map, roles, (0.1, 0.8), False) if a.get_title() == "query 0 (2)"
    )

    faint, solid = axes.collections
    assert faint.get_offsets().tolist() == [[0.5, 0.5]]
    assert solid.get_offsets().tolist() == [[0.1, 0.5], [0.3, 0.5]]
    assert solid.get_facecolors()[0, :3] == pytest.approx(style.SCALE_RAMP(0.0)[:3])
    assert axes.patches[0].get_bbox().bounds == pytest.approx((0.05, 0.45, 0.1, 0.1))
    assert axes.yaxis_inverted()


def test_scales_distances_and_anchor_paths(roles, history):
    axes, _ = axes_of(queries.scale_spread, roles, np.array([0.1]), (0.1, 0.8))
    assert axes.collections[1].get_segments()[-1][:, 1] == pytest.approx([0.44, 0.76])

    (axes,) = axes_of(queries.confidence_by_distance, roles, 0.5)
    assert axes.collections[1].get_offsets().ravel().tolist() == pytest.approx([0.3, 0.8, 0, 0.6, 0.3, 0.5])

    paths, _, steps = axes_of(queries.anchor_paths, history, roles.log, True)
    assert paths.collections[0].get_segments()[0].ravel() == pytest.approx([0.1, 0.5, 0.13, 0.54])
    assert steps.lines[0].get_xydata().ravel() == pytest.approx([2, 0.05])


def boxes_in(panel):
    """Each box's tip, and its corners in percent of the photo."""
    side = float(panel.get("width")) / 100
    boxes = []
    for group in panel.findall(f"{SVG}g"):
        x, y, w, h = (
            float(group.find(f"{SVG}rect").get(key)) / side for key in ("x", "y", "width", "height")
        )
        boxes.append((group.findtext(f"{SVG}title"), [round(value) for value in (x, y, x + w, y + h)]))
    return boxes


def panels_of(drawing):
    return ElementTree.fromstring(drawing.data).findall(f"{SVG}g/{SVG}svg")


def test_the_gallery_puts_boxes_on_their_pixels(model):
    labels, detections = map(boxes_in, panels_of(pictures.labelled_and_found([model], 0)))

    assert ("dog: not found", [0, 40, 20, 60]) in labels
    assert ("cat: not scored", [50, 50, 100, 100]) in labels
    assert ("dog 0.80: badly placed", [70, 0, 90, 20]) in detections
    assert (len(labels), len(detections)) == (5, 6)


def test_a_close_view_moves_boxes_and_points_alike(model):
    layer = LayerAttention(points=np.array([[0.4, 0.4]]), weights=np.ones(1), grid=None)
    trace = Trace(
        image=0,
        annotation=-1,
        label="cat",
        query=7,
        start=None,
        boxes=np.array([[0.5, 0.5, 0.2, 0.2]]),
        scores=np.array([0.9]),
        ious=None,
        attention=[layer],
    )
    whole, close = panels_of(pictures.through_layers(model, trace))

    assert boxes_in(whole) == [(None, [40, 40, 60, 60])]
    assert boxes_in(close) == [(None, [27, 27, 73, 73])]  # the view is 2.2 times the box
    for panel in (whole, close):
        assert panel.find(f"{SVG}circle").get("cx") == panel.find(f"{SVG}g/{SVG}rect").get("x")


def test_figures_ignore_and_keep_the_users_matplotlib_settings(model):
    plain = scores.errors_by_kind([model]).data
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "red"}):
        assert scores.errors_by_kind([model]).data == plain
        assert matplotlib.rcParams["text.usetex"]


def test_lightness_rises_along_the_ramp_of_scales():
    channels = style.SCALE_RAMP(np.linspace(0, 1, 16))[:, :3]

    assert (np.diff(channels**2.2 @ [0.2126, 0.7152, 0.0722]) > 0).all()
