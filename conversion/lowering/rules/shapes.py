"""Operators that rearrange a tensor without computing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from conversion import graph as g
from conversion.errors import Invalid
from conversion.graph import Dim, Tensor
from conversion.graph.tensor import NotConstant
from conversion.lowering.registry import lowers


@lowers("Shape")
def shape(x: Tensor, /, *, start: int = 0, end: int | None = None) -> Tensor:
    return g.vector(x.shape[start:end])


@lowers("Size")
def size(x: Tensor, /) -> Tensor:
    return g.as_tensor(g.product(x.shape))


@lowers("Reshape")
def reshape(x: Tensor, shape: Sequence[Dim], /, *, allowzero: int = 0) -> Tensor:
    sizes = [x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape)]
    doubtful = [axis for axis, size in enumerate(sizes) if not g.is_size(size)]  # these may turn out to be -1
    if len(doubtful) < 2:
        return g.reshape(x, [-1 if axis in doubtful else size for axis, size in enumerate(sizes)])
    for axis in doubtful:
        if not allowzero and axis < x.rank:
            sizes[axis] = g.where(g.equal(sizes[axis], 0), x.shape[axis], sizes[axis])
    return g.op("Reshape", x, g.vector(sizes), shape=[None if a in doubtful else s for a, s in enumerate(sizes)])


@lowers("Flatten")
def flatten(x: Tensor, /, *, axis: int = 1) -> Tensor:
    return g.reshape(x, [g.product(x.shape[:axis]), g.product(x.shape[axis:])])


@lowers("Squeeze")
def squeeze(x: Tensor, /, axes: Sequence[int] | None = None) -> Tensor:
    for size in x.shape if axes is None else ():
        if isinstance(size, Tensor):  # the rank would depend on whether it happens to be 1
            raise NotConstant(size)
    return g.squeeze(x, [axis for axis, size in enumerate(x.shape) if size == 1] if axes is None else axes)


@lowers("Unsqueeze")
def unsqueeze(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    return g.unsqueeze(x, axes)


@lowers("Transpose")
def transpose(x: Tensor, /, *, perm: Sequence[int] | None = None) -> Tensor:
    return g.transpose(x, reversed(range(x.rank)) if perm is None else perm)


@lowers("Expand")
def expand(x: Tensor, shape: Sequence[Dim], /) -> Tensor:
    return g.broadcast_to(x, shape)


@lowers("Tile")
def tile(x: Tensor, repeats: Sequence[Dim], /) -> Tensor:
    if len(repeats) != x.rank:
        raise Invalid(f"it has {len(repeats)} repeats for {x.rank} axes")
    return g.tile(x, repeats)


@lowers("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return g.concat(parts, axis)


@lowers("Split")
def split(
    x: Tensor, /, split: Sequence[Dim] | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Tensor, ...]:
    if split is None:
        count = num_outputs or outputs
        each = (x.shape[axis] + count - 1) // count
        split = [g.clip(x.shape[axis] - index * each, 0, each) for index in range(count)]
    return tuple(g.split(x, split, axis))


@lowers("Slice")
def slice_(
    x: Tensor,
    /,
    starts: Sequence[Dim],
    ends: Sequence[Dim],
    axes: Sequence[int] | None = None,
    steps: Sequence[Dim] | None = None,
) -> Tensor:
    if any(len(each) != len(starts) for each in (ends, starts if axes is None else axes, steps or starts)):
        raise Invalid("its starts, ends, axes and steps differ in length")
    if 0 in (steps or ()):
        raise Invalid("it has a step of 0")
    cuts = map(slice, starts, ends, steps or [1] * len(starts))
    return g.sliced(x, dict(zip(range(len(starts)) if axes is None else axes, cuts, strict=True)))


@lowers("Pad")
def pad(
    x: Tensor,
    /,
    pads: Sequence[Dim],
    value: Tensor | float = 0,
    axes: Sequence[int] | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    axes = range(x.rank) if axes is None else axes
    if len(pads) != 2 * len(axes):
        raise Invalid(f"it has {len(pads)} pads for {len(axes)} axes")
    widths = {axis: (pads[index], pads[index + len(axes)]) for index, axis in enumerate(axes)}
    if mode == "constant":
        return g.pad(x, widths, value)
    x = g.pad(x, {axis: (g.minimum(before, 0), g.minimum(after, 0)) for axis, (before, after) in widths.items()})
    for axis, pair in widths.items():
        size, before, after = x.shape[axis], g.maximum(pair[0], 0), g.maximum(pair[1], 0)
        if mode == "reflect" and all(isinstance(n, int) for n in (size, before, after)) and max(before, after) < size:
            x = g.pad(x, {axis: (before, after)}, mirror=True)
        elif (before, after) != (0, 0):
            x = g.gather(x, _folded(g.arange(size + before + after) - before, size, mode), axis)
    return x


def _folded(positions: Tensor, size: Dim, mode: str) -> Tensor:
    """Where the values come from, for positions that may lie outside an axis."""
    if mode == "reflect":
        period = g.maximum(2 * size - 2, 1)
        return g.minimum(positions % period, -positions % period)
    return positions % size if mode == "wrap" else g.clip(positions, 0, size - 1)


@lowers("DepthToSpace")
def depth_to_space(x: Tensor, /, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    n, channels, height, width = x.shape
    depth, image = channels // blocksize**2, g.channels_last(x)
    if mode == "CRD":  # TensorFlow knows only the other order of channels
        image = g.gather(image, g.reshape(g.transpose(g.reshape(g.arange(channels), [depth, -1]), [1, 0]), [-1]), -1)
    shape = [n, height * blocksize, width * blocksize, depth]
    return x if blocksize == 1 else g.channels_first(g.op("DepthToSpace", image, shape=shape, block_size=blocksize))


@lowers("Trilu")
def trilu(x: Tensor, k: Dim = 0, /, *, upper: int = 1) -> Tensor:
    diagonal = g.arange(x.shape[-1]) - g.arange(x.shape[-2])[:, None]
    return g.where(diagonal >= k if upper else diagonal <= k, x, 0)


@lowers("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, /, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    return g.op("ReverseSequence", x, g.cast(lengths, np.int64), shape=x.shape, seq_dim=time_axis, batch_dim=batch_axis)
