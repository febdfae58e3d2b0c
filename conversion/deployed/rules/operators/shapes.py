"""Operators that read shapes, or rearrange, join, part and pad tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from conversion.deployed import kinds
from conversion.deployed.rules.program.layout import (
    arranged,
    as_tensor,
    device_of,
    filled,
    for_any_batch,
    including,
    plain,
    relabelled,
    shared_order,
    with_rank,
)
from conversion.deployed.rules.program.nodes import call, item, number
from conversion.deployed.rules.program.reshaping import reshaped
from conversion.deployed.rules.program.sizes import Dim, Size, in_old_graph, product
from conversion.deployed.rules.program.slices import along_axis
from conversion.deployed.rules.program.values import Constant, Operation, Tensor, Value, dims, scalar, sizes_or_constant
from conversion.deployed.rules.registry import constant, imports
from conversion.errors import Unsupported


@imports(*kinds.COPIES, "PlaceholderWithDefault")
def copy(x: Value, /, *, dtype: str = "", shape: object = None) -> Value:
    return x


@imports("IdentityN")
def copy_all(*values: Value) -> tuple[Value, ...]:
    return values


@imports("Shape", "ShapeN")
def shape_of(*values: Value, out_type: str = "int32") -> tuple[Value, ...]:
    return tuple(sizes_or_constant(x.shape, out_type) for x in values)


@imports("Size")
def size_of(x: Value, /, *, out_type: str = "int32") -> Value:
    return sizes_or_constant(product(x.shape), out_type)


@imports("Rank")
def rank_of(x: Value, /) -> Value:
    return Constant(np.int32(x.rank))


@imports("Reshape")
def reshape(x: Tensor, shape: Sequence[Dim], /) -> Value:
    return x if tuple(shape) == x.shape else reshaped(x, shape)


@imports("ExpandDims")
def expand_dims(x: Value, axis: int, /) -> Value:
    axes: list[int | None] = list(range(x.rank))
    axes.insert(axis % (x.rank + 1), None)
    return relabelled(x, axes)


@imports("Squeeze")
def squeeze(x: Tensor, /, *, squeeze_dims: Sequence[int] = ()) -> Value:
    dropped = [x.axis(axis) for axis in squeeze_dims] or [a for a, n in enumerate(x.shape) if in_old_graph(n) == 1]
    if any(in_old_graph(x.shape[axis]) != x.shape[axis] for axis in dropped):
        raise Unsupported("it drops the batch")
    ones = Tensor(x.node, x.order, [1 if axis in dropped else size for axis, size in enumerate(x.shape)], x.dtype)
    return relabelled(ones, [axis for axis in range(x.rank) if axis not in dropped])


@imports("Transpose")
def transpose(x: Value, order: Sequence[int], /) -> Value:
    if sorted(map(x.axis, order)) != list(range(x.rank)):
        raise Unsupported(f"it takes a tensor of rank {len(order)}, but is given one of rank {x.rank}")
    return relabelled(x, list(map(x.axis, order)))


@imports("ConcatV2")
def concat_v2(*operands: Value) -> Value:
    return concat(int(dims(operands[-1])[0]), *operands[:-1])


@imports("Concat")
def concat(axis: int, /, *parts: Value) -> Value:
    axis = parts[0].axis(axis)
    parts = tuple(_over_batch(x, parts, axis) for x in parts if x.shape[axis] != 0) or parts[:1]
    if len(parts) == 1:
        return parts[0]
    order = including(shared_order(parts), [axis])
    shape = [
        min(sizes, key=lambda size: isinstance(size, Size)) for sizes in zip(*(x.shape for x in parts), strict=True)
    ]
    shape[axis] = sum(x.shape[axis] for x in parts)
    return Tensor(
        call("torch.cat", [arranged(x, order) for x in parts], order.index(axis)), order, shape, parts[0].dtype
    )


def _over_batch(x: Value, others: Sequence[Value], joined: int) -> Value:
    """A constant with a row for each sample of a batch that the old graph fixed, stretched to the free batch."""
    model = next((other for other in others if isinstance(other, Tensor)), x)
    shape = [x.shape[joined] if axis == joined else size for axis, size in enumerate(model.shape)]
    fits = all(size in (wanted, in_old_graph(wanted)) for size, wanted in zip(x.shape, shape, strict=True))
    return stretched(x, shape) if fits else x


def stretched(x: Value, shape: Sequence[Dim]) -> Value:
    result = broadcast_to(for_any_batch(x, [shape]), shape)
    if result is not x:
        result.origin = Operation("BroadcastTo", "", [x], {})
    return result


@imports("Pack")
def pack(*parts: Value, axis: int = 0) -> Value:
    axis %= parts[0].rank + 1
    if len(parts) == 1:
        return expand_dims(parts[0], axis)
    inner = shared_order(parts)
    order = including([each + (each >= axis) for each in inner], [axis])
    shape = list(max(parts, key=lambda x: isinstance(x, Tensor)).shape)
    node = call("torch.stack", [arranged(x, inner) for x in parts], order.index(axis))
    return Tensor(node, order, [*shape[:axis], len(parts), *shape[axis:]], parts[0].dtype)


@imports("Unpack")
def unpack(x: Tensor, /, *, num: int, axis: int = 0) -> tuple[Value, ...]:
    axis = x.axis(axis)
    order = including(x.order, [axis])
    parts = call("Tensor.unbind", arranged(x, order), order.index(axis))
    parts.length = num
    inner, shape = [each - (each > axis) for each in order if each != axis], x.shape[:axis] + x.shape[axis + 1 :]
    return tuple(Tensor(item(parts, place), inner, shape, x.dtype) for place in range(num))


@imports("Split")
def split_evenly(axis: int, x: Tensor, /, *, num_split: int) -> tuple[Value, ...]:
    length = x.shape[x.axis(axis)] // num_split
    return _parts("Tensor.chunk", x, num_split, x.axis(axis), [length] * num_split)


@imports("SplitV")
def split(x: Tensor, lengths: Sequence[Dim], axis: int, /, *, num_split: int) -> tuple[Value, ...]:
    lengths = [x.shape[x.axis(axis)] - sum(lengths) - 1 if length == -1 else length for length in lengths]
    return _parts("Tensor.split", x, lengths, x.axis(axis), lengths)


def _parts(function: str, x: Tensor, how: object, axis: int, lengths: Sequence[Dim]) -> tuple[Value, ...]:
    if len(lengths) == 1:
        return (x,)
    order = including(x.order, [axis])
    parts = call(function, arranged(x, order), how, order.index(axis))
    parts.length = len(lengths)
    shapes = [[*x.shape[:axis], length, *x.shape[axis + 1 :]] for length in lengths]
    return tuple(Tensor(item(parts, place), order, shape, x.dtype) for place, shape in enumerate(shapes))


@imports("Tile")
def tile(x: Tensor, counts: Sequence[Dim], /) -> Value:
    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    repeated = [axis for axis, count in enumerate(counts) if count != 1]
    if all(x.shape[axis] == 1 for axis in repeated):
        return broadcast_to(x, shape)
    order = including(x.order, repeated)
    return Tensor(call("Tensor.repeat", arranged(x, order), [counts[axis] for axis in order]), order, shape, x.dtype)


@imports("BroadcastTo")
def broadcast_to(x: Value, shape: Sequence[Dim], /) -> Value:
    if tuple(shape) == x.shape:
        return x
    x = as_tensor(with_rank(x, len(shape)))
    order = including(x.order, (axis for axis, size in enumerate(shape) if size != 1))
    sizes = [-1 if shape[axis] == x.shape[axis] else shape[axis] for axis in order]
    return Tensor(call("Tensor.expand", arranged(x, order), sizes), order, shape, x.dtype)


@imports("Fill")
def fill(shape: Sequence[Dim], value: Value, /) -> Value:
    if (fixed := scalar(value)) is None:
        return broadcast_to(value, shape)
    if all(isinstance(size, int) for size in shape):
        return Constant(np.broadcast_to(fixed, list(map(int, shape))))
    return filled(shape, fixed, value.dtype)


@imports("ZerosLike", "OnesLike")
def fill_like(x: Value, /, *, op: str) -> Value:
    return fill(x.shape, Constant(np.array(op == "OnesLike", x.dtype)))


@imports("Range")
def count_up(start: Value, limit: Value, step: Value, /) -> Tensor:
    bounds = [constant(x).array.item() if isinstance(x, Constant) else dims(x)[0] for x in (start, limit, step)]
    is_plain = (bounds[0], bounds[2]) == (0, 1)
    device = device_of(bound for bound in bounds if isinstance(bound, Size))
    node = call("torch.arange", *(bounds[1:2] if is_plain else bounds), dtype=start.dtype, device=device)
    return Tensor(node, plain(1), [bounds[1] if is_plain else None], start.dtype)


@imports("Pad", "PadV2")
def pad(x: Tensor, widths: Sequence[Dim], value: Constant | None = None, /) -> Tensor:
    options = {"value": number(value.array.flat[0])} if value is not None and value.array.any() else {}
    return _padded(x, widths, (), options)


@imports("MirrorPad")
def mirror_pad(x: Tensor, widths: Sequence[int], /, *, mode: str) -> Tensor:
    padded = [axis for axis in range(x.rank) if any(widths[2 * axis : 2 * axis + 2])]
    others = [axis for axis in including(x.order, [0, x.rank - 1]) if axis not in padded]
    if len(others) == 2 and 1 <= len(padded) <= 3 and (mode == "REFLECT" or max(widths) == 1):
        return _padded(x, widths, [*others, *padded], {"mode": "reflect" if mode == "REFLECT" else "replicate"})
    edge = int(mode == "REFLECT")  # which is not repeated
    for axis in padded:
        before, after = widths[2 * axis : 2 * axis + 2]
        ends = [slice(before + edge - 1, edge - 1 if edge else None, -1), slice(-1 - edge, -1 - edge - after, -1)]
        first, last = (
            [along_axis(x, axis, end)] if width else [] for end, width in zip(ends, (before, after), strict=True)
        )
        x = as_tensor(concat(axis, *first, x, *last))
    return x


def _padded(x: Tensor, widths: Sequence[Dim], order: Sequence[int], options: Mapping[str, object]) -> Tensor:
    pairs = list(zip(widths[::2], widths[1::2], strict=True))
    padded = [axis for axis, pair in enumerate(pairs) if pair != (0, 0)]
    if not padded:
        return x
    order = order or including(x.order, padded)
    from_last = [n for axis in reversed(order[min(map(order.index, padded)) :]) for n in pairs[axis]]
    shape = [size + sum(pair) for size, pair in zip(x.shape, pairs, strict=True)]
    return Tensor(call("F.pad", arranged(x, order), from_last, **options), order, shape, x.dtype)
