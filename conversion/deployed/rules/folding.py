"""NumPy's version of the operators that graphs apply to weights and to shapes."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from conversion.deployed.rules.program import sizes
from conversion.deployed.rules.program.slices import strided_index
from conversion.deployed.rules.program.values import Constant, Operation, Sizes, Value, sizes_or_constant
from conversion.deployed.rules.registry import Results, wanted
from conversion.errors import Unsupported
from conversion.graph import folding

_MOST_VALUES = 2**28
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _elu(x: np.ndarray, alpha: float = 1.0) -> np.ndarray:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axes, keep_dims=False: function(x, tuple(map(int, axes.flat)), keepdims=keep_dims)


def _bounded(shape: Any) -> list[int]:
    if math.prod(map(int, shape)) > _MOST_VALUES:
        raise Unsupported(f"it makes a constant of more than {_MOST_VALUES:,} values")
    return list(map(int, shape))


def _tile(x: np.ndarray, counts: np.ndarray) -> np.ndarray:
    _bounded([*x.shape, *counts])
    return np.tile(x, counts)


def _range(start: np.ndarray, limit: np.ndarray, delta: np.ndarray) -> np.ndarray:
    [count] = _bounded([max(math.ceil((limit.item() - start.item()) / delta.item()), 0)])
    return start + np.arange(count) * delta


def _split(x: np.ndarray, lengths: np.ndarray, axis: np.ndarray, num_split: int) -> tuple[np.ndarray, ...]:
    lengths = np.where(lengths == -1, x.shape[axis] - lengths.sum() - 1, lengths)
    return tuple(np.split(x, np.cumsum(lengths)[:-1], int(axis)))


def _slice(x: np.ndarray, begin: np.ndarray, size: np.ndarray) -> np.ndarray:
    return x[tuple(slice(start, None if n == -1 else start + n) for start, n in zip(begin, size, strict=True))]


# Patterns probe these too.
POINTWISE: dict[str, Callable[..., Any]] = {
    **folding.POINTWISE,
    "Add": np.add,
    "Pow": np.power,
    "ClipByValue": np.clip,
    "Erf": np.vectorize(math.erf, otypes=[np.float64]),
    "Erfc": np.vectorize(math.erfc, otypes=[np.float64]),
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.clip(x, 0, 6),
    "Elu": lambda x: _elu(x),
    "Selu": lambda x: _SELU_SCALE * _elu(x, _SELU_ALPHA),
    "Equal": lambda a, b, incompatible_shape_error=True: a == b,
    "NotEqual": lambda a, b, incompatible_shape_error=True: a != b,
    "Select": lambda mask, a, b: np.where(mask.reshape(mask.shape + (1,) * (a.ndim - mask.ndim)), a, b),
}

# These only move their first operand's entries about, so the entries may be free sizes.
_MOVING: dict[str, Callable[..., Any]] = {
    "Reshape": lambda x, shape: x.reshape(list(map(int, shape.flat))),
    "Squeeze": lambda x, squeeze_dims=(): x.squeeze(tuple(squeeze_dims) or None),
    "ExpandDims": lambda x, axis: np.expand_dims(x, int(axis.item())),
    "Transpose": lambda x, order: x.transpose(list(map(int, order))),
    "ReverseV2": lambda x, axes: np.flip(x, tuple(map(int, axes))),
    "StridedSlice": lambda x, *bounds, **masks: x[
        (*strided_index(x.ndim, *(b.tolist() for b in bounds), **masks), ...)
    ],
    "Slice": _slice,
    "Gather": lambda x, indices: np.take(x, indices.astype(int), 0),
    "GatherV2": lambda x, indices, axis, batch_dims=0: (
        None if batch_dims else np.take(x, indices.astype(int), int(axis))
    ),
    "Unpack": lambda x, num, axis=0: tuple(np.moveaxis(x, axis, 0)),
    "SplitV": _split,
    "Tile": _tile,
    "BroadcastTo": lambda x, shape: np.broadcast_to(x, _bounded(shape)),
    "Pad": lambda x, widths: np.pad(x, widths) if _bounded(widths.sum(1) + x.shape) else x,
}
_JOINING: dict[str, Callable[..., Any]] = {
    "Pack": lambda *parts, axis=0: np.stack(parts, axis),
    "ConcatV2": lambda *parts: np.concatenate(parts[:-1], int(parts[-1])),
    "Concat": lambda axis, *parts: np.concatenate(parts, int(axis)),
    "Split": lambda axis, x, num_split: tuple(np.split(x, num_split, int(axis))),
    "Sum": _reduction(np.sum),
    "Prod": _reduction(np.prod),
}
_OF_CONSTANTS: dict[str, Callable[..., Any]] = {
    **POINTWISE,
    **_MOVING,
    **_JOINING,
    "Cast": lambda x, DstT: x.astype(DstT),
    "Fill": lambda shape, value: np.broadcast_to(value, _bounded(shape)),
    "Range": _range,
    "Mean": _reduction(np.mean),
    "Max": _reduction(np.max),
    "Min": _reduction(np.min),
    "All": _reduction(np.all),
    "Any": _reduction(np.any),
    "InvertPermutation": np.argsort,
    "ListDiff": lambda x, y, out_idx=None: (x[~np.isin(x, y)], np.flatnonzero(~np.isin(x, y))),
    "BiasAdd": lambda x, bias, data_format="NHWC": x + bias if data_format == "NHWC" else None,
}
FOLDED = frozenset(_OF_CONSTANTS)

_ON_FREE_SIZES = {"Add", "AddV2", "Sub", "Mul", "FloorDiv", "FloorMod", "Neg"}
_OF_SIZES: dict[str, Callable[..., Any]] = {
    **{op: POINTWISE[op] for op in _ON_FREE_SIZES},
    **_MOVING,
    **_JOINING,
    "Maximum": np.frompyfunc(sizes.maximum, 2, 1),
    "Minimum": np.frompyfunc(sizes.minimum, 2, 1),
}
_TYPED_BY_LAST = ("Concat", "Split", "Fill", "Select", "SelectV2")


def folded(operation: Operation) -> Results | None:
    """None unless the operands are constants or sizes, and NumPy can compute the operator."""
    op, operands = operation.op, operation.operands
    known = [x for x in operands if isinstance(x, Constant | Sizes)]
    has_free_sizes = any(isinstance(x, Sizes) for x in known)
    function = (_OF_SIZES if has_free_sizes else _OF_CONSTANTS).get(op)
    if function is None or len(known) < len(operands):
        return None
    if has_free_sizes and not _stays_whole(op, known):
        return None
    try:
        with np.errstate(all="ignore"):
            arrays = [
                x.array.astype(np.int64).astype(object) if has_free_sizes and isinstance(x, Constant) else x.array
                for x in known
            ]
            result = function(*arrays, **wanted(operation.attributes, _parameters(function)))
    except (ValueError, IndexError, TypeError, ArithmeticError) as error:
        raise Unsupported(f"its constants do not fit it: {error}") from None
    if result is None:
        return None
    dtype = known[-1 if op in _TYPED_BY_LAST else 0].dtype
    sources = frozenset().union(*(x.sources for x in known if isinstance(x, Constant)))

    def as_value(array: Any) -> Value:
        if has_free_sizes:
            return sizes_or_constant(array, dtype)
        array = np.asarray(array)
        return Constant(array if op == "Cast" or array.dtype == bool else array.astype(dtype, copy=False), sources)

    return tuple(map(as_value, result)) if isinstance(result, tuple) else as_value(result)


def _stays_whole(op: str, operands: list[Constant | Sizes]) -> bool:
    """Whether the result is still a few whole numbers. If not, the operator's rule makes a tensor of it."""
    constants = [x for x in operands if isinstance(x, Constant)]
    if op in _MOVING and any(isinstance(x, Sizes) for x in operands[1:]):
        return False
    return all(not x.learnt and x.array.size <= 64 and (x.array % 1 == 0).all() for x in constants)


@functools.cache
def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(function).parameters) if inspect.isfunction(function) else {}
