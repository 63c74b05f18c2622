"""From images to detections, by a PyTorch model or an exported one."""
