"""Reading and writing video one frame at a time, with PyAV (the ``video`` extra)."""
