"""Matrix products and their relatives."""

from __future__ import annotations

import collections
import itertools

from conversion import graph as g
from conversion.errors import Invalid
from conversion.graph import Tensor
from conversion.lowering.registry import lowers

Term = tuple[Tensor, str]  # an operand of Einsum, and a letter for each of its axes


@lowers("MatMul", widen=True)
def matmul(a: Tensor, b: Tensor, /) -> Tensor:
    return a @ b


@lowers("Gemm", widen=True)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    /,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a = g.move_axis(a, -1, -2) if transA and a.rank > 1 else a
    y = _scaled(a @ (g.transpose(b, [1, 0]) if transB else b), alpha)
    return y if c is None or not beta else y + _scaled(c, beta)


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x * factor if x.is_float or factor == int(factor) else g.cast(g.cast(x, "float64") * factor, x.dtype)


@lowers("Det", widen=True)
def det(x: Tensor, /) -> Tensor:
    return g.op("MatrixDeterminant", x, shape=x.shape[:-2])


@lowers("Einsum", widen=True)
def einsum(*operands: Tensor, equation: str) -> Tensor:
    """As matrix products, taking the operands two at a time."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    specs = left.split(",")
    covered = [x.rank - len(spec.replace("...", "")) for x, spec in zip(operands, specs, strict=False)]
    fits = [count == 0 or (count > 0 and spec.count("...") == 1) for spec, count in zip(specs, covered, strict=False)]
    if len(specs) != len(operands) or not all(fits):
        raise Invalid(f"the equation {equation} does not fit its operands")
    dots = "".join(chr(0x3B1 + axis) for axis in range(max(covered)))  # letters that no equation uses
    once = [letter for letter, count in sorted(collections.Counter(left).items()) if count == 1 and letter.isalpha()]
    result = result.replace("...", dots) if arrow else dots + "".join(once)
    terms = [
        _diagonal(x, spec.replace("...", dots[len(dots) - count :]))
        for x, spec, count in zip(operands, specs, covered, strict=True)
    ]
    while len(terms) > 1:
        terms[:2] = [_contract(terms[0], terms[1], keep=result + "".join(letters for _, letters in terms[2:]))]
    x, letters = _summed(terms[0], result)
    if sorted(letters) != sorted(result):
        raise Invalid(f"the equation {equation} does not fit its operands")
    return g.transpose(x, map(letters.index, result))


def _diagonal(x: Tensor, letters: str) -> Term:
    for axis in reversed(range(len(letters))):
        if (first := letters.index(letters[axis])) != axis:
            rows, columns = (g.along(g.arange(x.shape[axis]), a, x.rank) for a in (first, axis))
            x = g.reduce("Sum", g.where(g.equal(rows, columns), x, 0), [axis])
            letters = letters[:axis] + letters[axis + 1 :]
    return x, letters


def _summed(term: Term, keep: str) -> Term:
    x, letters = term
    axes = [axis for axis, letter in enumerate(letters) if letter not in keep]
    return g.reduce("Sum", x, axes), "".join(letter for letter in letters if letter in keep)


def _contract(first: Term, second: Term, keep: str) -> Term:
    (a, a_letters), (b, b_letters) = _summed(first, keep + second[1]), _summed(second, keep + first[1])
    a_sizes, b_sizes = dict(zip(a_letters, a.shape, strict=True)), dict(zip(b_letters, b.shape, strict=True))
    batch = [c for c in a_letters if c in b_letters and c in keep]
    inner = [c for c in a_letters if c not in keep]
    rows, columns = [c for c in a_letters if c not in b_letters], [c for c in b_letters if c not in a_letters]
    shared = {c: g.broadcast_shape([[a_sizes[c]], [b_sizes[c]]])[0] for c in inner}

    def matrices(x: Tensor, letters: str, sizes: dict[str, g.Dim], *groups: list[str]) -> Tensor:
        sizes = {**sizes, **shared}
        x = g.broadcast_to(x, [sizes[c] for c in letters])
        x = g.transpose(x, map(letters.index, itertools.chain(batch, *groups)))
        return g.reshape(x, [*x.shape[: len(batch)], *(g.product(sizes[c] for c in group) for group in groups)])

    y = matrices(a, a_letters, a_sizes, rows, inner) @ matrices(b, b_letters, b_sizes, inner, columns)
    shape = [*y.shape[:-2], *(a_sizes[c] for c in rows), *(b_sizes[c] for c in columns)]
    return g.reshape(y, shape), "".join(batch + rows + columns)
