"""Opening a model wherever it comes from, and carrying its weights into another."""

from teamdetr.detection.storage.importers import open_model, transfer_weights

__all__ = ["open_model", "transfer_weights"]
