"""``team-pico``, ``team-nano`` and ``team-small``: Team DETR designed for small data and little compute."""
