"""An ONNX graph that takes an image and gives its objects: the traced model, with all that surrounds it.

The steps are written in ONNX's own text syntax. Q: queries, C: class slots, K: detections that the model
keeps, N: those that are given out, S: the side of a mask's grid.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from teamdetr.detection.core.columns import COLUMNS, shape_columns
from teamdetr.detection.export import rotated_nms
from teamdetr.detection.inference.runtimes import load
from teamdetr.detection.storage.export_layout import Description

# As ``resized_size``.
_KEEP_ASPECT = """
    short = ReduceMin(own_size)
    long = ReduceMax(own_size)
    short_by_cap = Mul(short, cap)
    dividend = Cast<to = 11>(short_by_cap)
    divisor = Cast<to = 11>(long)
    ratio = Div(dividend, divisor)
    rounded = Round(ratio)
    capped = Cast<to = 7>(rounded)
    new_short = Min(capped, short_side)
    by_short = Mul(own_size, new_short)
    usual_size = Div(by_short, short)
    by_cap = Mul(own_size, cap)
    thin_size = Div(by_cap, long)
    is_sliver = Equal(new_short, zero)
    chosen_size = Where(is_sliver, thin_size, usual_size)
    size = Max(chosen_size, one)
"""

# With these attributes, Resize on bytes is Pillow's bilinear filter.
# It shrinks before it enlarges: a tall sliver that was widened first would take gigabytes.
_PREPARE = """
    planes = Transpose<perm = [2, 0, 1]>(image)
    batch = Unsqueeze(planes, zero)
    least_size = Min(own_size, size)
    least_shape = Concat<axis = 0>(one, three, least_size)
    shrunk = Resize<mode = "linear", antialias = 1, exclude_outside = 1>(batch, , , least_shape)
    shape = Concat<axis = 0>(one, three, size)
    resized = Resize<mode = "linear", antialias = 1, exclude_outside = 1>(shrunk, , , shape)
    levels = Cast<to = 1>(resized)
    centred = Sub(levels, mean)
    model_pixels = Div(centred, std)
"""

# Each gives the scores, queries and slots (K,) of logits (Q, C).
_RANK = {
    "sigmoid": """
    pair_logits = Reshape(query_logits, minus_one)
    best_logits, pairs = TopK(pair_logits, keep)
    best_scores = Sigmoid(best_logits)
    queries = Div(pairs, slot_count)
    slots = Mod(pairs, slot_count)
""",
    "softmax": """
    with_nothing = Softmax(query_logits)
    slot_scores = Slice(with_nothing, zero, minus_one, one)
    query_scores = ReduceMax<keepdims = 0>(slot_scores, one)
    query_slots = ArgMax<axis = 1, keepdims = 0>(slot_scores)
    best_scores, queries = TopK(query_scores, keep)
    slots = Gather(query_slots, queries)
""",
}

_BOXES = """
    query_boxes = Squeeze(model_boxes, zero)
    best_boxes = Gather(query_boxes, queries)
    corners = MatMul(best_boxes, to_corners)
    inside = Clip(corners, nought, whole)
    ranked_ids = Gather(id_of_slot, slots)
"""

# The area (K,) of each detection, and that which each pair (K, K) shares.
_OVERLAPS = """
    lows, highs = Split<axis = 1, num_outputs = 2>({compared})
    row_lows = Unsqueeze(lows, one)
    row_highs = Unsqueeze(highs, one)
    shared_lows = Max(row_lows, lows)
    shared_highs = Min(row_highs, highs)
    shared_spans = Sub(shared_highs, shared_lows)
    shared_sides = Relu(shared_spans)
    shared = ReduceProd<keepdims = 0>(shared_sides, minus_one)
    own_sides = Sub(highs, lows)
    areas = ReduceProd<keepdims = 0>(own_sides, minus_one)
