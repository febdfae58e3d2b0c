"""LU factors and Householder reflections, in LAPACK's packed forms. TensorFlow has no kernels for those.

They are written out column by column, so they take small matrices of a fixed size.
"""

from __future__ import annotations

import torch
from torch import Tensor

from conversion.errors import Unsupported
from conversion.sources.pytorch.decompositions.linear_algebra import identity, solve_triangular
from conversion.sources.pytorch.decompositions.table import aten, decomposes, positions

MOST_COLUMNS = 64


def _steps(*sizes: int) -> range:
    if not all(isinstance(size, int) for size in sizes) or min(sizes) > MOST_COLUMNS:
        raise Unsupported(f"it takes matrices of a fixed size, up to {MOST_COLUMNS} by {MOST_COLUMNS}")
    return range(min(sizes))


def _swapped(x: Tensor, step: int, other: Tensor) -> Tensor:
    """Row `step` of each matrix changes places with the row that `other`, of shape [..., 1, 1], names."""
    rows = positions(x, -2)
    order = torch.where(rows == step, other, torch.where(rows == other, step, rows))
    return x.gather(-2, order.expand(x.shape))


@decomposes(aten.linalg_lu_factor_ex.default)
def lu_factor(x: Tensor, *, pivot: bool = True, check_errors: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    rows, columns = positions(x, -2), positions(x, -1)
    pivots, info = x.new_zeros([*x.shape[:-2], 0], dtype=torch.int64), x.new_zeros(x.shape[:-2], dtype=torch.int64)
    for step in _steps(*x.shape[-2:]):
        best = x[..., step:, step, None].abs().argmax(-2, keepdim=True) + step
        x = _swapped(x, step, best)
        row, column = x[..., step, None, :], x[..., step, None]
        corner = row[..., step, None]
        multipliers = column / torch.where(corner == 0, 1, corner)
        below = torch.where(columns > step, x - multipliers * row, torch.where(columns == step, multipliers, x))
        x = torch.where(rows > step, below, x)
        pivots = torch.cat([pivots, best[..., 0] + 1], -1)
        info = torch.where((info == 0) & (corner[..., 0, 0] == 0), step + 1, info)
    return x, pivots.int(), info.int()


def _permutation(x: Tensor, pivots: Tensor) -> Tensor:
    """The matrices that undo the exchanges of rows."""
    exchanged = identity(pivots[..., None].to(x.dtype), x.shape[-2], x.shape[-2])
    for step in _steps(pivots.shape[-1]):
        exchanged = _swapped(exchanged, step, pivots[..., step, None, None].long() - 1)
    return exchanged.mT


@decomposes(aten.lu_unpack.default)
def lu_unpack(x: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> tuple[Tensor, ...]:
    permutation = _permutation(x, pivots) if unpack_pivots else x.new_zeros(0)
    if not unpack_data:
        return permutation, x.new_zeros(0), x.new_zeros(0)
    inner = torch.sym_min(*x.shape[-2:])
    return permutation, x[..., :inner].tril(-1) + identity(x, x.shape[-2], inner), x[..., :inner, :].triu()


@decomposes(aten.linalg_lu.default)
def lu(x: Tensor, *, pivot: bool = True) -> tuple[Tensor, ...]:
    return lu_unpack(*lu_factor(x)[:2])


@decomposes(aten.linalg_lu_solve.default)
def lu_solve(factors: Tensor, pivots: Tensor, right: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    if not left:
        return lu_solve(factors, pivots, right.mT, adjoint=not adjoint).mT
    permutation = _permutation(factors, pivots)
    if adjoint:
        halfway = solve_triangular(factors.mT, right, upper=False)
        return permutation @ solve_triangular(factors.mT, halfway, upper=True, unitriangular=True)
    halfway = solve_triangular(factors, permutation.mT @ right, upper=False, unitriangular=True)
    return solve_triangular(factors, halfway, upper=True)


def _reflected(x: Tensor, reflectors: Tensor, scales: Tensor, step: int) -> Tensor:
    """`x` after the reflection that is packed below the diagonal in column `step`."""
    rows = positions(reflectors, -2)
    normal = torch.where(rows > step, reflectors[..., step, None], (rows == step).to(x.dtype))
    return x - scales[..., step, None, None] * normal * (normal.mT @ x)


@decomposes(aten.geqrf.default)
def packed_qr(x: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = positions(x, -2), positions(x, -1)
    scales = x.new_zeros([*x.shape[:-2], 0])
    for step in _steps(*x.shape[-2:]):
        column, corner = x[..., step, None], x[..., step, None, step, None]
        tail = torch.linalg.vector_norm(torch.where(rows > step, column, 0), dim=-2, keepdim=True)
        diagonal = torch.where(tail == 0, corner, -corner.hypot(tail).copysign(corner))
        scales = torch.cat([scales, torch.where(tail == 0, 0, 1 - corner / diagonal)[..., 0]], -1)
        normal = column / torch.where(tail == 0, 1, corner - diagonal)
        packed = torch.where(rows > step, normal, torch.where(rows == step, diagonal, column))
        x = torch.where(columns == step, packed, x)
        x = torch.where(columns > step, _reflected(x, x, scales, step), x)
    return x, scales


@decomposes(aten.ormqr.default)
def times_q(reflectors: Tensor, scales: Tensor, x: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    if not left:
        return times_q(reflectors, scales, x.mT, transpose=not transpose).mT
    steps = _steps(scales.shape[-1])
    for step in steps if transpose else reversed(steps):
        x = _reflected(x, reflectors, scales, step)
    return x.clone()


@decomposes(aten.linalg_householder_product.default)
def householder_product(reflectors: Tensor, scales: Tensor) -> Tensor:
    return times_q(reflectors, scales, identity(reflectors, *reflectors.shape[-2:]))
