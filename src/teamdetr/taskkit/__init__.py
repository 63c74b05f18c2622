"""What translation, captioning and point clouds share: splits, starting a run, model folders, pictures."""