"""

# As ``one_class_each``. Of the pairs (K, K), a row stands for the better detection. Unnamed slots have id -1.
_ONE_CLASS_EACH = """
    row_areas = Unsqueeze(areas, one)
    both_areas = Add(row_areas, areas)
    union = Sub(both_areas, shared)
    most_shared = Mul(union, class_iou)
    is_one_object = Greater(shared, most_shared)

    row_ids = Unsqueeze(ranked_ids, one)
    is_one_class = Equal(row_ids, ranked_ids)
    is_other_class = Not(is_one_class)
    is_named = Greater(row_ids, minus_one)
    is_better = Less(row_places, places)
    is_rival = And(is_one_object, is_other_class)
    may_win = And(is_named, is_better)
    is_beaten = And(is_rival, may_win)
    defeats = Where(is_beaten, whole, nought)
    any_defeat = ReduceMax<keepdims = 0>(defeats, zero)
    has_lost = Greater(any_defeat, nought)
    best_ids = Where(has_lost, minus_one, ranked_ids)
"""

# NMS sees a row of K scores for each class, so it also drops the id -1 and low scores.
_CHOOSE = """
    is_of_class = Equal(best_ids, every_id)
    class_scores = Where(is_of_class, best_scores, never)
    candidates = Unsqueeze({compared}, zero)
    chosen = NonMaxSuppression(candidates, class_scores, keep, iou, least_score)
    unordered = Gather<axis = 1>(chosen, last_column)
    rows = Unique(unordered)
"""

_KEPT = """
    sides = Gather(own_size, xyxy)
    scale = Cast<to = 1>(sides)
    shares = Gather(inside, rows)
    boxes = Mul(shares, scale)
    scores = Gather(best_scores, rows)
    class_ids = Gather(best_ids, rows)
    kept_queries = Gather(queries, rows)
"""

# A grid spans its query's box. The border may cut that, so each grid is resampled to the box that is given.
_MASKS = """
    grid_logits = Transpose<perm = [1, 0, 2, 3]>(model_masks)
    grids = Sigmoid(grid_logits)
    origins = Gather<axis = 1>(corners, low_columns)
    extents = Gather<axis = 1>(best_boxes, size_columns)
    offsets = Sub(inside, origins)
    safe_extents = Max(extents, tiny)
    all_parts = Div(offsets, safe_extents)
    parts = Clip(all_parts, nought, whole)
    best_masks = RoiAlign<output_height = {side}, output_width = {side}, spatial_scale = {side}.0,
        sampling_ratio = 1>(grids, parts, queries)
    kept_masks = Gather(best_masks, rows)
    masks = Squeeze(kept_masks, one)
"""

# Other columns are passed on as their heads give them. Their values may refer to the uncut box.
_COLUMN = """
    query_{name} = Squeeze(model_{name}, zero)
    kept_{name} = Gather(query_{name}, kept_queries)
    {name} = {activation}(kept_{name})
"""
# A shape's points begin with x and y, which become pixels.
_SHAPE = """
    query_{name} = Squeeze(model_{name}, zero)
    kept_{name} = Gather(query_{name}, kept_queries)
    {name}_length = Shape<start = 2>(kept_{name})
    {name}_ends = Concat<axis = 0>(width_and_height, wholes)
    {name}_scale = Slice({name}_ends, zero, {name}_length)
    {name} = Mul(kept_{name}, {name}_scale)
"""
_UNCUT_BOXES = """
    width_and_height = Gather(scale, xy)
    uncut_shares = Gather(corners, rows)
    uncut_boxes = Mul(uncut_shares, scale)
"""


def describe_wrapped(description: Description) -> Description:
    """The wrapped graph's class ids index ``classes``, which therefore has no unused slot."""
    ids = dict(zip(description.classes, description.category_ids, strict=True))
    names = description.names
    return replace(description, classes=names, category_ids=tuple(map(ids.get, names)), end_to_end=True)


