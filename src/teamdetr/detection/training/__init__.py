"""Training a detector: its settings, the recipes that fill them in, its batches and its task."""
