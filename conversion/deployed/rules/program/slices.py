"""Python's indexing, on tensors in any layout."""

from __future__ import annotations

from collections.abc import Sequence

from conversion.deployed.rules.program.layout import arranged, including
from conversion.deployed.rules.program.nodes import call, item
from conversion.deployed.rules.program.sizes import Dim
from conversion.deployed.rules.program.values import Tensor
from conversion.errors import Unsupported

Index = Dim | slice | None  # None adds an axis
WHOLE, _LAST = slice(None), slice(-1, None)


def strided_index(
    rank: int,
    begin: Sequence[Dim],
    end: Sequence[Dim],
    strides: Sequence[Dim],
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> list[Index]:
    """What the operands of StridedSlice say, with an entry for every axis."""
    index: list[Index] = []
    gap = None
    for place, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        if ellipsis_mask >> place & 1:
            gap = len(index)
        elif new_axis_mask >> place & 1:
            index.append(None)
        elif shrink_axis_mask >> place & 1:
            index.append(start)
        else:
            index.append(
                slice(None if begin_mask >> place & 1 else start, None if end_mask >> place & 1 else stop, int(step))
            )
    gap = len(index) if gap is None else gap
    index[gap:gap] = [WHOLE] * (rank - sum(entry is not None for entry in index))
    return index


def indexed(x: Tensor, index: Sequence[Index]) -> Tensor:
    """`index` has an entry for every axis."""
    entries = [
        _simplified(entry, size) for entry, size in zip([e for e in index if e is not None], x.shape, strict=True)
    ]
    needed = [axis for axis, entry in enumerate(entries) if isinstance(entry, slice) and entry != WHOLE]
    order = including(x.order, needed)
    node = arranged(x, order)
    backwards = [place for place, axis in enumerate(order) if _runs_backwards(entries[axis])]
    if backwards:
        node = call("Tensor.flip", node, *backwards)
    stored = [_after_flip(entries[axis]) if _runs_backwards(entries[axis]) else entries[axis] for axis in order]
    while stored and stored[-1] == WHOLE:
        stored.pop()
    if (
        stored
        and node.kind == "operator.getitem"
        and stored[-1] == -1
        and node.arguments[1] == _key([*stored[:-1], _LAST])
    ):
        node = node.source  # the last of the last
    if stored:
        node = item(node, _key(stored))

    shape: list[Dim | None] = []
    new_axes, old_axes = {}, iter(range(x.rank))
    for entry in index:
        axis = None if entry is None else next(old_axes)
        if axis is None:
            shape.append(1)
        elif isinstance(kept := entries[axis], slice):
            new_axes[axis] = len(shape)
            shape.append(_length(kept, x.shape[axis]))
    return Tensor(node, [new_axes[axis] for axis in order if axis in new_axes], shape, x.dtype)


def _key(entries: Sequence[Dim | slice]) -> object:
    return entries[0] if len(entries) == 1 else tuple(entries)


def along_axis(x: Tensor, axis: int, entry: Dim | slice) -> Tensor:
    return indexed(x, [entry if each == axis else WHOLE for each in range(x.rank)])


def _simplified(entry: Dim | slice, size: Dim) -> Dim | slice:
    if not isinstance(entry, slice):
        return entry
    if entry.step == 0:
        raise Unsupported("it slices with a stride of 0")
    if _runs_backwards(entry):
        return entry
    reaches_end = entry.stop == size or (isinstance(entry.stop, int) and isinstance(size, int) and entry.stop >= size)
    return slice(entry.start or None, None if reaches_end else entry.stop, None if entry.step == 1 else entry.step)


def _runs_backwards(entry: Dim | slice) -> bool:
    return isinstance(entry, slice) and entry.step is not None and entry.step < 0


def _after_flip(entry: Dim | slice) -> slice:
    """PyTorch has no negative strides. Place i of an axis is place -1 - i of the flipped one."""
    assert isinstance(entry, slice)
    start, stop = (None if bound is None else -1 - bound for bound in (entry.start, entry.stop))
    return slice(start or None, stop, None if entry.step == -1 else -entry.step)


def _length(entry: slice, size: Dim) -> Dim | None:
    if entry == WHOLE or entry == slice(None, None, -1):
        return size
    if all(isinstance(n, int | None) for n in (size, entry.start, entry.stop)):
        return len(range(int(size))[entry])
    start = entry.start or 0
    if isinstance(start, int) and isinstance(entry.stop, int) and start + 1 == entry.stop != 0 and not entry.step:
        return 1  # such as x[:, :1], which is then squeezed or broadcast
    return None
