"""The journal of `review`, which is laid over a dataset's own label files."""
