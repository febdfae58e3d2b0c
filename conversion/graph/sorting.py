"""Sorting that is stable, and has a place for NaN."""

from __future__ import annotations

import numpy as np

from conversion.graph.arithmetic import cast, elementwise, minimum, where
from conversion.graph.emit import op
from conversion.graph.tensor import Dim, Tensor, output


def _ranks(x: Tensor) -> Tensor:
    """Integers in the order of `x`, with NaN above infinity. TensorFlow's sorting has no place for NaN."""
    if x.dtype == np.uint64:  # flipping the top bit makes signed comparison give the unsigned order
        return elementwise("BitwiseXor", cast(x, np.int64), -(2**63))
    if not x.is_float:
        return cast(x, np.int64)
    floats, integers = (np.float64, np.int64) if x.dtype == np.float64 else (np.float32, np.int32)
    # The bits of a float that is not negative grow with its value, and those of every NaN pass infinity's.
    bits = elementwise("Bitcast", elementwise("Abs", cast(x, floats)), dtype=integers)
    magnitudes = minimum(bits, np.array(np.inf, floats).view(integers) + 1)
    return where(x < 0, -magnitudes, magnitudes)


def sorted_positions(keys: Tensor, count: Dim, descending: bool = False) -> Tensor:
    """The first `count` positions that sort `keys` along the last axis, ascending unless `descending`.

    Equal keys keep their order, and NaN counts as the largest.
    """
    keys = _ranks(keys) if descending else -1 - _ranks(keys)
    shape = [*keys.shape[:-1], count]
    top = op("TopKV2", keys, cast(count, np.int32), shape=shape)
    return cast(output(top, 1, np.int32, shape), np.int64)
