"""Opening a model wherever it comes from, and carrying its weights into another."""

from teamdetr.detection.storage.importers.opening import open_model
from teamdetr.detection.storage.importers.transfer import transfer_weights

__all__ = ["open_model", "transfer_weights"]
