"""Our post-norm Transformer as transformers' Marian model, weight for weight."""

from typing import Any

import torch

from teamdetr.text.vocabulary import END, PAD, START
from teamdetr.translation.transformer import Transformer

_POSITIONS = 512
_NAMES = {
    "encoder.": "encoder.layers.",
    "decoder.": "decoder.layers.",
    ".self_attention.": ".self_attn.",
    ".cross_attention.": ".encoder_attn.",
    ".attention.": ".self_attn.",
    ".query.": ".q_proj.",
    ".key.": ".k_proj.",
    ".value.": ".v_proj.",
    ".output.": ".out_proj.",
    "feed_forward.linear": "fc",
    "norm1": "self_attn_layer_norm",
    "norm2": "final_layer_norm",
    "norms.0": "self_attn_layer_norm",
    "norms.1": "encoder_attn_layer_norm",
    "norms.2": "final_layer_norm",
    "embedding": "shared",
}


def as_marian(model: Transformer, attention: str = "eager") -> Any:
    """``attention`` is transformers' implementation: "eager" returns weights; "sdpa" is its default."""
    from transformers import MarianConfig, MarianMTModel

    vocabulary_size, width = model.embedding.weight.shape
    first = model.encoder[0]
    stack = {
        "layers": len(model.encoder),
        "attention_heads": first.attention.heads,
        "ffn_dim": first.feed_forward.linear1.out_features,
    }
    config = MarianConfig(
        vocab_size=vocabulary_size,
        d_model=width,
        **{f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in stack.items()},
        activation_function="relu",
        scale_embedding=True,
        max_position_embeddings=_POSITIONS,
        pad_token_id=PAD,
        eos_token_id=END,
        decoder_start_token_id=START,
        forced_eos_token_id=None,
        attn_implementation=attention,
    )
    marian, weights = MarianMTModel(config).eval(), {}
    for name, tensor in model.state_dict().items():
        for ours, theirs in _NAMES.items():
            name = name.replace(ours, theirs)
        weights[name] = tensor
    for side in ("encoder", "decoder"):
        weights[f"{side}.embed_tokens.weight"] = model.embedding.weight
        weights[f"{side}.embed_positions.weight"] = model.positions(torch.zeros(1, _POSITIONS, width))
    marian.model.load_state_dict(weights)
    return marian
