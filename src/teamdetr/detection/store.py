"""Saving and loading a model folder."""

from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.storage.model_folder import load_model, save_model

__all__ = ["ModelInfo", "Preprocessing", "load_model", "save_model"]
