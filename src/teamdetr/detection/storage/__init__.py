"""Models on disk and on the hub: model folders, other projects' checkpoints, model cards."""
