"""A condition on the sizes of a model's inputs, such as `height % 8 == 0`."""

from __future__ import annotations

import ast
import functools
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from conversion.errors import Unsupported

T = TypeVar("T")


class Axis(NamedTuple):
    """One axis of one input, in the model's own layout."""

    input: int
    axis: int

    def __str__(self) -> str:
        return f"size_{self.input}_{self.axis}"

    def named(self, input_names: Sequence[str]) -> str:
        return f"{input_names[self.input]}.shape[{self.axis}]"


Sizes = Mapping[Axis, int]
_Formula = Callable[[Sizes], float]
Range = tuple[int, int | None]  # the lowest and the highest size


def sizes_of(inputs: Sequence[np.ndarray]) -> dict[Axis, int]:
    return {Axis(index, axis): size for index, x in enumerate(inputs) for axis, size in enumerate(x.shape)}


def shapes_at(sizes: Sizes, inputs: Sequence[np.ndarray]) -> list[list[int]]:
    return [[sizes[Axis(index, axis)] for axis in range(x.ndim)] for index, x in enumerate(inputs)]


_AXIS = re.compile(r"size_(\d+)_(\d+)")
_SAME_AT_0_AND_1 = re.compile(r"size_\d+_0 (== size_\d+_0|<= [1-9]\d*)")
# All that a condition may use, under the names of Python's syntax tree and of the functions that PyTorch prints.
_OPERATIONS: dict[str, Callable[..., float]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "Pow": math.pow,
    "USub": operator.neg,
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "And": lambda a, b: a and b,
    "Or": lambda a, b: a or b,
    "Not": operator.not_,
    "abs": abs,
    "ceil": math.ceil,
    "float": float,
    "floor": math.floor,
    "log2": math.log2,
    "max": max,
    "min": min,
    "round": round,
    "sqrt": math.sqrt,
    "trunc": math.trunc,
}
_OPPOSITES: dict[type[ast.cmpop], type[ast.cmpop]] = {ast.Eq: ast.NotEq, ast.Lt: ast.GtE, ast.Gt: ast.LtE}
_OPPOSITES |= {opposite: comparison for comparison, opposite in _OPPOSITES.items()}


@dataclass(frozen=True)
class Condition:
    code: str  # a Python expression over the names that `str(Axis)` gives. It is parsed, and never run.
    origin: str = field(default="", compare=False)  # where it arose, for messages

    def __post_init__(self) -> None:
        object.__setattr__(self, "code", ast.unparse(self._tree))  # so that spelling makes no two conditions differ

    @functools.cached_property
    def axes(self) -> list[Axis]:
        return sorted({_axis(match) for match in _AXIS.finditer(self.code)})

    @functools.cached_property
    def numbers(self) -> list[int]:
        """The whole numbers written in it, near which it is likely to turn."""
        return [int(digits) for digits in re.findall(r"\b\d{1,18}\b", self.code)]

    @functools.cached_property
    def _tree(self) -> ast.expr:
        return ast.parse(self.code, mode="eval").body

    @functools.cached_property
    def _formula(self) -> _Formula:
        """A search asks thousands of times, so the syntax tree is walked only once."""

        def leaf(value: Axis | float) -> _Formula:
            return operator.itemgetter(value) if isinstance(value, Axis) else lambda _: value

        def applied(name: str, *operands: _Formula) -> _Formula:
            operation = _OPERATIONS[name]
            return lambda sizes: operation(*[operand(sizes) for operand in operands])

        return self.compute(leaf, applied)

    def holds(self, sizes: Sizes) -> bool:
        try:
            return bool(self._formula(sizes))
        except (ArithmeticError, ValueError):  # such as a division by a size of zero
            return False

    def compute(self, leaf: Callable[[Axis | float], T], apply: Callable[..., T]) -> T:
        """Works it out from the leaves up. `apply` takes an operation's name and its one or two operands."""

        def visit(node: ast.expr) -> T:
            if isinstance(node, ast.Constant) and isinstance(node.value, (int, float)):
                return leaf(node.value)
            if isinstance(node, ast.Name) and (match := _AXIS.fullmatch(node.id)):
                return leaf(_axis(match))
            name, operands = _operation(node)
            if name not in _OPERATIONS or not operands:
                raise Unsupported(f"the model depends on a condition on its sizes that is not understood {self.origin}")
            first, *rest = map(visit, operands)
            return functools.reduce(functools.partial(apply, name), rest, first) if rest else apply(name, first)

        return visit(self._tree)

    def negated(self) -> Condition:
        match self._tree:
            case ast.Compare(left, [comparison], right) if type(comparison) in _OPPOSITES:
                opposite: ast.expr = ast.Compare(left, [_OPPOSITES[type(comparison)]()], right)
            case ast.UnaryOp(ast.Not(), operand):
                opposite = operand
            case _:
                opposite = ast.UnaryOp(ast.Not(), self._tree)
        return Condition(ast.unparse(opposite), self.origin)

    def where(self, circumstances: Sequence[Condition]) -> Condition:
        """This, but asked for only where all the `circumstances` hold."""
        return Condition(any_of([*(each.negated() for each in circumstances), self]).code, self.origin)

    def worded(self, name_of: Callable[[Axis], str]) -> str:
        return _AXIS.sub(lambda match: name_of(_axis(match)), self.code)


