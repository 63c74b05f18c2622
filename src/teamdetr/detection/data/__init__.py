"""Datasets: reading, checking, splitting, writing and generating them."""

__all__: list[str] = []
