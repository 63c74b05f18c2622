"""The detectors. ``presets`` builds each by name."""
