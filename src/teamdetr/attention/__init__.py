"""The attention layers that every model here is built from.

Tensors are batch-first, and in every mask True means "excluded".
"""

from teamdetr.attention.additive import AdditiveAttention
from teamdetr.attention.deformable import DeformableAttention
from teamdetr.attention.dot_product import KeyValueCache, MultiHeadAttention, attend, causal_mask
from teamdetr.attention.layers import EncoderLayer, FeedForward
from teamdetr.attention.positions import LearnedPositions, SinePositions, sine

__all__ = [
    "AdditiveAttention",
    "DeformableAttention",
    "EncoderLayer",
    "FeedForward",
    "KeyValueCache",
    "LearnedPositions",
    "MultiHeadAttention",
    "SinePositions",
    "attend",
    "causal_mask",
    "sine",
]
