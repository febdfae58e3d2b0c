"""Layers and array operators, in the forms that the kernels of TensorFlow.js take."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.passes.convolution import Layer, strided_by_slicing
from conversion.graph.passes.driver import Context, rewrites

_LARGEST = np.finfo(np.float32).max
_SECOND_LARGEST = np.nextafter(_LARGEST, np.float32(0))
_THIRD_LARGEST = np.nextafter(_SECOND_LARGEST, np.float32(0))


@rewrites("Convolution")
def stride_dilated_by_slicing(tensor: Tensor, _: Context) -> Tensor | None:
    """A convolution takes strides or dilations, but not both.

    before:  Convolution(x, strides, dilations)
    after:   Slice(Convolution(Pad(x), dilations))
    """
    layer = Layer.of(tensor)
    has_both = max(w.stride for w in layer.axes) > 1 and max(w.dilation for w in layer.axes) > 1
    return strided_by_slicing(layer) if has_both else None


@rewrites("All")
def deny_any_exception(tensor: Tensor, _: Context) -> Tensor | None:
    """All of nothing should be true, and its kernel says false. Any is right.

    before:  All(x)
    after:   LogicalNot(Any(LogicalNot(x)))
    """
    x, axes = tensor.inputs
    if all(x.static_shape):
        return None
    return ~Tensor("Any", [g.op("LogicalNot", x, shape=x.shape), axes], bool, tensor.shape, **tensor.attributes)


@rewrites("TensorScatterAdd", "UnsortedSegmentSum")
def scatter_into_zeros(tensor: Tensor, _: Context) -> Tensor:
    """ScatterNd is the one operator here that adds what meets in one place.

    before:  TensorScatterAdd(x, places, updates)
    after:   x + ScatterNd(places, updates)
    """

    def scattered(places: Tensor, updates: Tensor) -> Tensor:
        return g.op("ScatterNd", places, updates, g.vector(tensor.shape, places.dtype), shape=tensor.shape)

    if tensor.op == "TensorScatterAdd":
        x, places, updates = tensor.inputs
        return x + scattered(places, updates)
    updates, segments, _count = tensor.inputs
    return scattered(segments[..., None], updates)


@rewrites("UnsortedSegmentMax")
def find_last_by_sorting(tensor: Tensor, _: Context) -> Tensor | None:
    """A scatter asks for the last position of each segment, and has none that is empty.

    before:  UnsortedSegmentMax(Range, segments)
    after:   Gather(order, UpperBound(Gather(segments, order), Range) - 1), where order sorts the segments
    """
    positions, segments, _count = tensor.inputs
    is_listed = positions.is_constant and np.array_equal(positions.value, np.arange(positions.value.size))
    is_counted = positions.op == "Cast" and positions.inputs[0].op == "Range"  # as `graph.arange` makes it
    if not (is_listed or is_counted):
        return None
    order = g.sorted_positions(segments, segments.shape[0])
    wanted = g.arange(tensor.shape[0], segments.dtype)[None]
    ends = g.op("UpperBound", g.gather(segments, order, 0)[None], wanted, shape=wanted.shape, dtype=np.int32)
    return g.gather(positions, g.gather(order, ends[0] - 1, 0), 0)


@rewrites("TopKV2")
def sort_floats_by_value(tensor: Tensor, _: Context) -> Tensor | None:
    """`graph.sorted_positions` sorts floats by their bits, which TensorFlow.js cannot read.

    before:  TopKV2(the bits of x)
    after:   TopKV2(x, with the largest finite numbers for infinity and NaN)
    """
    ranks, count = tensor.inputs
    keys = _as_floats(ranks)
    return None if keys is None else Tensor(tensor.op, [keys, count], keys.dtype, tensor.shape, **tensor.attributes)


def _as_floats(ranks: Tensor) -> Tensor | None:
    """Floats in the same order as the `ranks` that were made of floats."""
    if ranks.op in ("Transpose", "Reshape"):
        keys = _as_floats(ranks.inputs[0])
        return None if keys is None else Tensor(ranks.op, [keys, ranks.inputs[1]], keys.dtype, ranks.shape)
    if ranks.op == "Sub" and ranks.inputs[0].is_constant and ranks.inputs[0].value.size == 1:
        keys = _as_floats(ranks.inputs[1])
        return None if keys is None else -keys
    if ranks.op != "SelectV2" or ranks.inputs[0].op != "Less":
        return None
    is_negative, _negated, magnitudes = ranks.inputs
    x = is_negative.inputs[0]
    if not x.is_float or magnitudes.op != "Minimum" or magnitudes.inputs[0].op != "Bitcast":
        return None
    x = g.cast(x, np.float32)  # the kernel compares by subtracting, so no two keys may be infinite
    bound = g.where(g.elementwise("IsInf", x), g.constant(_SECOND_LARGEST), _THIRD_LARGEST)
    return g.where(g.elementwise("IsNan", x), _LARGEST, g.minimum(g.maximum(x, -bound), bound))
