"""A node of the TensorFlow graph being built.

Tensors form an expression graph, and only what the outputs depend on is ever written. So a rule may build freely:
a transpose that nobody consumes, or a size that nobody asks for, costs nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from types import EllipsisType
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from conversion.errors import Unsupported

serials = itertools.count()


class NotConstant(Unsupported):
    def __init__(self, tensor: Tensor) -> None:
        super().__init__("it needs a size or option at conversion time that the model computes when it runs")
        self.tensor = tensor


class Repeated(np.ndarray):
    """The value of a float32 constant whose entries are all alike, and which is to be written as one number."""


def _operator(name: str, reflected: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Tensor:
        from conversion.graph.arithmetic import elementwise

        return elementwise(name, other, self) if reflected else elementwise(name, self, other)

    return method


class Tensor:
    """A value in the graph that is being built.

    It takes `+ - * / // % @ < <= > >= & | ~`, and subscripts of integers, slices, None and an ellipsis. `==` is
    identity, which makes shapes comparable; `equal` compares values.

    Attributes:
        dtype (np.dtype): The type of its entries.
        shape (tuple[Dim, ...]): Its size along each axis.
    """

    __array_ufunc__ = None  # makes `array * tensor` defer to this class

    def __init__(
        self, op: str, inputs: Sequence[Tensor], dtype: DTypeLike, shape: Iterable[Dim | None], /, **attributes: object
    ) -> None:
        self.op, self.inputs, self.dtype = op, list(inputs), np.dtype(dtype)
        self.attributes: dict[str, Any] = attributes  # each has the type that its operator declares
        self.serial = next(serials)  # tells a loop body's own tensors from those that it captures
        self.name: str | None = None
        self.is_size = False  # a scalar known not to be negative
        self.derived: dict[Hashable, Tensor] = {}  # arithmetic on sizes is shared, so that equal sizes are identical
        shape = list(shape)
        self.shape: tuple[Dim, ...] = tuple(self._size(axis, size, len(shape)) for axis, size in enumerate(shape))

    def _size(self, axis: int, size: Dim | None, rank: int) -> Dim:
        if size is None:
            if "Shape" not in self.derived:
                self.derived["Shape"] = Tensor("Shape", [self], np.int64, [rank])
            bounds = [constant([axis]), constant([axis + 1]), constant([1])]
            size = Tensor("StridedSlice", [self.derived["Shape"], *bounds], np.int64, [], shrink_axis_mask=1)
        if not isinstance(size, Tensor) or size.is_constant:
            return int(size)
        size.is_size = True
        return size

    def with_inputs(self, *inputs: Tensor) -> Tensor:
        """The same operator, type and shape, on other operands."""
        return Tensor(self.op, inputs, self.dtype, self.shape, **self.attributes)

    @property
    def rank(self) -> int:
        """The number of its axes."""
        return len(self.shape)

    @property
    def static_shape(self) -> list[int | None]:
        """Its sizes, with None for a free one."""
        return [size if isinstance(size, int) else None for size in self.shape]

    @property
    def is_constant(self) -> bool:
        """Whether its value is known at conversion time."""
        return self.op == "Const"

    @property
    def is_float(self) -> bool:
        """Whether its type is a floating-point one."""
        return self.dtype.kind == "f"

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and highest values of its type."""
        return (-np.inf, np.inf) if self.is_float else (np.iinfo(self.dtype.name).min, np.iinfo(self.dtype.name).max)

    @property
    def largest_finite(self) -> float:
        """The largest finite value of its floating-point type."""
        return float(np.finfo(self.dtype.name).max)

    @property
    def value(self) -> np.ndarray:
        """A constant's array. Asking that of any other tensor refuses the node."""
        if not self.is_constant:
            raise NotConstant(self)
        return self.attributes["value"]

    def item(self) -> float:
        """The one entry of a constant."""
        if self.value.size != 1:
            raise Unsupported(f"it takes a single number where it is given {self.value.size}")
        return self.value.item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __index__(self) -> int:
        return int(self.item())

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype} {self.static_shape}>"

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Tensor:
        from conversion.graph.arrays import subscript

        return subscript(self, index if isinstance(index, tuple) else (index,))

    def __matmul__(self, other: Tensor) -> Tensor:
        from conversion.graph.products import matmul

        return matmul(self, other)

    def __neg__(self) -> Tensor:
        from conversion.graph.arithmetic import elementwise

        return elementwise("Neg", self)

    def __invert__(self) -> Tensor:
        from conversion.graph.arithmetic import elementwise

        return elementwise("LogicalNot", self)

    __iter__ = None  # or Python would iterate by subscript, for ever
    __add__, __radd__ = _operator("AddV2"), _operator("AddV2", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("RealDiv"), _operator("RealDiv", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("FloorDiv"), _operator("FloorDiv", reflected=True)
    __mod__, __rmod__ = _operator("FloorMod"), _operator("FloorMod", reflected=True)
    __lt__, __le__ = _operator("Less"), _operator("LessEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterEqual")
    __and__, __or__ = _operator("LogicalAnd"), _operator("LogicalOr")


Dim: TypeAlias = Annotated[int | Tensor, "a size"]  # the note tells it from a plain union
"""A size along one axis: an int if it is known now, and otherwise the int64 scalar `Tensor` that will hold it.

Both take the same arithmetic, so one rule serves fixed and free axes.
"""
Operand: TypeAlias = Tensor | np.ndarray | np.generic | float
Index: TypeAlias = int | slice | EllipsisType | None


def constant(value: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor that holds `value`, as `dtype` or else in the type that NumPy gives it."""
    array = np.asarray(value, dtype)
    return Tensor("Const", [], array.dtype, array.shape, value=array)


def as_tensor(value: Tensor | ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """`value` itself if it is a tensor, and otherwise a constant of `dtype`."""
    return value if isinstance(value, Tensor) else constant(value, dtype)


def output(node: Tensor, index: int, dtype: DTypeLike, shape: Iterable[Dim | None]) -> Tensor:
    """The result number `index` of `node`, an operator that has several. The caller states `dtype` and `shape`."""
    return Tensor("Output", [node], dtype, shape, index=index)


def in_order(results: Iterable[Tensor], since: int = 0) -> list[Tensor]:
    """Everything that `results` depend on, inputs first. Tensors older than the serial `since` are not entered."""
    order, seen = [], set()
    stack = [(tensor, False) for tensor in reversed(list(results))]
    while stack:  # a recursion would be as deep as the network
        tensor, expanded = stack.pop()
        if expanded:
            order.append(tensor)
        elif tensor not in seen:
            seen.add(tensor)
            stack.append((tensor, True))
            if tensor.serial >= since:
                stack += [(operand, False) for operand in reversed(tensor.inputs)]
    return order


def succeed(old: Tensor, new: Tensor, mark: int) -> None:
    """Gives the age of `old` to what was built since `mark` to replace it, so no later body takes it for its own."""
    for tensor in in_order([new], mark):
        if tensor.serial >= mark:
            tensor.serial = old.serial


def rewritten(results: Sequence[Tensor], rewrite: Callable[[Tensor], Tensor], since: int = 0) -> list[Tensor]:
    """Puts `rewrite(tensor)` in the place of each tensor, inputs first. Those older than `since` keep their inputs."""
    replaced: dict[Tensor, Tensor] = {}
    for tensor in in_order(results, since):
        if tensor.serial >= since:
            tensor.inputs = [replaced[x] for x in tensor.inputs]
        mark = next(serials)
        replaced[tensor] = rewrite(tensor)
        if replaced[tensor] is not tensor and tensor.serial >= since:
            succeed(tensor, replaced[tensor], mark)
    return [replaced[x] for x in results]
