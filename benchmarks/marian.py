"""Is decoding as fast as with transformers' Marian model?

    python benchmarks/marian.py [--models transformer transformer-base] [--repeats 3]

Both programs get the same random weights, in Marian's post-norm layout, and the same sentences of 16
tokens. Neither can end a sentence early, so both take 17 steps for each and do the same work.
"""

import argparse
import statistics
import time
from dataclasses import replace
from typing import Any

import torch

from teamdetr.settings import override
from teamdetr.text.search import beam_search
from teamdetr.text.vocabulary import END, PAD, START
from teamdetr.translation.architecture import MODELS
from teamdetr.translation.task import Settings
from teamdetr.translation.transformer import Transformer

_TOKENS = 16
_CASES = ((1, 1), (1, 4), (32, 1), (32, 4))  # sentences at once, and the beam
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
    """Our post-norm Transformer, weight for weight. "eager" attention returns weights; "sdpa" is faster."""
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


def random_model(name: str) -> Transformer:
    settings = override(Settings(data="", source="a", target="b"), MODELS[name])
    model = Transformer(replace(settings.architecture, pre_norm=False), settings.vocabulary_size).eval()
    model.embedding.weight.data[: END + 1] = 0  # a middling logit, so that no special token is ever chosen
    return model


@torch.inference_mode()
def rates(model: Transformer, marian: Any, sentences: int, beam: int, repeats: int) -> list[float]:
    """Our sentences a second and Marian's: the medians of turns taken in alternation, after a warm-up."""
    source = torch.randint(END + 1, model.embedding.num_embeddings, (sentences, _TOKENS))

    def ours() -> bool:
        found = beam_search(model.begin(source), [_TOKENS] * sentences, beam, source.device)
        return all(len(ids) == _TOKENS for ids in found)  # the last step scores END

    def theirs() -> bool:
        found = marian.generate(
            source, attention_mask=source != PAD, num_beams=beam, max_new_tokens=_TOKENS + 1, do_sample=False
        )
        return bool((found[:, 1:] > END).all()) and found.shape[1] == _TOKENS + 2

    seconds: tuple[list[float], list[float]] = ([], [])
    for _ in range(repeats + 1):
        for decode, times in zip((ours, theirs), seconds, strict=True):
            start = time.perf_counter()
            if not decode():
                raise SystemExit("A sentence ended early, so the two did not do the same work.")
            times.append(time.perf_counter() - start)
    return [sentences / statistics.median(times[1:]) for times in seconds]


def main() -> None:
    names = [name for name in MODELS if name.startswith("transformer")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=names, default=names[:2])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    print("| Model | Sentences at once | Beam | teamdetr, sentences/s | Marian, sentences/s | Ratio |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name in options.models:
        torch.manual_seed(0)
        model = random_model(name)
        marian = as_marian(model, "sdpa")
        for sentences, beam in _CASES:
            ours, theirs = rates(model, marian, sentences, beam, options.repeats)
            print(f"| `{name}` | {sentences} | {beam} | {ours:,.1f} | {theirs:,.1f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
