"""Making and checking labels with a model's help."""
