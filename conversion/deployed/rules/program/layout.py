"""Layout, handled once.

TensorFlow puts channels last and PyTorch first. A tensor's `order` is a pending permutation: operators that do not care
about it work on what is stored and pass it on, so a permute is written only where a consumer cannot do without it. An
axis of size 1 may be pending too, which is how ExpandDims, Conv2D and Squeeze become one Conv1d.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from conversion.deployed.rules.program.nodes import Node, Stored, call, number
from conversion.deployed.rules.program.sizes import Dim, Size, in_old_graph, symbols
from conversion.deployed.rules.program.values import Constant, Order, Sizes, Tensor, Value, dims, scalar
from conversion.errors import Unsupported
from torch2pb_host.vocabulary import DTYPES


def plain(rank: int) -> Order:
    return tuple(range(rank))


def arranged(x: Value, order: Sequence[int]) -> Node:
    """`x` in PyTorch, with these axes in this order. Those that are left out have size 1."""
    if any(size != 1 for axis, size in enumerate(x.shape) if axis not in order):
        raise Unsupported(f"it takes a tensor of rank {len(order)}, but is given one of rank {x.rank}")
    if isinstance(x, Constant):
        left_out = [axis for axis in range(x.rank) if axis not in order]
        array = x.array.transpose([*left_out, *order])[(0,) * len(left_out) + (...,)]
        return Node(Stored(array, x.learnt, x.sources))
    x = as_tensor(x)
    node, kept = x.node, [axis for axis in x.order if axis in order]
    if dropped := [place for place, axis in enumerate(x.order) if axis not in order]:
        flattens = len(kept) == 2 and dropped[0] == 2
        node = call("Tensor.flatten", node, 1) if flattens else call("Tensor.squeeze", node, one_or_all(dropped))
    node = _permuted(node, [kept.index(axis) for axis in order if axis in kept])
    added = [place for place, axis in enumerate(order) if axis not in kept]
    if len(added) > 1:
        return call(
            "operator.getitem", node, [slice(None) if axis in kept else None for axis in order[: added[-1] + 1]]
        )
    return call("Tensor.unsqueeze", node, added[0]) if added else node


def _permuted(node: Node, places: list[int]) -> Node:
    moved = [place for place, source in enumerate(places) if place != source]
    if len(moved) == 2:
        return call("Tensor.transpose", node, *moved)
    return call("Tensor.permute", node, places) if moved else node


def one_or_all(numbers: Sequence[int]) -> int | Sequence[int]:
    return numbers[0] if len(numbers) == 1 else numbers


def as_tensor(x: Value) -> Tensor:
    if isinstance(x, Tensor):
        return x
    if isinstance(x, Sizes):
        entries = [filled([], size, x.dtype, dims(x)).node for size in dims(x)]
        node = call("torch.stack", entries) if x.rank else entries[0]
        node = call("Tensor.reshape", node, x.shape) if x.rank > 1 else node
        return Tensor(node, plain(x.rank), x.shape, x.dtype)
    if not isinstance(x, Constant) or x.dtype.name not in DTYPES:
        raise Unsupported("it takes something other than a tensor of numbers")
    return Tensor(arranged(x, plain(x.rank)), plain(x.rank), x.shape, x.dtype)


def filled(shape: Sequence[Dim], value: object, dtype: DTypeLike, sizes: Iterable[Dim] = ()) -> Tensor:
    """It lies on the device of the tensor that a free size in `shape`, or in `sizes`, was read from."""
    options = {"dtype": np.dtype(dtype), "device": device_of([*shape, *sizes])}
    function = {0: "torch.zeros", 1: "torch.ones"}.get(value)  # type: ignore[call-overload]
    node = call(function, shape, **options) if function else call("torch.full", shape, value, **options)
    return Tensor(node, plain(len(shape)), shape, dtype)


def device_of(sizes: Iterable[Dim]) -> Node:
    node = min((symbol for size in sizes for symbol in symbols(size)), key=lambda symbol: symbol.serial).node
    while node.kind != "Tensor.size":
        node = node.inputs[0]
    return call("Tensor.device", node.source)


def relabelled(x: Value, axes: Sequence[int | None]) -> Value:
    """Has the `axes` of `x`, with a new one of size 1 for each None. Those that are left out have size 1."""
    shape = [1 if axis is None else x.shape[axis] for axis in axes]
    if isinstance(x, Constant):
        order = [axis for axis in axes if axis is not None]
        left_out = [axis for axis in range(x.rank) if axis not in order]
        return Constant(x.array.transpose(left_out + order).reshape(list(map(int, shape))), x.sources)
    x = as_tensor(x)
    kept = [axis for axis in x.order if axis in axes]
    return Tensor(arranged(x, kept), [axes.index(axis) for axis in kept], shape, x.dtype)


def with_rank(x: Value, rank: int) -> Value:
    """Adds leading axes, as broadcasting does."""
    return x if x.rank == rank else relabelled(x, [*[None] * (rank - x.rank), *range(x.rank)])


def along(x: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along `axis` of a tensor of `rank`."""
    return relabelled(x, [0 if each == axis % rank else None for each in range(rank)])


