"""NumPy's version of the TensorFlow operators that are worth computing at conversion time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

Kernel = Callable[..., ArrayLike]  # takes the operands by position, and the attributes by name


def _strided_slice(x: np.ndarray, *bounds: np.ndarray, begin_mask: int = 0, end_mask: int = 0) -> np.ndarray:
    return x[
        tuple(
            slice(None if begin_mask >> axis & 1 else start, None if end_mask >> axis & 1 else stop, step)
            for axis, (start, stop, step) in enumerate(zip(*(bound.tolist() for bound in bounds), strict=True))
        )
    ]


def _reduction(function: Kernel) -> Kernel:
    return lambda x, axes, keep_dims: function(x, tuple(axes.tolist()), keepdims=keep_dims)


def _extreme(function: Kernel, end: str) -> Kernel:
    def reduce(x: np.ndarray, axes: np.ndarray, keep_dims: bool) -> ArrayLike:
        empty = {"min": -np.inf, "max": np.inf}[end] if x.dtype.kind == "f" else getattr(np.iinfo(x.dtype), end)
        return function(x, tuple(axes.tolist()), keepdims=keep_dims, initial=empty)

    return lambda x, axes, keep_dims: reduce(x.astype(np.uint8) if x.dtype == bool else x, axes, keep_dims)


def _segment_max(values: np.ndarray, segments: np.ndarray, count: np.ndarray) -> np.ndarray:
    lowest = -np.inf if values.dtype.kind == "f" else np.iinfo(values.dtype).min
    result = np.full([int(count), *values.shape[1:]], lowest, values.dtype)
    np.maximum.at(result, segments, values)
    return result


# Each value of the result depends on the operands' values at that place alone.
POINTWISE: dict[str, Kernel] = {
    "AddV2": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "RealDiv": np.divide,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.mod,
    "Mod": np.fmod,
    "TruncateDiv": lambda a, b: (a - np.fmod(a, b)) // b,
    "Pow": lambda a, b: np.power(a, b if a.dtype.kind == "f" else np.maximum(b, 0)),
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sign": np.sign,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Rint": np.rint,
    "Square": np.square,
    "Sqrt": np.sqrt,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Reciprocal": np.reciprocal,
    "Exp": np.exp,
    "Log": np.log,
    "Sin": np.sin,
    "Cos": np.cos,
    "IsNan": np.isnan,
    "IsInf": np.isinf,
    "Equal": np.equal,
    "NotEqual": np.not_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "LogicalNot": np.logical_not,
    "SelectV2": np.where,
}
NUMPY: dict[str, Kernel] = {
    **POINTWISE,
    "Cast": lambda x: x,
    "Sum": _reduction(np.sum),
    "Prod": _reduction(np.prod),
    "Mean": _reduction(np.mean),
    "Any": _reduction(np.any),
    "All": _reduction(np.all),
    "Max": _extreme(np.max, "min"),
    "Min": _extreme(np.min, "max"),
    "UnsortedSegmentMax": _segment_max,
    "Transpose": np.transpose,
    "Reshape": np.reshape,
    "StridedSlice": _strided_slice,
    "ConcatV2": lambda *parts: np.concatenate(parts[:-1], int(parts[-1])),
    "Pack": lambda *parts: np.stack(parts),
    "GatherV2": lambda x, indices, axis: np.take(x, indices, int(axis)),
    "PadV2": lambda x, widths, value: np.pad(x, widths, constant_values=value),
    "Pad": np.pad,
    "Tile": np.tile,
    "Fill": np.full,
    "Range": np.arange,
}
