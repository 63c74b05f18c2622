"""Datasets: reading, checking, splitting, writing and generating them."""
