"""Making a graph stop with an error, where going on would give a wrong answer."""

from __future__ import annotations

import numpy as np

from conversion.errors import Unsupported
from conversion.graph.arithmetic import cast
from conversion.graph.emit import op
from conversion.graph.layout import reshape, stored, transpose
from conversion.graph.tensor import Tensor

EXPECT_FINITE = "ExpectFinite"  # a mark and not an operator: `keep_non_finite` takes it out


def expect_finite(x: Tensor) -> Tensor:
    """`x`, for a rule that is right on finite values only. If `x` could hold others, the graph gets a check."""
    if x.is_constant or not x.is_float:
        return x
    source, layout = stored(x)
    return transpose(Tensor(EXPECT_FINITE, [source], x.dtype, source.shape), layout)


def require(x: Tensor, holds: Tensor, message: str) -> Tensor:
    """`x` itself if the boolean scalar `holds` is true. Otherwise the graph fails, at a node named after `message`.

    It is written `x - 1 % holds`. An int32 division by zero is an error in every TensorFlow, in TensorFlow Lite,
    whose converter drops Assert, and beside a GPU, since int32 arithmetic stays on the host. Unlike a Reshape that
    fails, it leaves all shapes static, which Lite's fast kernels need.
    """
    if holds.is_constant:
        if not holds:
            raise Unsupported(f"the graph would always stop: {message}")
        return x
    zero = op("FloorMod", np.int32(1), cast(reshape(holds, []), np.int32), shape=[])
    zero.name = message
    source, layout = stored(x)
    is_narrow = not x.is_float and x.dtype.itemsize < 4  # Lite subtracts neither these nor booleans
    number = cast(source, np.int32) if is_narrow else source
    checked = cast(op("Sub", number, cast(zero, number.dtype), shape=source.shape), x.dtype)
    checked.is_size = x.is_size
    return transpose(checked, layout)


def is_check(tensor: Tensor) -> bool:
    """Whether `tensor` is the subtraction that `require` makes of floats."""
    if tensor.op != "Sub" or tensor.inputs[1].op != "Cast" or tensor.inputs[1].inputs[0].op != "FloorMod":
        return False
    one, holds = tensor.inputs[1].inputs[0].inputs
    return one.is_constant and not holds.rank and holds.op == "Cast" and holds.inputs[0].dtype == bool
