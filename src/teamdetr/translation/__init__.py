"""Translating sentences with a Transformer, or with the LSTMs that came before it."""

from teamdetr.translation.task import train
from teamdetr.translation.translator import Translator

__all__ = ["Translator", "train"]
