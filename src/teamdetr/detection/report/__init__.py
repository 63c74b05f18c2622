"""One page on what a detector finds, where it errs and what each of its queries does.

``collect`` runs the model once; ``numbers`` measures what it saw; ``plots`` draws; ``page`` writes.
"""

from typing import Any

from teamdetr.detection.evaluation.selection import Subject  # noqa: F401
from teamdetr.detection.report.writing import write_report, write_training_report

__all__ = ["write_report", "write_training_report"]


def write_quick_report(run: Any, dataset: Any, device: str = "cpu") -> Any:
    return write_training_report(run, dataset, dataset.splits["val"], None, device=device)
