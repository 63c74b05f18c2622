"""Opening a model wherever it comes from, and carrying its weights into another."""

from teamdetr.detection.storage.importers.opening import open_model as open_model
from teamdetr.detection.storage.importers.transfer import transfer_weights as transfer_weights
