"""Constants, casts and generated tensors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from conversion import graph as g
from conversion.errors import Unsupported
from conversion.graph import Dim, Tensor
from conversion.lowering.onnx_values import numpy_type
from conversion.lowering.parameters import Value
from conversion.lowering.registry import lowers


@lowers("Constant")
def constant(**attributes: Tensor | int | float | str | Sequence[int] | Sequence[float]) -> Tensor:
    [(name, value)] = attributes.items()
    if name not in ("value", "value_int", "value_ints", "value_float", "value_floats"):
        raise Unsupported(f"it has a {name}")
    return g.as_tensor(value, np.float32 if "float" in name else np.int64)


@lowers("ConstantOfShape")
def constant_of_shape(shape: Sequence[Dim], /, *, value: Tensor | None = None) -> Tensor:
    return g.broadcast_to(g.constant(0, np.float32) if value is None else g.reshape(value, []), shape)


@lowers("Cast")
def cast(x: Tensor, /, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    dtype = numpy_type(to)
    if x.is_float and dtype.kind in "iu" and dtype.itemsize < 4:
        x = g.cast(x, np.int32)  # so that 300.0 wraps round as in PyTorch; current TensorFlow would stop at 255
    return g.cast(x, dtype)


@lowers("CastLike")
def cast_like(x: Tensor, other: Tensor, /, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return g.cast(x, other.dtype)


@lowers("BitCast")
def bit_cast(x: Tensor, /, *, to: int) -> Tensor:
    dtype = numpy_type(to)
    if bool in (x.dtype, dtype):  # TensorFlow's Bitcast takes no booleans, which are one byte of 0 or 1
        return g.cast(x, dtype)
    return g.elementwise("Bitcast", x, dtype=dtype)


@lowers("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, /, *, stash_type: int = 1) -> Tensor:
    """Computed as start + i * delta. TensorFlow's Range adds delta up, which drifts in floating point."""
    wide = np.promote_types(start.dtype, np.float32) if start.is_float else np.int64
    first, last, step = (g.cast(g.reshape(x, []), wide) for x in (start, limit, delta))
    if start.is_float:
        count = g.cast(g.elementwise("Ceil", (last - first) / step), np.int64)
    else:
        count = last - first if step.is_constant and int(step) == 1 else -((first - last) // step)
    return g.cast(g.arange(count if g.is_size(count) else g.maximum(count, 0), wide) * step + first, start.dtype)


@lowers("EyeLike")
def eye_like(x: Tensor, /, *, dtype: int | None = None, k: int = 0) -> Tensor:
    diagonal = g.equal(g.arange(x.shape[0])[:, None] + k, g.arange(x.shape[1]))
    return g.cast(diagonal, x.dtype if dtype is None else numpy_type(dtype))


@lowers("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, /, *, axis: int = -1) -> Tensor:
    size = g.entries(g.cast(depth, np.int64))[0]
    hot = g.equal(g.unsqueeze(g.from_the_end(indices, size), [axis]), g.along(g.arange(size), axis, indices.rank + 1))
    return g.where(hot, values[1], values[0])


@lowers("Identity")
def identity(x: Value, /) -> Value:
    return x


@lowers("Dropout")
def dropout(
    x: Tensor, /, ratio: Tensor | float = 0.5, training_mode: bool = False, *, seed: int = 0
) -> tuple[Tensor, Tensor]:
    if training_mode and g.as_tensor(ratio):
        raise Unsupported("it is random: dropout is in training mode")
    return x, g.full(x.shape, True, bool)


@lowers("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial")
def refuse_random(*inputs: Tensor, **attributes: object) -> Tensor:
    raise Unsupported("it is random, so no conversion could be shown to be right")
