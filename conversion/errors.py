"""Why a model is refused."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tf_runtime import InputError

if TYPE_CHECKING:
    from conversion.graph import Tensor


class Unsupported(InputError):
    """The model holds something that cannot be converted exactly."""


class NotConstant(Unsupported):
    def __init__(self, tensor: Tensor) -> None:
        super().__init__("it needs a size or option at conversion time that the model computes when it runs")
        self.tensor = tensor
