"""Reshape without undoing the layout: runs of axes that are split or merged keep their place in storage."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from conversion.deployed.rules.program.layout import arranged, including, relabelled
from conversion.deployed.rules.program.nodes import Node, call
from conversion.deployed.rules.program.sizes import Dim, Size, exact_quotient, in_old_graph, product, symbols
from conversion.deployed.rules.program.values import Tensor, Value
from conversion.errors import Unsupported


class _Run(NamedTuple):
    """Old and new axes that hold the same elements. Axes of size 1 are in none."""

    old: list[int]
    new: list[int]


def reshaped(x: Tensor, shape: Sequence[Dim]) -> Value:
    """One size may be -1."""
    shape = resolved(x, shape)
    runs = _runs(x.shape, shape)
    if all(len(run.old) == len(run.new) == 1 and shape[run.new[0]] != -1 for run in runs):
        return relabelled(x, _same_axes(x, shape, runs))
    runs.sort(key=lambda run: max((x.order.index(axis) for axis in run.old), default=-1))
    old, new = [axis for run in runs for axis in run.old], [axis for run in runs for axis in run.new]
    changed = [run for run in runs if not len(run.old) == len(run.new) == 1]
    if len(changed) == 1 and changed[0].old and len(changed[0].new) == 1:
        node = _flattened(x, old, changed[0].old)
    elif len(changed) == 1 and len(changed[0].old) == 1 and changed[0].new:
        sizes = _with_one_left_open([shape[axis] for axis in changed[0].new])
        node = call("Tensor.unflatten", arranged(x, old), old.index(changed[0].old[0]), sizes)
    else:
        node = call("Tensor.reshape", arranged(x, old), [shape[axis] for axis in new])
    return Tensor(node, new, [None if size == -1 else size for size in shape], x.dtype)


def _flattened(x: Tensor, order: Sequence[int], merged: Sequence[int]) -> Node:
    order = including(order, (axis for axis in x.order if merged[0] < axis < merged[-1]))
    first, last = order.index(merged[0]), order.index(merged[-1])
    if order == x.order and x.node.kind == "Tensor.unflatten":
        _, axis, sizes = x.node.arguments
        if (
            isinstance(sizes, tuple)
            and len(sizes) == last + 1 - first
            and axis in (first, -1 if last == len(order) - 1 else None)
        ):
            return x.node.source
    return call("Tensor.flatten", arranged(x, order), *([first] if last == len(order) - 1 else [first, last]))


def _with_one_left_open(sizes: list[Dim]) -> list[Dim]:
    is_one_free = sum(isinstance(size, Size) or size == -1 for size in sizes) == 1
    return [-1 if is_one_free and isinstance(size, Size) else size for size in sizes]


def resolved(x: Value, shape: Sequence[Dim]) -> list[Dim]:
    """Expresses the one size that is -1, or new, through the sizes of `x`, so that equal sizes stay recognisable."""
    shape = _with_free_batch(x, list(shape))
    total = product(x.shape)
    unknown = [axis for axis, size in enumerate(shape) if size == -1 or not symbols(size) <= symbols(total)]
    axis = shape.index(-1) if -1 in shape else unknown[0] if len(unknown) == 1 else None
    if axis is not None:
        size = exact_quotient(total, product(shape[:axis] + shape[axis + 1 :]))
        shape[axis] = shape[axis] if size is None else size
    if isinstance(total, int) and isinstance(product(shape), int) and product(shape) != total:
        raise Unsupported(f"it cannot give {list(x.shape)} the shape {shape}")
    return shape


def _with_free_batch(x: Value, shape: list[Dim]) -> list[Dim]:
    """Where the old graph fixed its batch and wrote it into `shape`, puts the free batch in that place."""
    old = [in_old_graph(size) for size in x.shape]
    holders = [axis for axis, size in enumerate(x.shape) if size != old[axis]]
    if len(holders) != 1 or not all(isinstance(size, int) for size in shape):
        return shape
    [batch], known = symbols(x.shape[holders[0]]), -product(shape)
    before = product(old[: holders[0]])
    sizes = [product(old) // known if size == -1 and known else size for size in shape]
    if not batch.was or not all(isinstance(size, int) for size in (before, *sizes)):
        return shape
    ends = list(itertools.accumulate(map(int, sizes), lambda a, b: a * b))
    fitting = [axis for axis, end in enumerate(ends) if end >= int(before) * batch.was and sizes[axis] % batch.was == 0]
    exact = [axis for axis in fitting if sizes[axis] == old[holders[0]] and ends[axis] == before * sizes[axis]]
    for axis in (exact or fitting)[:1]:
        sizes[axis] = sizes[axis] // batch.was * Size({(batch,): 1})
        return sizes
    return shape


def _runs(old: Sequence[Dim], new: Sequence[Dim]) -> list[_Run]:
    olds, news = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new))
    cuts = {(0, 0), (len(olds), len(news))}
    for a, b in itertools.product(range(1, len(olds)), range(1, len(news))):
        before = product(old[axis] for axis in olds[:a]) == product(new[axis] for axis in news[:b])
        after = product(old[axis] for axis in olds[a:]) == product(new[axis] for axis in news[b:])
        if before or after:
            cuts.add((a, b))
    return [_Run(olds[a:b], news[c:d]) for (a, c), (b, d) in itertools.pairwise(sorted(cuts))]


def _same_axes(x: Tensor, shape: Sequence[Dim], runs: Sequence[_Run]) -> list[int | None]:
    """For each new axis the old one that it is. A stored axis of size 1 is kept if a new one lies in the same gap."""
    axes: list[int | None] = [None] * len(shape)
    bounds = [(-1, -1), *((run.old[0], run.new[0]) for run in runs), (x.rank, len(shape))]
    for (old_start, new_start), (old_end, new_end) in itertools.pairwise(bounds):
        stored = [axis for axis in range(old_start + 1, old_end) if axis in x.order]
        for old, new in zip(stored, range(new_start + 1, new_end), strict=False):
            axes[new] = old
    for run in runs:
        axes[run.new[0]] = run.old[0]
    return axes
