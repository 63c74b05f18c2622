"""Following objects through a video, and counting them (the ``track`` extra)."""
