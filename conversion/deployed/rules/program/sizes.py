"""Sizes that are known only when the network runs. They have an int's arithmetic, so one rule serves both.

A free size is a polynomial in symbols, so that N*12 over N is seen to be 12, and (2 + rest) - rest to be 2.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from conversion.deployed.rules.program.nodes import Node, call
from conversion.errors import Unsupported

_MOST_TERMS = 64


@dataclass(eq=False, frozen=True)
class Symbol:
    node: Node
    was: int | None = None  # the size of a batch that the old graph fixed
    serial: int = field(default_factory=itertools.count().__next__)


Term = tuple[Symbol, ...]  # their product


class Size:
    def __init__(self, terms: Mapping[Term, int]) -> None:
        self.terms = terms

    def __eq__(self, other: object) -> bool:
        """Whether the two are known to be equal."""
        return isinstance(other, Size) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        return "?"

    def __index__(self) -> int:
        raise Unsupported("it needs a fixed size where the graph has a free one")

    def __add__(self, other: Dim) -> Dim:
        return _sum([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Dim) -> Dim:
        pairs = itertools.product(self.terms.items(), _terms(other).items())
        return _sum((_sorted(a + b), m * n) for (a, m), (b, n) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        quotient = exact_quotient(self, other)
        return free(call("operator.floordiv", self, other)) if quotient is None else quotient

    def __rfloordiv__(self, other: Dim) -> Dim:
        return free(call("operator.floordiv", other, self))

    def __mod__(self, other: Dim) -> Dim:
        return 0 if exact_quotient(self, other) is not None else free(call("operator.mod", self, other))

    def __rmod__(self, other: Dim) -> Dim:
        return free(call("operator.mod", other, self))

    @functools.cached_property
    def node(self) -> Node:
        total: object = None
        for term, factor in sorted(self.terms.items(), key=lambda pair: (pair[1] < 0, not pair[0])):
            shown = factor if total is None else abs(factor)
            parts = [*(symbol.node for symbol in term), *([shown] if shown != 1 or not term else [])]
            value = functools.reduce(lambda a, b: call("operator.mul", a, b), parts)
            total = value if total is None else call("operator.add" if factor > 0 else "operator.sub", total, value)
        assert isinstance(total, Node)
        return total


Dim = int | Size


def free(node: Node, was: int | None = None) -> Size:
    return Size({(Symbol(node, was),): 1})


def product(sizes: Iterable[Dim]) -> Dim:
    return math.prod(sizes)


def maximum(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)
    return a if a == b else free(call("torch.sym_max", a, b))


def minimum(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    is_at_least_a = (
        isinstance(a, Size) and isinstance(b, Size) and b.node.kind == "torch.sym_max" and a.node in b.node.inputs
    )
    return a if a == b or is_at_least_a else free(call("torch.sym_min", a, b))


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    if len(_terms(divisor)) != 1:
        return 1 if dividend == divisor != 0 else None
    [(below, number)] = _terms(divisor).items()
    quotient = []
    for term, factor in _terms(dividend).items():
        rest = collections.Counter(term)
        rest.subtract(below)
        if factor % number or any(count < 0 for count in rest.values()):
            return None
        quotient.append((_sorted(rest.elements()), factor // number))
    return _sum(quotient)


def symbols(size: Dim) -> set[Symbol]:
    return {symbol for term in _terms(size) for symbol in term}


def is_product(size: Dim) -> bool:
    return len(_terms(size)) <= 1


def in_old_graph(size: Dim) -> Dim:
    """With the batch that the old graph fixed in place of the free one."""
    if isinstance(size, int) or any(symbol.was is None for symbol in symbols(size)):
        return size
    return sum(factor * math.prod(symbol.was or 0 for symbol in term) for term, factor in size.terms.items())


def _terms(size: Dim) -> Mapping[Term, int]:
    if isinstance(size, Size):
        return size.terms
    if size != int(size):
        raise Unsupported("it computes with fractions of a free size")
    return {(): int(size)} if size else {}


def _sorted(factors: Iterable[Symbol]) -> Term:
    return tuple(sorted(factors, key=lambda symbol: symbol.serial))


def _sum(terms: Iterable[tuple[Term, int]]) -> Dim:
    total: collections.Counter[Term] = collections.Counter()
    for term, factor in terms:
        total[term] += factor
    kept = {term: factor for term, factor in total.items() if factor}
    if len(kept) > _MOST_TERMS or any(len(term) > _MOST_TERMS for term in kept):
        raise Unsupported("its arithmetic on free sizes is too long to follow")
    return Size(kept) if any(kept) else kept.get((), 0)
