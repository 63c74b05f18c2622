"""``team-pico``, ``team-nano`` and ``team-small``: Team DETR designed for small data and little compute."""

from teamdetr.detection.models.nano.config import NanoConfig as NanoConfig
from teamdetr.detection.models.nano.model import Nano as Nano
