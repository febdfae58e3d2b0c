"""The kernels that lose NaN or infinity in some runtime, and for each a slower form that does not.

Operands are taken as stored and no size is read, so these forms may be put into the finished body of a loop.
"""

from __future__ import annotations

from collections.abc import Callable, Set
from typing import NamedTuple

import numpy as np

from conversion.graph.arithmetic import broadcast_shape
from conversion.graph.emit import convert, op
from conversion.graph.tensor import Tensor, constant

ExactForm = Callable[[Tensor, Set[Tensor]], Tensor]  # takes a kernel's result, and the tensors that may not be finite


def _is_nan(x: Tensor) -> Tensor:
    return op("IsNan", x, shape=x.shape, dtype=bool)


def _compared(name: str, x: Tensor, bound: float) -> Tensor:
    return op(name, x, constant(bound, x.dtype), shape=x.shape, dtype=bool)


def _replaced(y: Tensor, condition: Tensor, value: float) -> Tensor:
    return op("SelectV2", condition, constant(value, y.dtype), y, shape=y.shape)


def _elementwise(y: Tensor, suspects: Set[Tensor]) -> Tensor:
    for x in [x for x in y.inputs if x in suspects]:
        if not x.is_constant or np.isnan(x.value).any():
            y = _replaced(y, _is_nan(x), np.nan)
    return y


def _root(y: Tensor, _: Set[Tensor]) -> Tensor:
    """TensorFlow 1.15 gives NaN for the root of infinity."""
    is_infinite = _compared("Greater", y.inputs[0], y.largest_finite)
    return _replaced(y, is_infinite, np.inf if y.op == "Sqrt" else 0)


def _any_in_group(y: Tensor, mask: Tensor) -> Tensor:
    """Whether `mask` holds for any of the entries from which each entry of the maximum or minimum `y` is chosen."""
    flags = convert(mask, np.float32)
    highest = op(y.op.replace("Min", "Max"), flags, *y.inputs[1:], shape=y.shape, **y.attributes)
    return _compared("Greater", highest, 0)


def _extreme(y: Tensor, _: Set[Tensor]) -> Tensor:
    return _replaced(y, _any_in_group(y, _is_nan(y.inputs[0])), np.nan)


def _bounded_extreme(y: Tensor, _: Set[Tensor]) -> Tensor:
    """These kernels also start from the last finite number, so a group of infinities gives that."""
    comparison, sign = ("LessEqual", 1) if "Min" in y.op else ("GreaterEqual", -1)
    is_reached = _compared(comparison, y.inputs[0], sign * y.largest_finite)
    unreached = op("LogicalNot", _any_in_group(y, is_reached), shape=y.shape)
    with_infinities = _replaced(y, unreached, sign * np.inf)
    return _replaced(with_infinities, _any_in_group(y, _is_nan(y.inputs[0])), np.nan)


def _position(y: Tensor, _: Set[Tensor]) -> Tensor:
    """The first NaN is both the largest and the smallest entry."""
    x, axis = y.inputs
    is_nan = _is_nan(x)
    has_nan = op("Any", is_nan, axis, shape=y.shape, keep_dims=False)
    first_nan = op("ArgMax", convert(is_nan, np.float32), axis, shape=y.shape, dtype=y.dtype)
    return op("SelectV2", has_nan, first_nan, y, shape=y.shape)


def _determinant(y: Tensor, _: Set[Tensor]) -> Tensor:
    """TensorFlow 1.15 may give 0 for a matrix that holds NaN."""
    [x] = y.inputs
    is_finite = op("IsFinite", x, shape=x.shape, dtype=bool)
    all_finite = op("All", is_finite, constant([-2, -1], np.int32), shape=y.shape, keep_dims=False)
    return op("SelectV2", all_finite, y, constant(np.nan, y.dtype), shape=y.shape)


class Mask(NamedTuple):
    """The part of a softmax's operand that may not be finite. In attention it is small, and all blocks share it."""

    values: Tensor
    user: Tensor  # it enters as `user.inputs[place]`
    place: int

    def peaks(self) -> Tensor:
        """The largest entry of each row. The softmax of a row is NaN exactly where this is not finite."""
        last_axis = constant([self.values.rank - 1], np.int32)
        peaks = op("Max", self.values, last_axis, shape=[*self.values.shape[:-1], 1], keep_dims=True)
        return peaks if peaks.is_constant else _extreme(peaks, {self.values})


def mask_of(softmax: Tensor, suspects: Set[Tensor]) -> Mask:
    [scores] = softmax.inputs
    places = [place for place, x in enumerate(scores.inputs) if x in suspects]
    if len(places) == 1:
        [place] = places
        operand, condition = scores.inputs[place], scores.inputs[0]
        if scores.op == "AddV2" and operand.rank:
            return Mask(operand, scores, place)
        if scores.op == "SelectV2" and condition.rank:
            zero = constant(0, scores.dtype)
            choices = [operand, zero] if place == 1 else [zero, operand]
            shape = broadcast_shape([condition.shape, operand.shape])
            return Mask(op("SelectV2", condition, *choices, shape=shape), scores, place)
    return Mask(scores, softmax, 0)


def _softmax(y: Tensor, suspects: Set[Tensor]) -> Tensor:
    """oneDNN's kernel gives zeros for a row that should be NaN."""
    peaks = mask_of(y, suspects).peaks()
    zero_or_nan = op("Sub", peaks, peaks, shape=peaks.shape)
    if zero_or_nan.is_constant and not zero_or_nan.value.any():
        return y
    return op("AddV2", y, zero_or_nan, shape=y.shape)


EXACT_FORMS: dict[str, ExactForm] = {
    **dict.fromkeys(["Relu", "Relu6", "Elu", "LeakyRelu"], _elementwise),  # when fused with what comes before
    **dict.fromkeys(["Exp", "Expm1", "Softplus"], _elementwise),  # in TensorFlow Lite
    **dict.fromkeys(["Maximum", "Minimum", "Sign"], _elementwise),
    **dict.fromkeys(["Sqrt", "Rsqrt"], _root),
    **dict.fromkeys(["Max", "Min"], _extreme),
    **dict.fromkeys(["MaxPool", "MaxPool3D", "UnsortedSegmentMax", "UnsortedSegmentMin"], _bounded_extreme),
    **dict.fromkeys(["ArgMax", "ArgMin"], _position),
    "MatrixDeterminant": _determinant,
    "Softmax": _softmax,
}
