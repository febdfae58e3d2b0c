"""Special functions that ONNX lacks. These operators are in our own domain, and mean what TensorFlow's do."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.lowering.names import OWN_DOMAIN
from conversion.lowering.registry import lowers


def _register_gamma_function(name: str) -> None:
    @lowers(name, domain=OWN_DOMAIN)
    def rule(*operands: Tensor) -> Tensor:
        """In float64, since the float32 kernels lose digits for large or negative arguments."""
        return g.cast(g.elementwise(name, *(g.cast(x, np.float64) for x in operands)), operands[0].dtype)


for _name in ("Lgamma", "Digamma", "Zeta", "Igamma", "Igammac"):
    _register_gamma_function(_name)


@lowers("NextAfter", domain=OWN_DOMAIN)
def next_after(x: Tensor, towards: Tensor, /) -> Tensor:
    return g.elementwise("NextAfter", x, towards)
