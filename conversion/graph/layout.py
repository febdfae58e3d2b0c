"""Layout, handled once.

ONNX puts channels first and TensorFlow last. A value's layout is a pending Transpose on top of the tensor that is
really stored. Operators that do not care about axis order work on the stored tensor and put the same Transpose on
their result, and two Transposes in a row merge. So one is written only where a consumer cannot do without it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from conversion.errors import Unsupported
from conversion.graph.emit import op
from conversion.graph.sizes import entries, exact_quotient, factors, is_size_list, product, vector
from conversion.graph.tensor import Dim, Tensor, as_tensor, constant

Layout = list[int]  # for each axis of a value, the axis of the stored tensor that holds it


def stored(x: Tensor) -> tuple[Tensor, Layout]:
    """The tensor that really holds `x`, and the order of axes with which `transpose` makes `x` of it."""
    if x.op == "Transpose":
        return x.inputs[0], x.inputs[1].value.tolist()
    return x, list(range(x.rank))


def transpose(x: Tensor, order: Iterable[int]) -> Tensor:
    """`x` with its axes in `order`. This is the only place that makes a Transpose, and merges two in a row."""
    source, layout = stored(x)
    order = [layout[axis_of(x, axis)] for axis in order]
    if sorted(order) != list(range(x.rank)):
        raise Unsupported(f"it takes a tensor of rank {len(order)}, but is given one of rank {x.rank}")
    if order == sorted(order):
        return source
    return op("Transpose", source, constant(order, np.int32), shape=[source.shape[axis] for axis in order])


def inverse(order: Sequence[int]) -> Layout:
    return sorted(range(len(order)), key=order.__getitem__)


def in_layout(x: Tensor, layout: Layout) -> Tensor:
    """The tensor to store so that `transpose(it, layout)` is `x`."""
    return transpose(x, inverse(layout))


def shared_layout(operands: Sequence[Tensor]) -> Layout:
    """That of the operand which would cost most to move. At a tie, a pending layout beats the plain one."""

    def cost(x: Tensor) -> tuple[bool, int, bool]:
        return not x.is_constant, sum(size != 1 for size in x.shape), x.op == "Transpose"

    return stored(max(operands, key=cost))[1]


def moves_data(x: Tensor) -> bool:
    """Whether a pending Transpose changes the order in memory. Moving axes of size 1 does not."""
    order = [place for place, size in zip(stored(x)[1], x.shape, strict=True) if size != 1]
    return order != sorted(order)


def move_axis(x: Tensor, source: int, target: int) -> Tensor:
    """`x` with its axis `source` moved to `target`."""
    order = [axis for axis in range(x.rank) if axis != axis_of(x, source)]
    order.insert(axis_of(x, target), axis_of(x, source))
    return transpose(x, order)


def channels_last(x: Tensor) -> Tensor:
    """`x` with axis 1 moved to the end: from [N,C,...] to [N,...,C]."""
    return move_axis(x, 1, -1)


def channels_first(x: Tensor) -> Tensor:
    """`x` with its last axis moved to 1: from [N,...,C] to [N,C,...]."""
    return move_axis(x, -1, 1)


def axis_of(x: Tensor, axis: int) -> int:
    """`axis` of `x`, counted from the front. One that `x` lacks refuses the node."""
    if not -x.rank <= axis < x.rank:
        raise Unsupported(f"it names axis {axis} of a tensor of rank {x.rank}")
    return axis % x.rank


def size_along(x: Tensor, axis: int) -> Dim:
    """The size of `x` along an `axis` that the model names. One that `x` lacks refuses the node."""
    return x.shape[axis_of(x, axis)]


def reshape(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """`x` in another `shape`, of which one size may be -1.

    Runs of axes that are split or merged on their own keep their place in storage.
    """
    if tuple(shape) != x.shape:
        shape = _resolved(x, shape)
    if tuple(shape) == x.shape:
        return x
    source, layout = stored(x)
    if source is x or 0 in x.shape:
        return reshape_stored(x, shape)
    runs = sorted(_runs(x.shape, shape), key=lambda run: max((layout[axis] for axis in run[0]), default=-1))
    old = [axis for run in runs for axis in run[0]]
    moved = transpose(x, [axis for axis in range(x.rank) if axis not in old] + old)
    new = [axis for run in runs for axis in run[1]]
    for axis in range(len(shape)):  # axes of size 1 may go anywhere; after their neighbour keeps the order plain
        if axis not in new:
            new.insert(new.index(axis - 1) + 1 if axis else 0, axis)
    return transpose(reshape_stored(moved, [shape[axis] for axis in new]), inverse(new))


def reshape_stored(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    while x.op == "Reshape" or (x.op == "Transpose" and not moves_data(x)):
        x = x.inputs[0]
    if tuple(shape) == x.shape:
        return x
    if is_size_list(x) and not shape:
        return as_tensor(entries(x)[0])
    if not x.rank and len(shape) == 1 and x.dtype.kind in "ib":
        return vector([x], x.dtype)
    free = sum(isinstance(size, Tensor) for size in shape)
    sizes = [-1 if isinstance(size, Tensor) else size for size in shape] if free == 1 and 0 not in shape else shape
    return op("Reshape", x, vector(sizes, np.int32), shape=shape)


def _resolved(x: Tensor, shape: Sequence[Dim]) -> list[Dim]:
    """Expresses the one size that is -1, or new, through the sizes of `x`, so that equal sizes stay recognisable."""
    shape = [int(size) if isinstance(size, Tensor) and size.is_constant else size for size in shape]
    known = set(factors(x.shape).free)
    unknown = [axis for axis, size in enumerate(shape) if size == -1 or not set(factors([size]).free) <= known]
    axis = shape.index(-1) if -1 in shape else unknown[0] if len(unknown) == 1 else None
    if axis is not None:
        others = shape[:axis] + shape[axis + 1 :]
        if shape[axis] == -1 and (0 in others or -1 in others):
            raise Unsupported(f"the size that is left open in {shape} could be any")
        size = exact_quotient(x.shape, others)
        if size is not None or shape[axis] == -1:
            shape[axis] = product(x.shape) // product(others) if size is None else size
    old, new = factors(x.shape), factors(shape)
    if not old.free and not new.free and old.number != new.number:
        raise Unsupported(f"it reshapes a tensor of shape {x.static_shape} to {shape}")
    return shape


def _runs(old: Sequence[Dim], new: Sequence[Dim]) -> list[tuple[list[int], list[int]]]:
    """Pairs of runs of old and new axes that hold the same elements, leaving out axes of size 1."""
    olds, news = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new))
    new_cuts = {factors(new[: news[cut]]): cut for cut in range(1, len(news))}
    old_cuts = {factors(old[: olds[cut]]): cut for cut in range(1, len(olds))}
    cuts = [(0, 0), *((cut, new_cuts[size]) for size, cut in old_cuts.items() if size in new_cuts), (None, None)]
    return [(olds[a:b], news[c:d]) for (a, c), (b, d) in itertools.pairwise(cuts)]


def unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x` with a new axis of size 1 at each of `axes`, which are positions in the result."""
    rank, sizes = x.rank + len(axes), iter(x.shape)
    return reshape(x, [1 if axis in axes or axis - rank in axes else next(sizes) for axis in range(rank)])


def squeeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x` without `axes`, which must have size 1."""
    dropped = [axis_of(x, axis) for axis in axes]
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def with_rank(x: Tensor, rank: int) -> Tensor:
    """`x` with leading axes of size 1 up to `rank`, as broadcasting adds them."""
    return x if x.rank >= rank else unsqueeze(x, range(rank - x.rank))


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """The vector `x`, shaped to broadcast along `axis` of a tensor of `rank`."""
    return reshape(x, [-1] + [1] * (rank - 1 - axis % rank)) if x.rank else x
