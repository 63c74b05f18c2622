"""Former home of these names."""

from teamdetr.console import count_of, some_of  # noqa: F401
from teamdetr.detection.data.annotations import Box  # noqa: F401
