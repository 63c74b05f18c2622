"""Running ONNX and OpenVINO files."""
