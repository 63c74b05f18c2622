"""Checkpoints in the layouts that the authors of each detector publish."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from teamdetr.console import log
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.models.paper.config import BOX_FAMILIES
from teamdetr.detection.storage.importers.class_names import COCO_CLASSES, imported_info
from teamdetr.detection.storage.importers.common import Rules, collect, infer_config, rename, unsupported
from teamdetr.detection.storage.model_folder import restore
from teamdetr.detection.teams import TeamConfig, Teams
from teamdetr.errors import InputError
from teamdetr.pretrained.weights import read_weights

_TEAM_MASK = "transformer.tgt_mask"

# The first that a checkpoint has decides.
_FAMILY_KEYS = {
    "transformer.level_embed": "dino",
    "transformer.pattern.weight": "anchor",
    "label_enc.weight": "dn",
    "refpoint_embed.weight": "dab",
    "transformer.decoder.query_scale.layers.0.weight": "conditional",
    "transformer.decoder.layers.0.multihead_attn.in_proj_weight": "detr",
}
_VARIANT_KEYS = {
    ("transformer.enc_output.",): "two-stage query selection (as standard DINO does)",
    ("transformer.patterns.",): "pattern embeddings",
    ("backbone.0.patch_embed.",): "a Swin backbone",
    ("mask_head.", "bbox_attention."): "a mask head",
    ("transformer.encoder.norm.",): "pre-norm layers (pre_norm)",
    ("backbone.1.row_embed.",): "learned image positions",
}
# An option, the values that we implement, and what any other value means.
_VARIANT_OPTIONS: dict[str, tuple[tuple[Any, ...], str]] = {
    "dilation": ((False,), "a dilated backbone (DC5)"),
    "pre_norm": ((False,), "pre-norm layers (pre_norm)"),
    "position_embedding": (("sine", "v2"), "learned image positions"),
    "attention_type": (("RCDA",), "standard attention in Anchor DETR"),
    "spatial_prior": (("learned",), "a fixed grid of anchor points"),
    "decoder_sa_type": (("sa",), "another kind of decoder self-attention"),
    "decoder_module_seq": ((["sa", "ca", "ffn"],), "another order of decoder sublayers"),
}

_SWAPPED_NORMS: Rules = [  # Anchor DETR and DINO number the decoder's first two norms the other way round
    (r"^(decoder\.layers\.\d+)\.norm1\.", r"\1.second."),
    (r"^(decoder\.layers\.\d+)\.norm2\.", r"\1.norm1."),
    (r"\.second\.", ".norm2."),
]
_FIRST: Rules = [
    (r"^transformer\.", ""),
    (r"^backbone\.(0\.)?body\.", "backbone.body."),
    (r"^(encoder|decoder)_layers\.", r"\1.layers."),
]
_BY_FAMILY: dict[str, Rules] = {
    "conditional": [(r"^decoder\.ref_point_head\.", "decoder.point_head.")],
    "anchor": [
        *_SWAPPED_NORMS,
        (r"^(decoder\.layers\.\d+)\.ffn\.norm2\.", r"\1.norm3."),
        (r"\.ffn\.", "."),
        (r"^input_proj\.0\.", "encoder.projection."),
        (r"^(adapt_pos\dd)\.2\.", r"\1.1."),
        (r"^adapt_pos1d\.", "encoder.coordinate_head.layers."),
        (r"^adapt_pos2d\.", "decoder.position_head.layers."),
        (r"^position\.weight", "decoder.points"),
        (r"^pattern\.weight", "decoder.patterns"),
    ],
    "dino": [
        *_SWAPPED_NORMS,
        (r"^input_proj\.", "encoder.projections."),
        (r"^level_embed", "encoder.level_positions"),
        (r"\.sampling_offsets\.", ".offsets."),
        (r"\.attention_weights\.", ".weights."),
        (r"\.value_proj\.", ".value."),
        (r"\.output_proj\.", ".out."),
    ],
}
_LAST: Rules = [
    (r"^input_proj\.", "encoder.projection."),
    (r"^(query|tgt)_embed\.weight", "decoder.queries"),
    (r"^refpoint_embed\.weight", "decoder.anchors"),
    (r"^label_enc\.weight", "decoder.labels"),
    (r"^(decoder\.)?class_embed\.(\d+\.)?", "decoder.class_head."),
    (r"^(decoder\.)?bbox_embed\.(\d+\.)?", "decoder.box_head."),
    (r"^encoder\.query_scale\.", "encoder.position_scale."),
    (r"^decoder\.query_scale\.", "decoder.spatial_scale."),
    (r"^decoder\.ref_point_head\.", "decoder.position_head."),
    (r"^decoder\.ref_anchor_head\.", "decoder.size_head."),
    (r"\.(linear1|linear2|activation)\.", r".feed_forward.\1."),
    (r"^(encoder\.layers\.\d+)\.self_attn\.", r"\1.attention."),
    (r"\.(self_attn\.|sa_)", ".self_attention."),
    (r"\.(multihead_attn\.|cross_attn\.|ca_)", ".cross_attention."),
    (r"\.q(content)?_proj\.", ".query."),
    (r"\.k(content)?_proj\.", ".key."),
    (r"\.qpos_proj\.", ".query_position."),
    (r"\.kpos_proj\.", ".key_position."),
    (r"\.qpos_sine_proj\.", ".query_spatial."),
    (r"\.v_proj\.", ".value."),
    (r"\.out_proj\.", ".output."),
]


def import_published(path: Path) -> tuple[DetectionModel, ModelInfo]:
    weights = read_weights(path)
    published = {key.removeprefix("module."): tensor for key, tensor in weights.tensors.items()}
    family = _recognise(published, weights.options, path)
    mask = published.pop(_TEAM_MASK, None)
    tensors = collect(_converted(published, family), path)
    options = _settings(weights.options, tensors, path)
    if family in BOX_FAMILIES:
        options |= _team_settings(mask, weights.options, tensors.get("decoder.anchors"), path)
    name, config = infer_config(family, tensors, options, path)
    module = restore(config, tensors, path)

    if not weights.options:
        log.warning(f"{path}: has no 'args', so {name}'s settings are assumed: 8 heads, no dilation (DC5).")
    if config.num_classes == len(COCO_CLASSES):
        return module, imported_info(name, COCO_CLASSES)
    return module, imported_info(name, [f"class {slot}" for slot in range(config.num_classes)])


def own_keys(key: str, family: str) -> list[str]:
    """Our names for a published tensor: several, if it stacks the input maps of an attention layer."""
    key = rename(key, [*_FIRST, *_BY_FAMILY.get(family, ()), *_LAST])
    layer, stacked, kind = key.partition(".in_proj_")
    if not stacked:
        return [key]
    is_row_column = family == "anchor" and not layer.endswith("self_attention")
    maps = ("query_x", "query_y", "key_x", "key_y", "value") if is_row_column else ("query", "key", "value")
    return [f"{layer}.{name}.{kind}" for name in maps]


def _converted(published: Mapping[str, Tensor], family: str) -> Iterator[tuple[str, Tensor]]:
    for key, tensor in published.items():
        names = own_keys(key, family)
        yield from zip(names, tensor.tensor_split(len(names)) if tensor.ndim else [tensor], strict=False)


def _recognise(tensors: Mapping[str, Tensor], options: Mapping[str, Any], path: Path) -> str:
    """The family. A variant that we do not implement is refused by name, and never loaded in part."""
    for prefixes, variant in _VARIANT_KEYS.items():
        if any(key.startswith(prefixes) for key in tensors):
            raise unsupported(path, variant)
    family = next((family for key, family in _FAMILY_KEYS.items() if key in tensors), None)
    if family is None:
        raise InputError(
            f"{path}: is of no known family: its keys, such as '{next(iter(tensors))}', are not those of "
            "DETR, Conditional, Anchor, DAB or DN-DETR, or DINO. For a model saved by teamdetr or "
            "transformers, give its folder."
        )
    if family == "dino" and "transformer.refpoint_embed.weight" not in tensors:
        raise unsupported(path, "the deformable form of DETR, DAB-DETR or DN-DETR")
    if family == "dino" and tensors["transformer.level_embed"].shape[:1] != (4,):
        raise unsupported(path, "a number of scales other than 4")
    if family == "anchor" and "input_proj.1.0.weight" in tensors:
        raise unsupported(path, "several feature levels in Anchor DETR")
    for option, (implemented, variant) in _VARIANT_OPTIONS.items():
        if options.get(option, implemented[0]) not in implemented:
            raise unsupported(path, variant)
    return family


def _settings(options: Mapping[str, Any], tensors: Mapping[str, Tensor], path: Path) -> dict[str, Any]:
    if options.get("pe_temperatureH") != options.get("pe_temperatureW"):
        raise unsupported(path, "different temperatures for height and width")
    has_slopes = "decoder.layers.0.feed_forward.activation.weight" in tensors
    return {
        "heads": options.get("nheads"),
        "temperature": options.get("pe_temperatureH"),
        "detections": options.get("num_select"),
        "dropout": options.get("dropout"),
        "points": options.get("dec_n_points"),
        "activation": "prelu" if has_slopes else options.get("transformer_activation", "relu"),
    }


def _team_settings(
    mask: Tensor | None, options: Mapping[str, Any], anchors: Tensor | None, path: Path
) -> dict[str, Any]:
    grouping = mask is not None
    # Team DETR's code stores anchors as boxes, with or without teams; the others store their logits.
    is_box = grouping or "q_splits" in options
    if not (is_box or options) and anchors is not None:
        is_box = bool(((anchors < 0) | (anchors > 1)).float().mean() < 0.1)  # a few boxes do stray outside
    position = bool(options.get("pos_loss_coef", grouping))
    found = {
        "anchor_storage": "box" if is_box else "logit",
        "team.grouping": grouping,
        "team.position": position,
        "team.position_weight": options.get("pos_loss_coef") if position else None,
        "team.position_radius": options.get("pos_thr"),
        "team.preference": not options.get("no_ref_update", not grouping),
        "team.tau": options.get("ref_topk"),
        "team.late_tau": options.get("ref_topk_fine_tune"),
    }
    if mask is not None and anchors is not None:
        sizes = _team_sizes(mask, anchors.numel() // 4, path)
        if sizes != Teams(TeamConfig(), max(sum(sizes), 3)).sizes:
            found["team.shares"] = [size / sum(sizes) for size in sizes]
        found["team.cuts"] = _team_cuts(options, len(sizes), path)
    return found


def _team_sizes(mask: Tensor, num_queries: int, path: Path) -> tuple[int, ...]:
    if num_queries and mask.shape == (num_queries, num_queries):
        teams, sizes = mask.byte().argmin(1).unique_consecutive(return_inverse=True, return_counts=True)[1:]
        if torch.equal(mask.bool(), teams[:, None] != teams):
            return tuple(sizes.tolist())
    raise InputError(f"{path}: '{_TEAM_MASK}' does not divide {num_queries} queries into consecutive teams.")


def _team_cuts(options: Mapping[str, Any], teams: int, path: Path) -> list[float] | None:
    """Team DINO records its ranges, as pixels of ``base_size``. None stands for the paper's cuts."""
    try:
        cuts = [low / options["base_size"] for low, _ in options["scales"][1:]]
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        cuts = list(TeamConfig().scale_cuts)
    if len(cuts) + 1 != teams:
        log.warning(f"{path}: does not say which scales its {teams} teams take. To train it, set team.cuts.")
        cuts = [team / teams for team in range(1, teams)]
    return None if tuple(cuts) == TeamConfig().scale_cuts else cuts