def all_of(conditions: Sequence[Condition]) -> Condition:
    return _joined(conditions, "and") if conditions else Condition("True")


def any_of(conditions: Sequence[Condition]) -> Condition:
    return _joined(conditions, "or")


def _joined(conditions: Sequence[Condition], word: str) -> Condition:
    return Condition(f" {word} ".join(f"({condition.code})" for condition in conditions))


def _axis(match: re.Match[str]) -> Axis:
    return Axis(int(match[1]), int(match[2]))


def _operation(node: ast.expr) -> tuple[str, list[ast.expr]]:
    match node:
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return type(op).__name__, [left, right]
        case ast.BoolOp(op, operands):
            return type(op).__name__, operands
        case ast.UnaryOp(op, operand):
            return type(op).__name__, [operand]
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), operands):
            return name.lstrip("_").removeprefix("sym_"), operands
    return "", []


class Trial(NamedTuple):
    """Sizes at which the trace is not known to hold, so that verification has to try them."""

    sizes: Sizes
    broken: Condition
    is_branch: bool  # the model's own code takes another path there, so the graph has to answer, and rightly


@dataclass
class AcceptedSizes:
    required: list[Condition] = field(default_factory=list)  # the graph stops with an error unless all these hold
    trials: list[Trial] = field(default_factory=list)
    of_variants: list[Sizes] = field(default_factory=list)  # where the graph has several paths, some sizes for each

    @property
    def treat_empty_as_one(self) -> bool:
        """Whether the conditions are sure to say the same of a batch of 0 as of a batch of 1."""
        on_batch = [each for each in self.required if any(axis.axis == 0 for axis in each.axes)]
        return all(_SAME_AT_0_AND_1.fullmatch(each.code) for each in on_batch)

    def allow(self, sizes: Sizes) -> bool:
        return all(condition.holds(sizes) for condition in self.required)


def branch_refusal(
    branch: Condition, sizes: Sizes, name_of: Callable[[Axis], str], obstacle: str = "that path was not converted"
) -> Unsupported:
    where = ", ".join(f"{name_of(axis)} is {sizes[axis]}" for axis in branch.axes)
    lines = [
        f"the model computes something else when {where}, and {obstacle}.",
        f"  The traced path needs {branch.worded(name_of)}",
        *([f"  {branch.origin}"] if branch.origin else []),
        'Give the axis a range that settles this, as in dynamic_axes={"x": {1: (1, 2048)}} (--dynamic-axes x=1:1..2048)'
        ", or leave the axis fixed.",
    ]
    return Unsupported("\n".join(lines))
