"""The end-to-end graph's NMS for rotated boxes, in ONNX's text syntax. ONNX's own takes upright boxes only.

K: the detections that the model keeps. Of the pairs (K, K), a row stands for the better one.
"""

from typing import Any

import numpy as np

_ROUNDS = 12  # of greedy NMS for all boxes at once; exact unless longer chains of boxes suppress each other

# The border of two convex polygons' overlap is made of the parts of each one's edges that lie in the other.
# So by Green's theorem, its area is the sum of cross(start, edge) / 2 over the edges, each times that share.
# ``inner_sides`` (K, K, 4, 4) says how far the start of each edge lies inside each edge of the other polygon.
OVERLAPS = """
    query_quads = Squeeze(model_rotated, zero)
    quads = Gather(query_quads, queries)
    following = Gather<axis = 1>(quads, next_corner)
    edges = Sub(following, quads)
    normals = MatMul(edges, quarter_turn)
    levels_of_edges = Einsum<equation = "kec,kec->ke">(quads, normals)
    swept = Mul(levels_of_edges, minus_half)
    areas = ReduceSum<keepdims = 0>(swept, minus_one)

    heights = Einsum<equation = "iec,jfc->ijef">(quads, normals)
    other_offsets = Unsqueeze(levels_of_edges, one)
    exact_sides = Sub(heights, other_offsets)
    inner_sides = Add(exact_sides, tie_break)
    end_sides = Gather<axis = 2>(inner_sides, next_corner)
    climbs = Sub(end_sides, inner_sides)
    enters = Greater(climbs, nought)
    steep = Abs(climbs)
    safe_steep = Max(steep, tiny)
    ways = Div(inner_sides, safe_steep)
    ways_in = Neg(ways)
    entries = Where(enters, ways_in, nought)
    exits = Where(enters, whole, ways)
    last_entry = ReduceMax<keepdims = 0>(entries, minus_one)
    first_exit = ReduceMin<keepdims = 0>(exits, minus_one)
    begin = Max(last_entry, nought)
    end = Min(first_exit, whole)
    stretch = Sub(end, begin)
    inside_share = Relu(stretch)
    own_part = Einsum<equation = "ije,ie->ij">(inside_share, swept)
    other_part = Transpose(own_part)
    shared = Add(own_part, other_part)
"""

CHOOSE = (
    """
    most_of_duplicate = Mul(union, iou)
    overlaps_much = Greater(shared, most_of_duplicate)
    is_of_same_class = And(overlaps_much, is_one_class)
    is_duplicate = And(is_of_same_class, is_better)
    suppresses = Where(is_duplicate, whole, nought)
    has_class = Greater(best_ids, minus_one)
    is_sure = Greater(best_scores, least_score)
    is_candidate = And(has_class, is_sure)
    kept_0 = Where(is_candidate, whole, nought)
"""
    + "".join(
        f"""
    rivals_{turn} = MatMul(kept_{turn}, suppresses)
    is_alone_{turn} = Equal(rivals_{turn}, nought)
    kept_{turn + 1} = Where(is_alone_{turn}, kept_0, nought)
"""
        for turn in range(_ROUNDS)
    )
    + f"""
    kept_places = NonZero(kept_{_ROUNDS})
    rows = Squeeze(kept_places, zero)
"""
)


def constants(keep: int) -> dict[str, Any]:
    """An edge that two polygons share, as one box has with itself under two names, must count only once."""
    places = np.arange(keep)
    return {
        "next_corner": np.array([1, 2, 3, 0], np.int64),
        "quarter_turn": np.array([[0, 1], [-1, 0]], np.float32),
        "minus_half": np.array(-0.5, np.float32),
        "tie_break": np.where(places[:, None] < places, 2e-7, -2e-7).astype(np.float32)[..., None, None],
    }
