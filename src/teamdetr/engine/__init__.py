"""The one training loop, with its schedules, weight averaging, run folders and processes."""
