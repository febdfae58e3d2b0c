"""Elementwise operators and reductions, in whatever layout their operands have."""

from __future__ import annotations

import functools
import itertools
import operator
import typing
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, overload

import numpy as np
from numpy.typing import DTypeLike

from conversion.errors import Unsupported
from conversion.graph.emit import EXACTLY, convert, op
from conversion.graph.layout import axis_of, in_layout, reshape_stored, shared_layout, stored, transpose, with_rank
from conversion.graph.sizes import entries, exact_quotient, is_short_vector, is_size, is_size_list, vector
from conversion.graph.tensor import Dim, Operand, Tensor, as_tensor, constant

_PREDICATES = {"Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "IsNan", "IsInf"}
_NEUTRAL = {"AddV2": 0, "Sub": 0, "Mul": 1, "RealDiv": 1, "FloorDiv": 1, "TruncateDiv": 1, "Pow": 1}
_KEEPS_SIGN = {"AddV2", "Mul", "FloorDiv", "TruncateDiv", "FloorMod", "Maximum", "Minimum"}


def elementwise(name: str, *operands: Operand, dtype: DTypeLike | None = None, **attributes: object) -> Tensor:
    """TensorFlow's elementwise operator `name`, such as "Tanh" or "Pow", on `operands`, broadcast as in NumPy.

    Plain numbers take the type of the tensors beside them. The result has that type, or bool for a comparison, unless
    `dtype` is given. `attributes` are the operator's own.
    """
    data = operands[1:] if name == "SelectV2" else operands
    kind = next((x.dtype for x in data if isinstance(x, Tensor)), None)
    inputs = [as_tensor(x, kind) for x in operands]
    dtype = bool if name in _PREDICATES else inputs[-1].dtype if dtype is None else dtype
    shape = broadcast_shape(x.shape for x in inputs)
    same = _unchanged(name, inputs, shape)
    if same is not None:
        return same
    if any(map(is_size_list, inputs)) and np.dtype(dtype).kind in "ib" and is_short_vector(shape):
        columns = [[x[index % int(x.shape[0])] if x.rank else x for x in inputs] for index in range(shape[0])]
        return vector([elementwise(name, *column, dtype=dtype, **attributes) for column in columns], dtype)
    if not shape and inputs[-1].dtype == np.int64 and not all(x.is_constant for x in inputs):
        return _on_sizes(name, inputs, np.dtype(dtype))
    layout = shared_layout([with_rank(x, len(shape)) if not x.is_constant else x for x in inputs if x.rank] or inputs)
    if layout == sorted(layout):
        return op(name, *inputs, shape=shape, dtype=dtype, **attributes)
    inputs = [trimmed(in_layout(with_rank(x, len(shape)), layout)) if x.rank else x for x in inputs]
    stored_shape = [shape[layout.index(place)] for place in range(len(shape))]
    return transpose(op(name, *inputs, shape=stored_shape, dtype=dtype, **attributes), layout)


def _unchanged(name: str, inputs: list[Tensor], shape: list[Dim]) -> Tensor | None:
    """The operand itself, for x + 0 and the like."""
    if name == "SelectV2" and inputs[0].is_constant and inputs[0].value.size == 1:
        chosen = inputs[1] if inputs[0] else inputs[2]
        return chosen if chosen.shape == tuple(shape) else None
    if name not in _NEUTRAL:
        return None
    for x, other in [inputs, inputs[::-1]] if name in ("AddV2", "Mul") else [inputs]:
        if other.is_constant and x.shape == tuple(shape) and (other.value == _NEUTRAL[name]).all():
            return x
    return None


def _on_sizes(name: str, inputs: list[Tensor], dtype: np.dtype) -> Tensor:
    """Answers what can be answered without knowing the sizes, and shares the rest."""
    a, b = inputs[0], inputs[-1]
    if name == "Abs" and is_size(a):
        return a
    if name == "Equal" and (a is b or any(is_size(x) and y.is_constant and int(y) < 0 for x, y in [(a, b), (b, a)])):
        return constant(a is b)
    if name == "Less" and is_size(a) and b.is_constant and int(b) <= 0:
        return constant(False)
    if name in ("FloorDiv", "TruncateDiv") and (quotient := exact_quotient([a], [b])) is not None:
        return as_tensor(quotient)
    key = (name, dtype, *(x.value.item() if x.is_constant else x for x in inputs))
    derived = next(x for x in inputs if not x.is_constant).derived
    if key not in derived:
        derived[key] = convert(a, dtype) if name == "Cast" else op(name, *inputs, shape=[], dtype=dtype)
        derived[key].is_size |= name in _KEEPS_SIGN and all(map(is_size, inputs))
    return derived[key]


def trimmed(x: Tensor) -> Tensor:
    """A constant without its leading axes of size 1, so that a bias is a vector."""
    return reshape_stored(x, list(itertools.dropwhile(lambda size: size == 1, x.shape))) if x.is_constant else x


def broadcast_shape(shapes: Iterable[Sequence[Dim]]) -> list[Dim]:
    """The shape that all of `shapes` broadcast to."""

    def merged(a: Dim, b: Dim) -> Dim:
        if a == 1 or b == 1 or a == b:
            return b if a == 1 else a
        if isinstance(a, int) and isinstance(b, int):
            raise Unsupported(f"its operands do not broadcast: one axis has sizes {a} and {b}")
        return a if isinstance(a, int) else b if isinstance(b, int) else where(equal(a, 1), b, a)

    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return [functools.reduce(merged, column) for column in columns][::-1]


def tile(x: Tensor, repeats: Sequence[Dim], shape: Sequence[Dim] | None = None) -> Tensor:
    """`x`, repeated along each axis as `repeats` says. `shape` is the result's, if the caller knows it."""
    if all(count == 1 for count in repeats):
        return x
    source, layout = stored(x)
    shape = shape or [size * count for size, count in zip(x.shape, repeats, strict=True)]
    axes = [layout.index(place) for place in range(x.rank)]
    return transpose(op("Tile", source, vector([repeats[a] for a in axes]), shape=[shape[a] for a in axes]), layout)


def broadcast_to(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """`x`, broadcast together with `shape`: a size of 1 in either gives way to the other's."""
    shape = broadcast_shape([x.shape, shape])
    if all(size == 1 for size in x.shape) and any(size != 1 for size in shape):
        return op("Fill", vector(shape), reshape_stored(x, []), shape=shape)
    x = with_rank(x, len(shape))
    repeats = [
        1 if old == new else new if old == 1 else where(equal(old, 1), new, 1)
        for old, new in zip(x.shape, shape, strict=True)
    ]
    return tile(x, repeats, shape)


def full(shape: Sequence[Dim], value: float, dtype: DTypeLike) -> Tensor:
    """A tensor of `shape` and `dtype` that holds `value` everywhere."""
    return broadcast_to(constant(value, dtype), shape)


def cast(x: Operand, dtype: DTypeLike) -> Tensor:
    """`x` as a tensor of `dtype`."""
    x = as_tensor(x)
    if x.dtype == dtype:
        return x
    if is_size_list(x) and np.dtype(dtype).kind == "i":
        return vector(entries(x), dtype)
    source, layout = stored(x)
    return transpose(convert(source, dtype), layout)


def exact_cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """For values that are known to fit `dtype`. A cast back then costs nothing."""
    source, layout = stored(x)
    result = convert(source, dtype)
    result.derived[EXACTLY] = source
    return transpose(result, layout)


# The next five take plain numbers too, and then give plain numbers, so that they serve for sizes.


@overload
def where(condition: Tensor, a: Operand, b: Operand) -> Tensor: ...
@overload
def where(condition: Dim, a: Dim, b: Dim) -> Dim: ...
def where(condition: Dim, a: Operand, b: Operand) -> Operand:
    """`a` where `condition` holds, and `b` elsewhere. A plain condition chooses at once, which serves for sizes."""
    if isinstance(condition, Tensor):
        return elementwise("SelectV2", condition, a, b)
    return a if condition else b


class _Binary(Protocol):
    @overload
    def __call__(self, a: Tensor, b: Operand, /) -> Tensor: ...
    @overload
    def __call__(self, a: Dim, b: Dim, /) -> Dim: ...


def _binary(name: str, on_numbers: Callable[..., Operand]) -> _Binary:
    def apply(a: Operand, b: Operand) -> Operand:
        return elementwise(name, a, b) if isinstance(a, Tensor) or isinstance(b, Tensor) else on_numbers(a, b)

    return typing.cast(_Binary, apply)


equal = _binary("Equal", operator.eq)
"""`equal(a, b)` is true where the two have the same value. Plain numbers give a plain bool."""
maximum = _binary("Maximum", max)
"""`maximum(a, b)` is the larger of the two, entry by entry. Plain numbers give a plain number."""
minimum = _binary("Minimum", min)
"""`minimum(a, b)` is the smaller of the two, entry by entry. Plain numbers give a plain number."""


@overload
def clip(x: Tensor, low: Operand, high: Operand) -> Tensor: ...
@overload
def clip(x: Dim, low: Dim, high: Dim) -> Dim: ...
def clip(x: Dim, low: Operand, high: Operand) -> Dim:
    """`x`, brought within `low` and `high`. Plain numbers give a plain number."""
    return minimum(maximum(x, low), high)  # type: ignore[arg-type]  # the bounds of a size are sizes


def reduce(name: str, x: Tensor, axes: Iterable[int], keep: bool = False) -> Tensor:
    """TensorFlow's reduction `name`, such as "Sum", "Mean" or "Max", over `axes` of `x`.

    With `keep`, those axes stay, at size 1. No axes means no reduction.
    """
    source, layout = stored(x)
    places = sorted({layout[axis_of(x, axis)] for axis in axes})
    if not places:
        return x
    shape = [1 if place in places else size for place, size in enumerate(source.shape) if keep or place not in places]
    result = op(name, source, constant(places, np.int32), shape=shape, keep_dims=keep)
    return transpose(result, layout if keep else without(layout, places))


def without(layout: Sequence[int], places: Sequence[int]) -> list[int]:
    """`layout`, after the stored tensor has lost the axes `places`."""
    return [place - sum(gone < place for gone in places) for place in layout if place not in places]


def arg_extreme(name: str, x: Tensor, axis: int) -> Tensor:
    """The int64 position of the extreme value along `axis` of `x`. `name` is "ArgMax" or "ArgMin"."""
    source, layout = stored(x)
    place = layout[axis_of(x, axis)]
    shape = source.shape[:place] + source.shape[place + 1 :]
    return transpose(op(name, source, np.int32(place), shape=shape, dtype=np.int64), without(layout, [place]))
