"""From ONNX to a TensorFlow graph: the walk, the rules that it calls, and onnx-tf as a second back end."""

from conversion.lowering import rules  # noqa: F401 (registers them, before any of a user's)