def including(order: Sequence[int], axes: Iterable[int]) -> Order:
    """`order` with `axes` too, each after the axis that comes before it in the old graph."""
    result = list(order)
    for axis in sorted(set(axes) - set(order)):
        earlier = [each for each in result if each < axis]
        result.insert(result.index(max(earlier)) + 1 if earlier else 0, axis)
    return tuple(result)


def shared_order(operands: Sequence[Value]) -> Order:
    """That of the operand which would cost most to move. At a tie, a pending layout beats the plain one."""

    def cost(x: Tensor) -> tuple[int, bool]:
        return sum(size != 1 for size in x.shape), list(x.order) != sorted(x.order)

    tensors = [x for x in operands if isinstance(x, Tensor)]
    order = max(tensors, key=cost).order if tensors else ()
    return including(order, (axis for x in operands for axis, size in enumerate(x.shape) if size != 1))


def channels_first(x: Value, channels: int) -> Order:
    """The batch, the channels, and those of the other axes that `x` stores."""
    return 0, channels, *(axis for axis in range(1, x.rank) if axis != channels and axis in as_tensor(x).order)


def broadcast_shape(operands: Sequence[Value]) -> list[Dim | None]:
    """For operands of one rank. Of two free sizes either may be 1, but a convolution's result never is by design."""
    shape: list[Dim | None] = []
    for sizes in zip(*(x.shape for x in operands), strict=True):
        candidates = [size for size in sizes if size != 1]
        fixed = [size for size in candidates if isinstance(size, int)]
        shape.append(
            fixed[0] if fixed else 1 if not candidates else candidates[0] if len(set(candidates)) == 1 else None
        )
    return shape


def for_any_batch(x: Value, shapes: Sequence[Sequence[Dim]]) -> Value:
    """A constant that repeats itself for each sample of a batch that the old graph fixed, with those cut to one."""
    for axis, size in enumerate(x.shape):
        is_batch = any(isinstance(shape[axis], Size) and in_old_graph(shape[axis]) == size for shape in shapes)
        if isinstance(x, Constant) and is_batch and size != 1:
            first = x.array.take([0], axis)
            x = Constant(first, x.sources) if (x.array == first).all() else x
    return x


def elementwise(function: str, *operands: Value, dtype: DTypeLike | None = None, **options: object) -> Tensor:
    """Broadcasts, in the layout that the operands already have. A constant that is one number is written as that."""
    rank = max(x.rank for x in operands)
    aligned = [with_rank(x, rank) for x in operands]
    aligned = [for_any_batch(x, [each.shape for each in aligned]) for x in aligned]
    order, shape = shared_order(aligned), broadcast_shape(aligned)
    arguments = [_broadcastable(x, order) for x in aligned]
    for place, x in enumerate(operands):
        is_number = np.prod([size == 1 for size in x.shape]) and not isinstance(x, Tensor)
        if is_number and function.startswith("operator.") and any(isinstance(o, Tensor) for o in operands):
            value = scalar(x)
            arguments[place] = (
                dims(x)[0] if isinstance(x, Sizes) else arguments[place] if value is None else number(value)
            )
    return Tensor(call(function, *arguments, **options), order, shape, dtype or operands[-1].dtype)


def _broadcastable(x: Value, order: Order) -> Node | Dim | float:
    """Without the leading axes that broadcasting would add anyway."""
    stored = x.order if isinstance(x, Tensor) else ()
    start = next((place for place, axis in enumerate(order) if x.shape[axis] != 1 or axis in stored), len(order))
    return arranged(x, order[start:])


def mapped(function: str, x: Tensor, *arguments: object, **options: object) -> Tensor:
    """For a function of each value alone."""
    return x.like(call(function, x.node, *arguments, **options))


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    if np.dtype(dtype).name not in DTYPES:
        raise Unsupported(f"PyTorch does not compute in {np.dtype(dtype).name}")
    return x if x.dtype == dtype else x.like(call("Tensor.to", x.node, np.dtype(dtype)), dtype)
