"""Lite's kernels take few axes, and its fast ones (XNNPACK's) take slices but not gathers."""

from __future__ import annotations

import itertools

import numpy as np

from conversion import graph as g
from conversion.graph import Tensor
from conversion.graph.layout import reshape_stored
from conversion.graph.lite.obstacles import MAX_RANKS
from conversion.graph.lite.translation import STRUCTURAL
from conversion.graph.operators import BROADCASTING
from conversion.graph.passes.driver import Context, rewrites

_XNNPACK_RANK = 6
_BROADCAST_RANK = 4
_BROADCAST_RANKS = dict.fromkeys(["AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum"], 5) | {"Atan2": 0}


@rewrites(*BROADCASTING)
def broadcast_fewer_axes(tensor: Tensor, _: Context) -> Tensor | None:
    """Neighbouring axes that broadcast alike are merged. If too many are left, the operands are repeated.

    before:  Less([2,3,4,5,6], [2,1,1,1,6])
    after:   Reshape(Less([2,60,6], [2,1,6]))
    """
    most = _BROADCAST_RANKS.get(tensor.op, _BROADCAST_RANK)
    if tensor.rank <= most or (tensor.op == "Atan2" and all(x.shape == tensor.shape for x in tensor.inputs)):
        return None
    shapes = [(1,) * (tensor.rank - x.rank) + x.shape for x in tensor.inputs]

    def pattern(axis: int) -> list[object]:
        return [shape[axis] == tensor.shape[axis] or (shape[axis] != 1 and axis) for shape in shapes]

    runs = [list(axes) for _, axes in itertools.groupby(range(tensor.rank), lambda axis: str(pattern(axis)))]
    if len(runs) <= most:
        merged = [[g.product(shape[axis] for axis in run) for run in runs] for shape in [*shapes, tensor.shape]]
        operands = [reshape_stored(x, shape) for x, shape in zip(tensor.inputs, merged, strict=False)]
        shape = merged[-1]
    else:
        shape = [g.product(tensor.shape)]
        operands = [reshape_stored(g.broadcast_to(x, tensor.shape), shape) for x in tensor.inputs]
    return reshape_stored(Tensor(tensor.op, operands, tensor.dtype, shape, **tensor.attributes), tensor.shape)


@rewrites("Transpose")
def transpose_fewer_axes(tensor: Tensor, _: Context) -> Tensor | None:
    """Axes that stay neighbours are merged. If too many are left, one is moved at a time.

    before:  Transpose(x of rank 7)
    after:   Reshape(Transpose(Reshape(x)))
    """
    if tensor.rank <= MAX_RANKS["Transpose"]:
        return None
    x, order = g.stored(tensor)
    runs: list[list[int]] = []
    for axis in order:
        if runs and runs[-1][-1] + 1 == axis:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    stored_runs = sorted(runs)
    merged = reshape_stored(x, [g.product(x.shape[axis] for axis in run) for run in stored_runs])
    wanted = [stored_runs.index(run) for run in runs]
    if len(runs) <= MAX_RANKS["Transpose"]:
        return reshape_stored(g.transpose(merged, wanted), tensor.shape)
    sizes, present = list(merged.shape), list(range(len(runs)))
    for axis in wanted:  # each in turn goes to the end
        place = present.index(axis)
        before, after = (g.product(sizes[other] for other in part) for part in (present[:place], present[place + 1 :]))
        merged = g.transpose(reshape_stored(merged, [before, sizes[axis], after]), [0, 2, 1])
        present.append(present.pop(place))
    return reshape_stored(merged, tensor.shape)


