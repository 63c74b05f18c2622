"""Translating sentences with a Transformer, or with the LSTMs that came before it."""

from teamdetr.translation.alignment import Alignment
from teamdetr.translation.task import train
from teamdetr.translation.translator import Translator

__all__ = ["Alignment", "Translator", "train"]
