"""Export PyTorch to ONNX, lower ONNX to a TensorFlow GraphDef, and prove that the result computes the same."""

from conversion import backend
from conversion.errors import Unsupported
from conversion.lowering.registry import lowers
from conversion.lowering.walk import lower

__all__ = ["Unsupported", "backend", "lower", "lowers"]
