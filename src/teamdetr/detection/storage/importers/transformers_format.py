"""DETR, Conditional DETR and DAB-DETR as transformers saves them, read without that library."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from teamdetr import files, settings
from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.storage.importers.class_names import COCO_CLASSES, imported_info
from teamdetr.detection.storage.importers.common import Rules, collect, infer_config, rename, unsupported
from teamdetr.detection.storage.importers.published import own_keys
from teamdetr.detection.storage.model_folder import restore
from teamdetr.errors import InputError
from teamdetr.pretrained.weights import DownloadError, read_weights
from teamdetr.stored import MAX_CONFIG_BYTES

_FAMILIES = {"detr": "detr", "conditional_detr": "conditional", "dab-detr": "dab"}

# An option, the value that we implement, and what any other value means.
_VARIANT_OPTIONS = {
    "dilation": (False, "a dilated backbone (DC5)"),
    "position_embedding_type": ("sine", "learned image positions"),
    "normalize_before": (False, "pre-norm layers"),
    "num_patterns": (0, "pattern embeddings"),
    "keep_query_pos": (False, "query positions in every layer's cross-attention"),
    "sine_position_embedding_scale": (None, "another scale of image positions"),
    "downsample_in_bottleneck": (False, "a ResNet with its stride on the 1×1 convolution"),
    "downsample_in_first_stage": (False, "a ResNet with a strided first stage"),
    "hidden_act": ("relu", "a ResNet with another activation"),
}

# From transformers' keys to those of the published checkpoints.
_RULES: Rules = [
    (r"^model\.", ""),
    (r"^backbone\.(conv_encoder\.)?model\.(_backbone\.)?", "backbone.body."),
    # transformers' own ResNet, where it stands in for timm's
    (r"\.embedder\.embedder\.convolution\.", ".conv1."),
    (r"\.embedder\.embedder\.normalization\.", ".bn1."),
    *((rf"\.encoder\.stages\.{stage}\.layers\.", f".layer{stage + 1}.") for stage in range(4)),
    *((rf"\.layer\.{index}\.convolution\.", f".conv{index + 1}.") for index in range(3)),
    *((rf"\.layer\.{index}\.normalization\.", f".bn{index + 1}.") for index in range(3)),
    (r"\.shortcut\.convolution\.", ".downsample.0."),
    (r"\.shortcut\.normalization\.", ".downsample.1."),
    # DAB-DETR nests its sublayers and spells their maps out
    (r"\.(mlp|self_attn|cross_attn)\.(?=self_attn|cross_attn|fc|final|activation)", "."),
    (r"\.self_attn_(?=query|key|value)", ".sa_"),
    (r"\.cross_attn_(?=query|key|value)", ".ca_"),
    (r"a_(q)uery_|a_(k)ey_", r"a_\1\2"),
    (r"a_value_", "a_v_"),
    (r"\.output_proj\.", ".out_proj."),
    (r"\.activation_fn\.", ".activation."),
    # all three
    (r"\.fc(\d)\.", r".linear\1."),
    (r"\.self_attn_layer_norm\.", ".norm1."),
    (r"\.(encoder|cross)_attn_layer_norm\.", ".norm2."),
    (r"^(encoder\..*)\.final_layer_norm\.", r"\1.norm2."),
    (r"\.final_layer_norm\.", ".norm3."),
    (r"\.encoder_attn\.", ".cross_attn."),
    (r"^decoder\.layernorm\.", "decoder.norm."),
    (r"^input_projection\.", "input_proj."),
    (r"^query_position_embeddings\.", "query_embed."),
    (r"^query_refpoint_embeddings\.", "refpoint_embed."),
    (r"^class_labels_classifier\.", "class_embed."),
    (r"^bbox_predictor\.", "bbox_embed."),
]


def import_transformers(
    options: Mapping[str, Any], config_file: Path, locate: Callable[[str], Path]
) -> tuple[DetectionModel, ModelInfo]:
    """``options`` is the content of ``config_file``; ``locate`` finds the folder's other files."""
    family = _recognise(options, config_file)
    path = _optional(locate, "model.safetensors") or _optional(locate, "pytorch_model.bin")
    weights = path or locate("model.safetensors")  # which fails, and says why
    stored = read_weights(weights).tensors
    if any(key.startswith("mask_head.") for key in stored):
        raise unsupported(weights, "a mask head")
    tensors = collect(((own_key(key, family), tensor) for key, tensor in stored.items()), weights)
    given = {
        "heads": options.get("decoder_attention_heads"),
        "activation": options.get("activation_function"),
        "temperature": options.get("temperature_height"),
    }
    name, config = infer_config(family, tensors, given, config_file)
    classes = _classes(options.get("id2label"), config.num_classes)
    preprocessing = _preprocessing(_optional(locate, "preprocessor_config.json"))
    return restore(config, tensors, weights), imported_info(name, classes, preprocessing)


def own_key(key: str, family: str) -> str:
    return own_keys(rename(key, _RULES), family)[0]


def _recognise(options: Mapping[str, Any], config_file: Path) -> str:
    kind = str(options["model_type"])
    if kind not in _FAMILIES:
        raise InputError(
            f"{config_file}: describes a '{kind}' model. Of transformers' models, teamdetr reads "
            f"{', '.join(_FAMILIES)}."
        )
    backbone = options.get("backbone_config")
    merged = {**(backbone if isinstance(backbone, dict) else {}), **options}
    for option, (implemented, variant) in _VARIANT_OPTIONS.items():
        if merged.get(option, implemented) != implemented:
            raise unsupported(config_file, variant)
    for first, second, what in (
        ("encoder_attention_heads", "decoder_attention_heads", "numbers of heads in encoder and decoder"),
        ("temperature_height", "temperature_width", "temperatures for height and width"),
    ):
        if options.get(first) != options.get(second):
            raise unsupported(config_file, f"different {what}")
    return _FAMILIES[kind]


def _optional(locate: Callable[[str], Path], filename: str) -> Path | None:
    try:
        path = locate(filename)
    except DownloadError:
        return None
    return path if path.is_file() else None


def _classes(id2label: Any, slots: int) -> tuple[str | None, ...]:
    labels = id2label if isinstance(id2label, dict) else {}
    names = [str(labels.get(str(slot), f"class {slot}")) for slot in range(slots)]
    # COCO models on the hub also name ids that the dataset never uses ("street sign", "hat").
    if slots == len(COCO_CLASSES) and all(a in (None, b) for a, b in zip(COCO_CLASSES, names, strict=True)):
        return COCO_CLASSES
    return tuple(None if name == "N/A" else name for name in names)


def _preprocessing(path: Path | None) -> Preprocessing:
    if path is None:
        return Preprocessing()
    options = files.read_json(path, MAX_CONFIG_BYTES)
    if not isinstance(options, dict):
        raise InputError(f"{path}: does not describe an image processor.")
    size = options.get("size")
    if not isinstance(size, dict):  # the older form
        size = {"shortest_edge": size, "longest_edge": options.get("max_size")}
    given = {
        "short_side": size.get("shortest_edge", size.get("max_height")),
        "cap": size.get("longest_edge", size.get("max_width")),
        "mean": options.get("image_mean"),
        "std": options.get("image_std"),
    }
    if size.get("height") is not None:
        given |= {"mode": "stretch", "size": [size["height"], size.get("width")]}
    stated = {key: value for key, value in given.items() if value is not None}
    try:
        return settings.build(Preprocessing, stated)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
