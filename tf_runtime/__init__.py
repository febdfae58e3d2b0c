"""Load a bundle and run it by tensor name. Works alone, from Python 3.7 with TensorFlow 1.13 on."""

from . import child
from .errors import InputError, Torch2pbError, VerificationError
from .model import Model, Prediction, load

__all__ = ["InputError", "Model", "Prediction", "Torch2pbError", "VerificationError", "child", "load"]
