"""Solving, inverting and spectra. ONNX has none of these, so they rest on a few operators of our own domain."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from conversion.sources.pytorch.decompositions.table import (
    Size,
    aten,
    decomposes,
    if_installed,
    kernel,
    kernel_with_results,
    positions,
    refused,
)

_ANY_SIGN = "its vectors, whose signs each library chooses in its own way; its values alone do convert"
_EXPONENTIAL_TERMS, _MOST_SQUARINGS = 12, 32


def identity(x: Tensor, rows: Size, columns: Size) -> Tensor:
    """One for each matrix of `x`."""
    ones = (aten.arange(rows)[:, None] == aten.arange(columns)).to(x.dtype)
    return ones.expand(*x.shape[:-2], rows, columns)


def no_errors(x: Tensor) -> Tensor:
    """The `info` of the functions that end in _ex. Where it would not be 0, the graph stops."""
    return x.new_zeros(x.shape[:-2], dtype=torch.int32)


def _solved(name: str, matrix: Tensor, right: Tensor, **attributes: int) -> Tensor:
    batch = torch.broadcast_shapes(matrix.shape[:-2], right.shape[:-2])
    matrix, right = (x.expand(*batch, *x.shape[-2:]) for x in (matrix, right))
    return kernel(name, matrix, right, shape=right.shape, **attributes)


@decomposes(aten.linalg_inv.default)
def inverse(x: Tensor) -> Tensor:
    return _solved("Solve", x, identity(x, *x.shape[-2:]))


@decomposes(aten.linalg_inv_ex.default)
def inverse_with_info(x: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    return inverse(x), no_errors(x)


@decomposes(aten.linalg_solve.default)
def solve(matrix: Tensor, right: Tensor, *, left: bool = True) -> Tensor:
    if not left:
        return _solved("Solve", matrix.mT, right.mT).mT
    if are_vectors(right, matrix):
        return _solved("Solve", matrix, right[..., None])[..., 0]
    return _solved("Solve", matrix, right)


def are_vectors(right: Tensor, matrix: Tensor) -> bool:
    """How PyTorch tells a stack of vectors from a matrix, on the right of an equation."""
    return right.dim() == 1 or (right.dim() == matrix.dim() - 1 and right.shape == matrix.shape[:-1])


@decomposes(aten._linalg_solve_ex.default)
def solve_with_info(
    matrix: Tensor, right: Tensor, *, left: bool = True, check_errors: bool = False
) -> tuple[Tensor, ...]:
    return solve(matrix, right, left=left), *_unwanted_factors(matrix), no_errors(matrix)


def _unwanted_factors(x: Tensor) -> tuple[Tensor, Tensor]:
    """The LU factors and pivots that some operators keep for the gradient."""
    reason = "what it keeps for the gradient"
    return refused(x, reason), refused(x.new_zeros(x.shape[:-1], dtype=torch.int32), reason)


@decomposes(aten.linalg_solve_triangular.default)
def solve_triangular(
    matrix: Tensor, right: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if not left:
        return solve_triangular(matrix.mT, right.mT, upper=not upper, unitriangular=unitriangular).mT
    matrix = matrix.triu() if upper else matrix.tril()
    if unitriangular:
        matrix = torch.where(positions(matrix, -2) == positions(matrix, -1), 1, matrix)
    return _solved("TriangularSolve", matrix, right, lower=int(not upper))


@decomposes(aten.triangular_solve.default)
def triangular_solve(
    right: Tensor, matrix: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    oriented = matrix.mT if transpose else matrix
    solution = solve_triangular(oriented, right, upper=upper != transpose, unitriangular=unitriangular)
    return solution, matrix.expand(*solution.shape[:-2], *matrix.shape[-2:]).clone()


@decomposes(aten.linalg_cholesky.default)
def cholesky(x: Tensor, upper: bool = False) -> Tensor:
    return cholesky(x.mT).mT if upper else kernel("Cholesky", x.tril(), shape=x.shape)


@decomposes(aten.linalg_cholesky_ex.default)
def cholesky_with_info(x: Tensor, *, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    factor = cholesky(x, upper)
    reason = "it goes on where a matrix is not positive definite; use torch.linalg.cholesky, or check_errors=True"
    return factor if check_errors else refused(factor, reason), no_errors(x)


@decomposes(aten.cholesky_solve.default)
def cholesky_solve(right: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = factor.mT if upper else factor
    return solve_triangular(lower.mT, solve_triangular(lower, right, upper=False), upper=True)


@decomposes(aten.cholesky_inverse.default)
def cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    return cholesky_solve(identity(factor, *factor.shape[-2:]), factor, upper)


@decomposes(aten._linalg_slogdet.default)
def sign_and_log_determinant(x: Tensor) -> tuple[Tensor, ...]:
    return *kernel_with_results("LogDeterminant", x, shapes=[x.shape[:-2]] * 2), *_unwanted_factors(x)


@decomposes(aten.logdet.default)
def log_determinant(x: Tensor) -> Tensor:
    """The exporter takes the logarithm of a determinant that may have overflowed."""
    sign, logarithm, *_ = sign_and_log_determinant(x)
    return torch.where(sign < 0, math.nan, logarithm)


@decomposes(aten.linalg_qr.default)
def qr(x: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    *batch, rows, columns = x.shape
    inner = rows if mode == "complete" else torch.sym_min(rows, columns)
    shapes = [[*batch, rows, inner], [*batch, inner, columns]]
    q, r = kernel_with_results("Qr", x, shapes=shapes, full=int(mode == "complete"))
    return x.new_zeros(0) if mode == "r" else q, r


def _svd(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    *batch, rows, columns = x.shape
    inner = torch.sym_min(rows, columns)
    shapes = [[*batch, inner], [*batch, rows, inner], [*batch, columns, inner]]
    values, u, v = kernel_with_results("Svd", x, shapes=shapes)
    return u, values, v.mT


def _eigh(x: Tensor, triangle: str = "L") -> tuple[Tensor, Tensor]:
    lower = (x if triangle.upper() == "L" else x.mT).tril()
    values, vectors = kernel_with_results("Eigh", lower, shapes=[x.shape[:-1], x.shape])
    return values, vectors


@decomposes(aten._linalg_svd.default)
def singular_values(
    x: Tensor, full_matrices: bool = False, compute_uv: bool = True, *, driver: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    u, values, vh = _svd(x)
    if full_matrices:
        u, vh = (identity(x, size, size) for size in x.shape[-2:])  # for their shapes
    return refused(u, _ANY_SIGN), values, refused(vh, _ANY_SIGN)


@decomposes(aten._linalg_eigh.default)
def eigenvalues(x: Tensor, triangle: str = "L", compute_v: bool = True) -> tuple[Tensor, Tensor]:
    values, vectors = _eigh(x, triangle)
    return values, refused(vectors, _ANY_SIGN)


@decomposes(aten.linalg_pinv.atol_rtol_tensor)
def pseudo_inverse(
    x: Tensor, *, atol: Tensor | None = None, rtol: Tensor | None = None, hermitian: bool = False
) -> Tensor:
    u, values, vh = _svd(x.tril() + x.tril(-1).mT if hermitian else x)
    absolute = x.new_zeros([]) if atol is None else atol
    usual = x.new_full([], torch.sym_max(*x.shape[-2:])) * torch.finfo(x.dtype).eps
    relative = torch.where(absolute > 0, 0, usual) if rtol is None else rtol
    threshold = torch.maximum(absolute.to(x.dtype)[..., None], relative.to(x.dtype)[..., None] * values[..., :1])
    return (vh.mT * torch.where(values > threshold, values.reciprocal(), 0)[..., None, :]) @ u.mT


@decomposes(*if_installed("linalg_matrix_sqrth"))
def square_root(x: Tensor) -> Tensor:
    values, vectors = _eigh(x)
    return (vectors * values.clamp(min=0).sqrt()[..., None, :]) @ vectors.mT


@decomposes(*if_installed("linalg_polar"))
def polar(x: Tensor) -> tuple[Tensor, Tensor]:
    u, values, vh = _svd(x)
    return u @ vh, (vh.mT * values[..., None, :]) @ vh


@decomposes(aten.linalg_matrix_exp.default)
def exponential(x: Tensor) -> Tensor:
    """Taylor's series for the matrix halved until it is small, and then squared as many times. In float64."""
    matrix = x.double()
    norm = matrix.abs().sum(-2, keepdim=True).amax(-1, keepdim=True)
    halvings = (2 * norm).clamp(min=1).log2().ceil()
    small = matrix * torch.where(halvings > _MOST_SQUARINGS, math.nan, (-halvings).exp2())
    result = one = identity(matrix, *x.shape[-2:])
    for term in range(_EXPONENTIAL_TERMS, 0, -1):
        result = one + small @ result / term
    for step in range(_MOST_SQUARINGS):
        result = torch.where(halvings > step, result @ result, result)
    return result.to(x.dtype)
