"""One page on what a detector finds, where it errs and what each of its queries does.

``collect`` runs the model once; ``numbers`` measures what it saw; ``plots`` draws; ``page`` writes.
"""

from teamdetr.detection.report.writing import write_report as write_report
from teamdetr.detection.report.writing import write_training_report as write_training_report
