"""Linear algebra, which ONNX lacks. These operators are in our own domain, and take stacks of finite matrices.

They compute in float64, so that nothing is added to the error that a matrix's condition causes in PyTorch.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from conversion import graph as g
from conversion.graph import Dim, Tensor
from conversion.lowering.names import OWN_DOMAIN
from conversion.lowering.registry import lowers


def _results(name: str, *operands: Tensor, shapes: Sequence[Sequence[Dim]], **attributes: bool) -> tuple[Tensor, ...]:
    wide = [g.cast(g.expect_finite(x), np.float64) for x in operands]
    node = g.op(name, *wide, shape=shapes[0], dtype=np.float64, **attributes)
    others = [g.output(node, index, np.float64, shape) for index, shape in enumerate(shapes) if index]
    return tuple(g.cast(result, operands[0].dtype) for result in [node, *others])


@lowers("Solve", domain=OWN_DOMAIN)
def solve(matrix: Tensor, right: Tensor, /) -> tuple[Tensor, ...]:
    """The graph stops if a matrix is singular."""
    return _results("MatrixSolve", matrix, right, shapes=[right.shape])


@lowers("TriangularSolve", domain=OWN_DOMAIN)
def triangular_solve(matrix: Tensor, right: Tensor, /, *, lower: int) -> tuple[Tensor, ...]:
    return _results("MatrixTriangularSolve", matrix, right, shapes=[right.shape], lower=bool(lower))


@lowers("Cholesky", domain=OWN_DOMAIN)
def cholesky(x: Tensor, /) -> Tensor:
    """Reads the lower triangle. Where TensorFlow 1.15 stops, later ones would give NaN."""
    [factor] = _results("Cholesky", x, shapes=[x.shape])
    succeeded = g.reduce("All", g.elementwise("IsFinite", factor, dtype=bool), range(x.rank))
    return g.require(factor, succeeded, "a matrix is not positive definite")


@lowers("LogDeterminant", domain=OWN_DOMAIN)
def log_determinant(x: Tensor, /) -> tuple[Tensor, ...]:
    """The sign, and the logarithm of the size."""
    return _results("LogMatrixDeterminant", x, shapes=[x.shape[:-2]] * 2)


@lowers("Qr", domain=OWN_DOMAIN)
def qr(x: Tensor, /, *, full: int) -> tuple[Tensor, ...]:
    *batch, rows, columns = x.shape
    inner = rows if full else g.minimum(rows, columns)
    return _results("Qr", x, shapes=[[*batch, rows, inner], [*batch, inner, columns]], full_matrices=bool(full))


@lowers("Svd", domain=OWN_DOMAIN)
def svd(x: Tensor, /) -> tuple[Tensor, ...]:
    """The singular values in falling order, U and V."""
    *batch, rows, columns = x.shape
    inner = g.minimum(rows, columns)
    x = g.require(x, g.as_tensor(inner > 0), "a matrix is empty")  # TensorFlow 1.15 would crash
    return _results("Svd", x, shapes=[[*batch, inner], [*batch, rows, inner], [*batch, columns, inner]])


@lowers("Eigh", domain=OWN_DOMAIN)
def eigh(x: Tensor, /) -> tuple[Tensor, ...]:
    """The eigenvalues in rising order, and the vectors, of the symmetric matrix with this lower triangle."""
    return _results("SelfAdjointEigV2", x, shapes=[x.shape[:-1], x.shape])
