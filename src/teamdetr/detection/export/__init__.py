"""Detectors as files for other runtimes: writing them, and checking them against PyTorch."""
