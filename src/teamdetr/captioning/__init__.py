"""Describing images with an LSTM that attends to a grid of features."""

from teamdetr.captioning.captioner import Captioner
from teamdetr.captioning.task import train

__all__ = ["Captioner", "train"]
