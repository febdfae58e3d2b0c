"""Why a model is refused."""

from tf_runtime import InputError


class Unsupported(InputError):
    """The model holds something that cannot be converted exactly."""


class Invalid(Unsupported):
    """A node breaks ONNX's own specification, so no rule could convert it."""
