"""Make one operator, or its result at once if its inputs are constant."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from conversion.errors import Unsupported
from conversion.graph.folding import NUMPY
from conversion.graph.operators import COMPOSITES, TENSORFLOW
from conversion.graph.tensor import Dim, Tensor, as_tensor, constant

EXACTLY = "exactly"  # marks a cast that loses none of its operand's values
_LARGEST_NEW_CONSTANT = 1 << 18  # elements; folding a broadcast past this would only swell the file


def op(
    name: str,
    *operands: Tensor | ArrayLike,
    shape: Iterable[Dim | None],
    dtype: DTypeLike | None = None,
    **attributes: object,
) -> Tensor:
    """TensorFlow's operator `name`, or one of `COMPOSITES`, on `operands` and with `attributes`.

    The caller states the result's `shape`, with None for a size that only the running graph knows. `dtype` defaults to
    that of the data operands. This knows nothing of layout, so a transpose that is pending on an operand is written.
    """
    inputs, shape = [as_tensor(operand) for operand in operands], list(shape)
    data = inputs[:1] if name in COMPOSITES else _checked_data(name, inputs, attributes)
    dtype = np.dtype((data or inputs)[0].dtype if dtype is None else dtype)
    if name in NUMPY and all(x.is_constant for x in inputs) and _worth_folding(inputs, shape):
        with np.errstate(all="ignore"):
            result = NUMPY[name](*(x.value for x in inputs), **attributes)
            return constant(np.asarray(result).astype(dtype, copy=False))
    return Tensor(name, inputs, dtype, shape, **attributes)


def _checked_data(name: str, inputs: list[Tensor], attributes: Iterable[str]) -> list[Tensor]:
    """Raises here, where the rule is on the stack, what would otherwise fail when the graph is written."""
    definition = TENSORFLOW.get(name)
    if definition is None:
        raise ValueError(f"TensorFlow has no operator {name}")
    for attribute in attributes:
        if attribute not in definition.attributes:
            raise ValueError(f"TensorFlow's {name} has no attribute {attribute}")
    if len(inputs) != len(definition.inputs) and not any(each.list_attribute for each in definition.inputs):
        raise ValueError(f"TensorFlow's {name} takes {len(definition.inputs)} operands, and is given {len(inputs)}")
    data = definition.data_among(inputs)
    if any(x.dtype != data[0].dtype for x in data):
        raise Unsupported(f"its operands have different types: {', '.join(x.dtype.name for x in data)}")
    return data


def convert(x: Tensor, dtype: DTypeLike) -> Tensor:
    """A cast of the tensor as stored."""
    if x.dtype == dtype:
        return x
    if x.op == "Cast" and x.inputs[0].dtype == dtype and (EXACTLY in x.derived or holds(x.dtype, np.dtype(dtype))):
        return x.inputs[0]
    if x.op in ("ArgMax", "ArgMin") and dtype == np.int32:
        return Tensor(x.op, x.inputs, dtype, x.shape)
    return op("Cast", x, shape=x.shape, dtype=dtype)


def holds(wide: np.dtype, narrow: np.dtype) -> bool:
    """Whether every value of `narrow` is one of `wide`."""
    return np.can_cast(narrow, wide) and (wide.kind != "f" or narrow.itemsize < wide.itemsize)


def _worth_folding(inputs: list[Tensor], shape: list[Dim | None]) -> bool:
    sizes = [size for size in shape if isinstance(size, int)]
    if min(sizes, default=0) < 0:
        raise Unsupported(f"its result would have the sizes {sizes}")
    return math.prod(sizes) <= max(_LARGEST_NEW_CONSTANT, sum(x.value.size for x in inputs))
