"""``team-pico``, ``team-nano`` and ``team-small``: Team DETR designed for small data and little compute."""

from teamdetr.detection.models.nano.config import NanoConfig
from teamdetr.detection.models.nano.model import Nano

__all__ = ["Nano", "NanoConfig"]
