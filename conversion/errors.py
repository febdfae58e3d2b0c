"""Why a model is refused."""

from tf_runtime import InputError


class Unsupported(InputError):
    """The kind of `InputError` for a model that holds something which cannot be converted exactly."""


class Invalid(Unsupported):
    """A node breaks ONNX's own specification, so no rule could convert it."""
