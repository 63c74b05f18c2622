"""Describing images with an LSTM that attends to a grid of features."""

from teamdetr.captioning.captioner import Caption, Captioner
from teamdetr.captioning.task import train

__all__ = ["Caption", "Captioner", "train"]
