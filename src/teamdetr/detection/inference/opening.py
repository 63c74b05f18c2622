"""From a MODEL to its predictor. PyTorch is imported only for a model that needs it."""

from typing import Any

from teamdetr.detection.storage.kinds import ModelLike, resolve
from teamdetr.errors import InputError


def open_predictor(
    model: ModelLike, device: str = "auto", classes: Any = None, *, may_be_results: bool = False
) -> Any:
    """A ``Predictor``. ``classes`` are the words for a zero-shot model; other kinds have no use for them."""
    resolved = resolve(model)
    if resolved.kind.name == "results" and not may_be_results:
        raise InputError(f"{resolved}: holds detections, not a model. Only eval and report take it.")
    if resolved.kind.name == "words" and not classes:
        raise InputError(
            f"{resolved}: is a zero-shot model, which needs words. Give it to predict or label, with the "
            'things to find: --classes "cat,dog".'
        )
    if resolved.kind.predictor:
        return resolved.kind.predictor(resolved, device, classes)
    from teamdetr.detection.inference.pytorch import ModelPredictor
    from teamdetr.detection.storage.importers import open_model
    from teamdetr.runtime.devices import choose_device

    return ModelPredictor(*open_model(resolved), choose_device(device))
