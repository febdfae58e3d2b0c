"""Older spellings, for the operators and attributes that came after TensorFlow 1.13."""

from __future__ import annotations

import numpy as np

from conversion import graph as g
from conversion.graph import Dim, Tensor
from conversion.graph.operators import INLINED
from conversion.graph.passes.driver import Context, rewrites


def _without(tensor: Tensor, *names: str) -> dict[str, object]:
    return {name: value for name, value in tensor.attributes.items() if name not in names}


@rewrites("Conv2D")
def pad_before_convolving(tensor: Tensor, _: Context) -> Tensor | None:
    """The padding is SAME or none.

    before:  Conv2D(x, EXPLICIT)
    after:   Conv2D(Pad(x), VALID)
    """
    if tensor.attributes["padding"] != "EXPLICIT":
        return None
    image, kernel = tensor.inputs
    top, bottom, left, right = tensor.attributes["explicit_paddings"][2:6]
    padded = g.pad(image, {1: (top, bottom), 2: (left, right)})
    options = _without(tensor, "padding", "explicit_paddings")
    return Tensor("Conv2D", [padded, kernel], tensor.dtype, tensor.shape, padding="VALID", **options)


@rewrites("SelectV2")
def select_among_equal_shapes(tensor: Tensor, _: Context) -> Tensor:
    """Select does not broadcast, though its condition may be a scalar.

    before:  SelectV2(condition, a, 0)
    after:   Select(condition, a, Fill(0))
    """
    condition, *choices = tensor.inputs
    if condition.rank:
        condition = g.broadcast_to(condition, tensor.shape)
    choices = [g.broadcast_to(x, tensor.shape) for x in choices]
    return Tensor("Select", [condition, *choices], tensor.dtype, tensor.shape)


@rewrites("BatchMatMulV2")
def multiply_equal_batches(tensor: Tensor, _: Context) -> Tensor:
    """BatchMatMul does not broadcast.

    before:  BatchMatMulV2(a, b)
    after:   BatchMatMul(Tile(a), b)
    """
    operands = [g.broadcast_to(x, [*tensor.shape[:-2], *x.shape[-2:]]) for x in tensor.inputs]
    return Tensor("BatchMatMul", operands, tensor.dtype, tensor.shape, **tensor.attributes)


@rewrites("ResizeBilinear")
def resize_by_gathering(tensor: Tensor, _: Context) -> Tensor | None:
    """The kernel knows nothing of pixels' centres. Where it need not, only the attribute goes.

    before:  ResizeBilinear(x, half_pixel_centers)
    after:   along each axis, Gather(x) + (Gather(x) - Gather(x)) * share
    """
    if "half_pixel_centers" not in tensor.attributes:
        return None
    if not tensor.attributes["half_pixel_centers"]:
        return Tensor(tensor.op, tensor.inputs, tensor.dtype, tensor.shape, **_without(tensor, "half_pixel_centers"))
    image = tensor.inputs[0]
    for axis in (2, 1):  # whole rows are the cheaper to gather, so they are gathered from the larger image
        if image.shape[axis] != tensor.shape[axis]:
            image = _stretched(image, axis, tensor.shape[axis])
    return image


def _stretched(image: Tensor, axis: int, size: Dim) -> Tensor:
    old, new = g.cast(image.shape[axis], np.float64), g.cast(size, np.float64)
    places = g.clip((g.arange(size, np.float64) + 0.5) * old / new - 0.5, 0, old - 1)
    lower = g.elementwise("Floor", places)
    upper = g.minimum(lower + 1, old - 1)
    first, second = (g.gather(image, g.cast(taps, np.int32), axis) for taps in (lower, upper))
    return first + (second - first) * g.along(g.cast(places - lower, image.dtype), axis, image.rank)


@rewrites("TensorListPushBack", "TensorListStack")
def collect_by_concatenating(tensor: Tensor, _: Context) -> Tensor | None:
    """TensorListStack gained an operand after 1.13, so no one form loads everywhere. An empty list stops this one.

    The elements are flat, because 1.15's kernel remembers their other sizes from one run to the next.

    before:  TensorListStack(TensorListPushBack(list, x))
    after:   Reshape(TensorListConcat(TensorListPushBack(list, Reshape(x, [-1]))))
    """
    handle, x = tensor.inputs
    if tensor.op == "TensorListPushBack":
        if x.rank == 1:
            return None
        return tensor.with_inputs(handle, g.op("Reshape", x, np.array([-1], np.int32), shape=[None]))
    values = Tensor("TensorListConcat", [handle], tensor.dtype, [None])
    shape = g.concat([g.vector(tensor.shape[:1], np.int32), x], 0)
    return Tensor("Reshape", [values, shape], tensor.dtype, tensor.shape)


@rewrites("StatelessWhile")
def call_the_body(tensor: Tensor, _: Context) -> None:
    """It can inline only a While that has state. The loop stays the same node, since its bodies belong to it.

    before:  StatelessWhile(inlined)
    after:   StatelessWhile
    """
    tensor.attributes.pop(INLINED, None)


OLDER_SPELLINGS = (
    call_the_body,
    pad_before_convolving,
    select_among_equal_shapes,
    multiply_equal_batches,
    resize_by_gathering,
    collect_by_concatenating,
)
