"""One page on what a detector finds, where it errs and what each of its queries does.

``observing`` runs the model once; ``numbers`` measures what it saw; ``plots`` draws; ``page`` writes.
"""

from teamdetr.detection.report.collect import Subject
from teamdetr.detection.report.writing import write_quick_report, write_report

__all__ = ["Subject", "write_quick_report", "write_report"]
