"""Operators that work along some axes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from conversion.deployed.rules.program.layout import arranged, cast, including, one_or_all, relabelled
from conversion.deployed.rules.program.nodes import Node, call, item
from conversion.deployed.rules.program.sizes import Dim
from conversion.deployed.rules.program.values import Tensor, Value
from conversion.deployed.rules.registry import imports
from conversion.errors import Unsupported

_METHODS = {"Mean": "mean", "Sum": "sum", "Max": "amax", "Min": "amin", "Prod": "prod", "All": "all", "Any": "any"}


@imports(*_METHODS)
def reduce(x: Tensor, axes: Sequence[int], /, *, op: str, keep_dims: bool = False) -> Value:
    if op == "Mean" and x.dtype.kind != "f":
        raise Unsupported("it averages integers")
    axes = [x.axis(axis) for axis in axes]
    places = [place for place, axis in enumerate(x.order) if axis in axes]
    node, options = x.node, {"keepdim": True} if keep_dims else {}
    groups = [[place] for place in reversed(places)] if op == "Prod" else [places]  # prod takes one axis at a time
    for group in filter(None, groups):
        node = call(f"Tensor.{_METHODS[op]}", node, one_or_all(group), **options)
    if op in ("Sum", "Prod") and x.dtype.kind in "iu" and x.dtype != np.int64:  # PyTorch widens them
        node = call("Tensor.to", node, x.dtype)
    return _reduced(node, x, x.order, axes, keep_dims)


def _reduced(node: Node, x: Tensor, order: Sequence[int], axes: Sequence[int], keep_dims: bool) -> Value:
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    if keep_dims:
        return Tensor(node, order, shape, x.dtype)
    result = Tensor(node, [axis for axis in order if axis not in axes], shape, x.dtype)
    return relabelled(result, [axis for axis in range(x.rank) if axis not in axes])


@imports("ArgMax", "ArgMin")
def place_of_extreme(x: Tensor, axis: int, /, *, op: str, output_type: str = "int64") -> Tensor:
    order = including(x.order, [x.axis(axis)])
    node = call(f"Tensor.{op.lower()}", arranged(x, order), order.index(x.axis(axis)))
    places = _reduced(node, x, order, [x.axis(axis)], keep_dims=False)
    assert isinstance(places, Tensor)
    return cast(places.like(places.node, np.int64), output_type)


@imports("Cumsum")
def cumsum(x: Tensor, axis: int, /, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    order = including(x.order, [x.axis(axis)])
    node, place = arranged(x, order), order.index(x.axis(axis))
    node = call("Tensor.flip", node, place) if reverse else node
    if exclusive:
        shifted = call("F.pad", node, [*[0, 0] * (len(order) - 1 - place), 1, 0])
        node = item(shifted, [*[slice(None)] * place, slice(None, -1)])
    node = call("Tensor.cumsum", node, place, **({} if x.dtype.kind == "f" else {"dtype": x.dtype}))
    return Tensor(call("Tensor.flip", node, place) if reverse else node, order, x.shape, x.dtype)


@imports("TopKV2")
def top_k(x: Tensor, k: Dim, /, *, sorted: bool = True) -> tuple[Tensor, Tensor]:
    order = including(x.order, [x.axis(-1)])
    pair, shape = call("Tensor.topk", arranged(x, order), k, order.index(x.rank - 1)), [*x.shape[:-1], k]
    return Tensor(item(pair, 0), order, shape, x.dtype), cast(Tensor(item(pair, 1), order, shape, np.int64), np.int32)
