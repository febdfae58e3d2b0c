"""The second back end: onnx-tf 1.10."""
