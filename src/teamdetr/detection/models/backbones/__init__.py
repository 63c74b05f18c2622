"""Networks that turn pixels into feature maps."""
