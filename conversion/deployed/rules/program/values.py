"""What a tensor of the old graph has become: a constant, a tensor in PyTorch, or a reason why it is neither."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from conversion.deployed.rules.program.nodes import Node, call
from conversion.deployed.rules.program.sizes import Dim, Size, free, is_product
from conversion.errors import Unsupported

Order = tuple[int, ...]  # for each axis that PyTorch stores, the axis of the old tensor that it holds


@dataclass(eq=False, frozen=True)
class Operation:
    """A node of the old graph, with the values of its inputs."""

    op: str
    name: str
    operands: Sequence[Value]
    attributes: Mapping[str, Any]
    read: Collection[int] = ()  # which of its results are used
    serial: int = field(default_factory=itertools.count().__next__)  # higher than those of its operands

    def __repr__(self) -> str:
        return f"{self.name} ({self.op})"


class Value:
    """Its shape and axes are always the old graph's."""

    shape: tuple[Dim, ...]
    dtype: np.dtype
    origin: Operation | None = None  # how the old graph computed it, for patterns to match
    index: int = 0  # which of that node's outputs it is

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def op(self) -> str:
        return self.origin.op if self.origin else ""

    @property
    def operands(self) -> Sequence[Value]:
        return self.origin.operands if self.origin else ()

    def axis(self, axis: int) -> int:
        if not -self.rank <= axis < self.rank:
            raise Unsupported(f"it names axis {axis} of a tensor of rank {self.rank}")
        return axis % self.rank


class Constant(Value):
    def __init__(self, array: ArrayLike, sources: frozenset[str] = frozenset()) -> None:
        """`sources` names the learnt weights that it was computed from."""
        self.array, self.sources = np.asarray(array), sources
        self.shape, self.dtype = self.array.shape, self.array.dtype

    @property
    def learnt(self) -> bool:
        return bool(self.sources) and self.dtype.kind == "f"


class Sizes(Value):
    """A shape, or a number computed from one, of which some entry is free."""

    def __init__(self, array: np.ndarray, dtype: DTypeLike) -> None:
        self.array, self.shape, self.dtype = array, array.shape, np.dtype(dtype)


class Tensor(Value):
    """`node` computes it with its axes in `order`. An axis of size 1 need not be stored at all."""

    def __init__(self, node: Node, order: Sequence[int], shape: Sequence[Dim | None], dtype: DTypeLike) -> None:
        """A size that is None, or no plain product, is read from the tensor as the network runs."""
        self.node, self.order, self.dtype = node, tuple(order), np.dtype(dtype)
        self.shape = tuple(
            free(call("Tensor.size", node, self.order.index(axis))) if size is None or not is_product(size) else size
            for axis, size in enumerate(shape)
        )

    def like(self, node: Node, dtype: DTypeLike | None = None) -> Tensor:
        """Another tensor of this shape and layout."""
        return Tensor(node, self.order, self.shape, dtype or self.dtype)


@dataclass(eq=False)
class Refused(Value):
    """It matters only if an output depends on it: a pattern further on may have no need of it."""

    reason: str | None = None  # None where only an operand was refused
    causes: Sequence[Refused] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"Refused({self.reason})"


def sizes_or_constant(entries: object, dtype: DTypeLike) -> Sizes | Constant:
    array = np.array(entries, object)
    return Sizes(array, dtype) if any(isinstance(n, Size) for n in array.flat) else Constant(array.astype(dtype))


def dims(value: Value) -> list[Dim]:
    if not isinstance(value, Constant | Sizes):
        raise Unsupported("it takes a size or an axis from the values of a tensor")
    return [n if isinstance(n, Size) else int(n) for n in value.array.flat]


def scalar(value: Value) -> np.generic | None:
    """The one number that it holds everywhere, if that is known and was not learnt."""
    if isinstance(value, Tensor) and value.op == "Fill":
        return scalar(value.operands[1])
    if isinstance(value, Tensor) and value.op in ("ZerosLike", "OnesLike"):
        return value.dtype.type(value.op == "OnesLike")
    if isinstance(value, Tensor) and value.op in _ONLY_MOVE:
        return scalar(value.operands[0])
    if not isinstance(value, Constant) or value.learnt or not value.array.size:
        return None
    first = value.array.flat[0]
    return first if value.array.size == 1 or (value.array == first).all() else None


_ONLY_MOVE = ("BroadcastTo", "ExpandDims", "Reshape", "Squeeze", "Tile", "Transpose")
