"""From ONNX to a TensorFlow graph: the walk, the rules that it calls, and onnx-tf as a second back end."""