def wrap(model: Any, description: Description, least_score: float) -> Any:
    """From the ``onnx.ModelProto`` of the traced model. Nothing under ``least_score`` is given out."""
    onnx = load("onnx")
    is_stretched = description.preprocessing.size is not None
    shapes = {out.name: [d.dim_value for d in out.type.tensor_type.shape.dim] for out in model.graph.output}
    before = "own_size = Shape<end = 2>(image)" + ("" if is_stretched else _KEEP_ASPECT) + _PREPARE
    after = "query_logits = Squeeze(model_logits, zero)" + _RANK[description.scoring] + _BOXES
    if "rotated" in description.columns:
        after += rotated_nms.OVERLAPS + _ONE_CLASS_EACH + rotated_nms.CHOOSE
    else:
        after += (_OVERLAPS + _ONE_CLASS_EACH + _CHOOSE).format(
            compared="inside" if is_stretched else "corners"
        )
    after += _KEPT
    outputs = "float[N, 4] boxes, float[N] scores, int64[N] class_ids"
    for name in description.columns:
        outputs += f", float[{', '.join(['N', *map(str, shapes[name][2:])])}] {name}"
    if description.columns == ("masks",):
        after += _MASKS.format(side=shapes["masks"][-1])
    elif description.columns:
        outputs += ", float[N, 4] uncut_boxes"
        after += _UNCUT_BOXES
        for name in description.columns:
            activation = "Sigmoid" if COLUMNS[name].is_logits else "Identity"
            after += (_SHAPE if name in shape_columns() else _COLUMN).format(name=name, activation=activation)
    graph = onnx.parser.parse_graph(f"detector (uint8[height, width, 3] image) => ({outputs}) {{{before}}}")

    inner = onnx.compose.add_prefix_graph(model.graph, "model_")
    graph.node.extend([*inner.node, *onnx.parser.parse_graph(f"after () => () {{{after}}}").node])
    used = {name for node in graph.node for name in node.input}
    _, queries, slots = shapes["logits"]
    constants = _constants(description, queries, slots, least_score)
    graph.initializer.extend(inner.initializer)
    graph.initializer.extend(onnx.numpy_helper.from_array(constants[n], n) for n in constants if n in used)
    model.graph.CopyFrom(graph)
    return model


def _constants(description: Description, queries: int, slots: int, least_score: float) -> dict[str, Any]:
    preprocessing = description.preprocessing
    ids = {name: number for number, name in enumerate(description.names)}
    keep = min(description.detections, queries if description.softmax else queries * slots)
    integers: dict[str, Any] = {
        "minus_one": [-1],
        "zero": [0],
        "one": [1],
        "three": [3],
        "last_column": 2,
        "xyxy": [1, 0, 1, 0],
        "xy": [0, 1],
        "low_columns": [0, 1, 0, 1],
        "size_columns": [2, 3, 2, 3],
        "short_side": [preprocessing.short_side],
        "cap": [preprocessing.cap],
        "keep": [keep],
        "places": np.arange(keep),
        "row_places": np.arange(keep)[:, None],
        "slot_count": slots,
        "id_of_slot": [-1 if name is None else ids[name] for name in description.classes],
        "every_id": np.arange(len(ids))[None, :, None],
    }
    if preprocessing.size:
        integers["size"] = preprocessing.size
    floats: dict[str, Any] = {
        "nought": 0,
        "whole": 1,
        "wholes": [1, 1],
        "tiny": 1e-9,
        "never": -1,
        "mean": 255 * np.reshape(preprocessing.mean, (3, 1, 1)),
        "std": 255 * np.reshape(preprocessing.std, (3, 1, 1)),
        "to_corners": [[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]],
        "iou": [1 if description.iou is None else description.iou],
        # By rounding, an IoU can exceed 1.
        "class_iou": description.class_iou if description.class_iou < 1 else 2,
        "least_score": [least_score - 1e-7],  # the operator keeps what is greater
    }
    arrays = {name: np.array(value, np.int64) for name, value in integers.items()}
    return (
        arrays
        | rotated_nms.constants(keep)
        | {name: np.array(value, np.float32) for name, value in floats.items()}
    )
