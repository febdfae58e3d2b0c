"""Elementwise operators that some consumer lacks, or gets wrong at the edges."""

from __future__ import annotations

import itertools
import math

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.operators import BROADCASTING
from conversion.graph.passes.driver import Context, rewrites

_MAX_BROADCAST_RANK = _MAX_ARG_EXTREME_RANK = 5
_MOST_IN_ONE_TOTAL = 4096


@rewrites(*BROADCASTING)
def tile_high_rank_broadcasts(tensor: Tensor, _: Context) -> Tensor | None:
    """TensorFlow merges neighbouring axes that broadcast alike, and then takes five at most.

    before:  Add([2,1,2,1,2,1], [1,2,1,2,1,2])
    after:   Add(Tile(...), Tile(...))
    """
    if tensor.rank <= _MAX_BROADCAST_RANK:
        return None
    shapes = [(1,) * (tensor.rank - x.rank) + x.shape for x in tensor.inputs]
    patterns = [[size == 1 for size in sizes] for sizes in zip(*shapes, strict=True)]
    runs = list(itertools.groupby(pattern for pattern in patterns if not all(pattern)))
    if len(runs) <= _MAX_BROADCAST_RANK:
        return None
    return tensor.with_inputs(*(g.broadcast_to(x, tensor.shape) for x in tensor.inputs))


@rewrites("ArgMax", "ArgMin")
def flatten_high_rank_arg_extremes(tensor: Tensor, _: Context) -> Tensor | None:
    """TensorFlow 1.15's kernels take five axes at most.

    before:  ArgMax(x, axis)
    after:   Reshape(ArgMax(Reshape(x, [before, along, after]), 1))
    """
    x, axis = tensor.inputs[0], int(tensor.inputs[1])
    if x.rank <= _MAX_ARG_EXTREME_RANK:
        return None
    merged = g.reshape(x, [g.product(x.shape[:axis]), x.shape[axis], g.product(x.shape[axis + 1 :])])
    return g.reshape(g.cast(g.arg_extreme(tensor.op, merged, 1), tensor.dtype), tensor.shape)


@rewrites("Neg")
def negate_by_multiplying(tensor: Tensor, _: Context) -> Tensor | None:
    """The Neg of TensorFlow 1.15 and of Lite is 0 - x, which never gives the -0 that atan2 and division tell from 0.

    before:  Neg(x)
    after:   x * -1
    """
    return tensor.inputs[0] * -1 if tensor.is_float else None


@rewrites("Mul")
def times_zero_as_difference(tensor: Tensor, _: Context) -> Tensor | None:
    """TensorFlow 1.15 would rewrite x * 0 as 0, which differs for NaN and infinity.

    before:  x * 0
    after:   x - x
    """
    for x, factor in (tensor.inputs, tensor.inputs[::-1]):
        if tensor.is_float and factor.is_constant and not factor.value.any():
            return g.broadcast_to(x - x, tensor.shape)
    return None


@rewrites("LogicalNot")
def negate_comparisons_by_equality(tensor: Tensor, _: Context) -> Tensor | None:
    """TensorFlow would rewrite LogicalNot(a < b) as a >= b, which differs for NaN.

    before:  LogicalNot(a < b)
    after:   Equal(a < b, False)
    """
    [x] = tensor.inputs
    compares_floats = any(operand.is_float for operand in x.inputs)
    return g.equal(x, False) if compares_floats else None


@rewrites("FloorMod")
def floor_mod_by_truncation(tensor: Tensor, _: Context) -> Tensor | None:
    """On floats, TensorFlow 1.15's FloorMod mishandles infinities and tiny remainders, where signs differ.

    before:  FloorMod(a, b)
    after:   Mod(a, b), plus b where their signs differ
    """
    if not tensor.is_float or all(map(_is_magnitude, tensor.inputs)):
        return None
    a, b = tensor.inputs
    rest = g.elementwise("Mod", a, b)
    signs_differ = ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))
    return g.where(signs_differ, rest + b, rest)


def _is_magnitude(x: Tensor) -> bool:
    return x.op == "Abs" or (x.is_constant and bool((x.value >= 0).all()))


@rewrites("Pow")
def half_powers_as_roots(tensor: Tensor, _: Context) -> Tensor | None:
    """TensorFlow would do this itself, out of sight of `keep_non_finite`.

    before:  Pow(x, 0.5) or Pow(x, -0.5)
    after:   Sqrt(x) or Reciprocal(Sqrt(x))
    """
    x, exponent = tensor.inputs
    is_half = exponent.is_constant and exponent.value.size == 1 and abs(exponent.value.item()) == 0.5
    if not is_half or x.shape != tensor.shape:
        return None
    root = g.elementwise("Sqrt", x)
    return root if exponent.value.item() > 0 else g.elementwise("Reciprocal", root)


@rewrites("Sum", "Mean")
def sum_large_maps_axis_by_axis(tensor: Tensor, _: Context) -> Tensor | None:
    """Along outer axes TensorFlow keeps one running total, which drifts by 4e-4 over a plain 224 x 224 map.

    before:  Mean(x, [1, 2])
    after:   Mean(Mean(x, [1]), [2])
    """
    x, listed = tensor.inputs
    axes = listed.value.tolist() if listed.is_constant else []
    sizes = [x.shape[axis] for axis in axes]
    is_small = all(isinstance(size, int) for size in sizes) and math.prod(sizes) <= _MOST_IN_ONE_TOTAL
    if not x.is_float or len(axes) < 2 or x.rank - 1 in axes or is_small:
        return None
    first = g.reduce(tensor.op, x, axes[:1], keep=True)
    rest = g.reduce(tensor.op, first, axes[1:], keep=True)
    return rest if tensor.attributes["keep_dims"] else g.squeeze(rest, axes)
