"""Scoring detections against a dataset's labels."""
