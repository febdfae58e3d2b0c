"""Reasoning about sizes that are known only when the graph runs."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from conversion.graph.emit import convert, op
from conversion.graph.tensor import Dim, Tensor, as_tensor

_LONGEST_SHAPE = 8


class Factors(NamedTuple):
    """A size as a number times free sizes, so that N*12 over N is seen to be 12."""

    number: int
    free: tuple[Tensor, ...]


def factors(sizes: Iterable[Dim]) -> Factors:
    number, free, pending = 1, [], list(sizes)
    while pending:
        size = pending.pop()
        if not isinstance(size, Tensor) or size.is_constant:
            number *= int(size)
        elif size.op == "Mul":
            pending += size.inputs
        else:
            free.append(size)
    return Factors(number, tuple(sorted(free, key=lambda size: size.serial)))


def product(sizes: Iterable[Dim]) -> Dim:
    """The product of `sizes`. Equal products of free sizes are the same tensor, in whatever order they come."""
    number, free = factors(sizes)
    result: Dim = 1
    for size in free if number else ():
        result = result * size
    return result * number


def exact_quotient(dividend: Iterable[Dim], divisor: Iterable[Dim]) -> Dim | None:
    above, below = factors(dividend), factors(divisor)
    rest = collections.Counter(above.free)
    rest.subtract(below.free)
    if not below.number or above.number % below.number or any(count < 0 for count in rest.values()):
        return None
    return product([above.number // below.number, *rest.elements()])


def is_size(size: Dim) -> bool:
    """Whether `size` is known not to be negative."""
    if isinstance(size, Tensor):
        return size.is_size or (size.is_constant and size.dtype.kind == "i" and not size.rank and int(size) >= 0)
    return size >= 0


def is_size_list(x: Tensor) -> bool:
    """Whether `x` is a vector whose entries are at hand one by one, as a shape's are."""
    return x.op == "Pack" and x.rank == 1 and x.dtype.kind in "ib"


def is_short_vector(shape: Sequence[Dim]) -> bool:
    """Whether a tensor of `shape` could be a shape itself, and so is worth handling entry by entry."""
    return len(shape) == 1 and isinstance(shape[0], int) and shape[0] <= _LONGEST_SHAPE


def entries(x: Tensor) -> list[Dim]:
    """The entries of the integer scalar or vector `x`: ints where they are known."""
    if x.is_constant:
        return x.value.ravel().tolist()
    parts = [x] if not x.rank else x.inputs if is_size_list(x) else [x[index] for index in range(x.shape[0])]
    return [part.value.item() if part.is_constant else part for part in parts]


def vector(sizes: Sequence[Dim], dtype: DTypeLike = np.int64) -> Tensor:
    """`sizes` as a vector of `dtype`: the inverse of `entries`."""
    if not any(isinstance(size, Tensor) for size in sizes):
        return as_tensor([int(size) for size in sizes], dtype)
    return op("Pack", *(convert(as_tensor(size), dtype) for size in sizes), shape=[len(sizes)])