@rewrites("StridedSlice")
def slice_many_axes_by_gathering(tensor: Tensor, _: Context) -> Tensor | None:
    """Gather takes any number of axes.

    before:  StridedSlice(x of rank 6)
    after:   Gather(x, StridedSlice(Range))
    """
    if tensor.rank <= MAX_RANKS["StridedSlice"]:
        return None
    x, *bounds = tensor.inputs
    for axis, (start, stop, step) in enumerate(zip(*map(g.entries, bounds), strict=True)):
        is_open = [tensor.attributes[mask] >> axis & 1 for mask in ("begin_mask", "end_mask")]
        if not (all(is_open) and step == 1):
            cut = slice(None if is_open[0] else start, None if is_open[1] else stop, step)
            places = g.sliced(g.arange(x.shape[axis]), {0: cut})
            shape = [*x.shape[:axis], *places.shape, *x.shape[axis + 1 :]]
            x = g.op("GatherV2", x, places, np.int32(axis), shape=shape)
    return x


@rewrites("GatherV2")
def gather_run_as_slice(tensor: Tensor, _: Context) -> Tensor | None:
    """Such as the choice of a query, key or value in attention.

    before:  Gather(x, [2])
    after:   StridedSlice(x)
    """
    x, indices, axis = tensor.inputs
    size = x.shape[int(axis)]
    if not indices.is_constant or indices.rank != 1 or not isinstance(size, int) or x.rank > MAX_RANKS["StridedSlice"]:
        return None
    places = indices.value.tolist()
    if not places or places != list(range(size))[places[0] : places[0] + len(places)]:
        return None
    return g.narrow(x, int(axis), places[0], len(places))


@rewrites("BatchMatMulV2")
def multiply_fewer_axes(tensor: Tensor, _: Context) -> Tensor | None:
    """The axes of the batch are merged.

    before:  BatchMatMul(a of rank 6, b)
    after:   Reshape(BatchMatMul(Reshape(a), Reshape(b)))
    """
    if tensor.rank <= MAX_RANKS["BatchMatMulV2"]:
        return None
    batch = tensor.shape[:-2]
    whole = [g.broadcast_to(x, [*batch, *x.shape[-2:]]) for x in tensor.inputs]
    operands = [reshape_stored(x, [g.product(batch), *x.shape[-2:]]) for x in whole]
    product = g.op(tensor.op, *operands, shape=[g.product(batch), *tensor.shape[-2:]], **tensor.attributes)
    return reshape_stored(product, tensor.shape)


@rewrites("TensorListStack")
def count_collected(tensor: Tensor, _: Context) -> Tensor | None:
    """Lite has no lists. What a loop collects is a flat vector, which is cut up by the number of turns.

    before:  TensorListStack(list, shape)
    after:   TensorListStack(list, shape, turns)
    """
    if len(tensor.inputs) > 2:
        return None
    turns = g.output(tensor.inputs[0].inputs[0], 1, np.int64, [])
    return tensor.with_inputs(*tensor.inputs, g.vector([turns], np.int32))


@rewrites()
def map_fewer_axes(tensor: Tensor, _: Context) -> Tensor | None:
    """XNNPACK takes on a function of more axes than it can hold, and then fails.

    before:  Softmax(x of rank 7)
    after:   Reshape(Softmax(Reshape(x)))
    """
    if tensor.rank <= _XNNPACK_RANK or len(tensor.inputs) != 1 or tensor.op in STRUCTURAL:
        return None
    [x] = tensor.inputs
    if x.shape != tensor.shape:
        return None
    rows = reshape_stored(x, [g.product(x.shape[:-1]), x.shape[-1]])
    return reshape_stored(Tensor(tensor.op, [rows], tensor.dtype, rows.shape, **tensor.attributes), tensor.shape)


@rewrites("Sum", "Mean", "Max", "Min")
def reduce_fewer_axes(tensor: Tensor, _: Context) -> Tensor | None:
    """For the same reason, one axis is reduced at a time, between all before it and all after it.

    before:  Sum(x of rank 7, [2])
    after:   Reshape(Sum(Reshape(x), [1]))
    """
    x, axes = tensor.inputs
    if x.rank <= _XNNPACK_RANK:
        return None
    shape = list(x.shape)
    for axis in axes.value.tolist():
        before, after = g.product(shape[:axis]), g.product(shape[axis + 1 :])
        x = g.reduce(tensor.op, reshape_stored(x, [before, shape[axis], after]), [1])
        shape[axis] = 1
    return reshape_stored(x, tensor.shape)
