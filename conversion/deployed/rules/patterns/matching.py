"""Match how a value was computed against a tree of operators."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from conversion.deployed.rules.program.values import Operation, Value

Bindings = dict[str, Value]
_SYNONYMS = {"AddV2": "Add", "Div": "RealDiv"}
_COMMUTATIVE = ("Add", "Mul", "SquaredDifference")


class Op:
    """An operand is another `Op`, a list of alternatives, or a name, which stands for one value wherever it appears."""

    def __init__(self, op: str, *operands: Tree, name: str = "") -> None:
        self.op, self.operands, self.name = op, operands, name


Tree = Op | str | list["Tree"]


def matches(tree: Tree, subject: Operation | Value, bound: Bindings | None = None) -> Iterator[Bindings]:
    """Every way in which it matches."""
    bound = bound or {}
    if isinstance(tree, list):
        for alternative in tree:
            yield from matches(alternative, subject, bound)
    elif isinstance(tree, str):
        if isinstance(subject, Value) and bound.get(tree, subject) is subject:
            yield {**bound, tree: subject}
    elif _SYNONYMS.get(subject.op, subject.op) == tree.op and len(subject.operands) == len(tree.operands):
        orders = [subject.operands, subject.operands[::-1]] if tree.op in _COMMUTATIVE else [subject.operands]
        for named in matches(tree.name, subject, bound) if tree.name else [bound]:
            for operands in orders:
                yield from _all_match(tree.operands, operands, named)


def _all_match(trees: Sequence[Tree], operands: Sequence[Value], bound: Bindings) -> Iterator[Bindings]:
    if not trees:
        yield bound
        return
    for first in matches(trees[0], operands[0], bound):
        yield from _all_match(trees[1:], operands[1:], first)
