"""Team DETR: a detector whose queries work as a team."""

__version__ = "0.1.0"
