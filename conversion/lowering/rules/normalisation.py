"""Normalisation layers."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.errors import Invalid
from conversion.graph import Tensor
from conversion.lowering.registry import lowers


def _per_channel(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return x * g.along(g.cast(scale, x.dtype), 1, x.rank) + g.along(g.cast(shift, x.dtype), 1, x.rank)


@lowers("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    mean: Tensor,
    variance: Tensor,
    /,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    outputs: int,
) -> tuple[Tensor, ...]:
    if not training_mode and outputs == 1:
        factor = scale * g.cast(g.elementwise("Rsqrt", variance + epsilon), scale.dtype)
        return (_per_channel(x, factor, shift - g.cast(mean, scale.dtype) * factor),)
    axes = [0, *range(2, x.rank)]
    y, batch_mean, _ = g.standardised(x, axes, epsilon)
    batch_variance = g.reduce("Mean", g.elementwise("Square", g.cast(x, batch_mean.dtype) - batch_mean), axes)
    pairs = [(mean, g.reshape(batch_mean, [-1])), (variance, batch_variance)]
    running = [old * momentum + g.cast(new, old.dtype) * (1 - momentum) for old, new in pairs]
    return _per_channel(y, scale, shift), *running


@lowers("InstanceNormalization", widen=True)
def instance_normalization(x: Tensor, scale: Tensor, shift: Tensor, /, *, epsilon: float = 1e-5) -> Tensor:
    return _per_channel(g.standardised(x, range(2, x.rank), epsilon)[0], scale, shift)


@lowers("GroupNormalization", widen=True)
def group_normalization(
    x: Tensor, scale: Tensor, shift: Tensor, /, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    groups = g.reshape(x, [x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]])
    y = g.standardised(groups, range(2, groups.rank), epsilon)[0]
    if scale.shape == (num_groups,):  # before opset 21 there was one for each group
        return g.reshape(_per_channel(y, scale, shift), x.shape)
    return _per_channel(g.reshape(y, x.shape), scale, shift)


@lowers("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    shift: Tensor | float = 0,
    /,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, ...]:
    axes, shift = range(g.axis_of(x, axis), x.rank), g.as_tensor(shift, x.dtype)
    if len(g.broadcast_shape([x.shape, scale.shape, shift.shape])) > x.rank or {scale.dtype, shift.dtype} != {x.dtype}:
        raise Invalid("its scale and shift do not fit its input")
    _, *statistics = g.standardised(x, axes, epsilon)
    return g.layer_norm(x, scale, shift, axes, epsilon), *(g.cast(value, np.float32) for value in statistics)


@lowers("LpNormalization", widen=True)
def lp_normalization(x: Tensor, /, *, axis: int = -1, p: int = 2) -> Tensor:
    total = g.reduce("Sum", g.elementwise("Abs" if p == 1 else "Square", x), [axis], keep=True)
    return x / g.where(g.equal(total, 0), 1, total if p == 1 else g.elementwise("Sqrt", total))


@lowers("LRN", widen=True)
def lrn(x: Tensor, /, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    if size < 1 or x.rank < 2:
        raise Invalid(f"it spans {size} channels of a tensor of rank {x.rank}")
    if size % 2 and x.rank == 4 and x.dtype == np.float32:
        image = g.channels_last(g.expect_finite(x))  # the kernel's running sum would carry NaN to every channel
        result = g.op("LRN", image, shape=image.shape, depth_radius=size // 2, bias=bias, alpha=alpha / size, beta=beta)
        return g.channels_first(result)
    squares = g.pad(x * x, {1: ((size - 1) // 2, size // 2)})
    total = sum(g.narrow(squares, 1, start, x.shape[1]) for start in range(size))
    return x * g.elementwise("Pow", total * (alpha / size) + bias, -beta)
