"""Large images, seen through windows: cutting them for training, and merging what is found in them."""
