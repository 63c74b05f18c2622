"""What every layer speaks of: an image's objects, their boxes and masks, and how a model sees images."""
