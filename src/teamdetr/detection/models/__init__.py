"""The detectors. ``presets`` builds each by name."""

__all__: list[str] = []
