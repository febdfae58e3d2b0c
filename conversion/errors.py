"""Why a model is refused."""

from tf_runtime import InputError


class Unsupported(InputError):
    """The model holds something that cannot be converted exactly."""
