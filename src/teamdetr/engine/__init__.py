"""The one training loop, with its schedules, EMA, run folders and processes."""
