"""Order statistics and searching. All rest on a stable sort, which puts NaN last."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from conversion.sources.pytorch.decompositions.table import aten, decomposes, positions, taken

Selection = tuple[Tensor, Tensor]  # values and their indices
_LONGEST_AXIS = 2**31 - 1


def _selected(x: Tensor, dim: int, keepdim: bool, choose: Callable[[Tensor], Tensor]) -> Selection:
    """`choose` takes rows, along the last axis, and gives a column of one index in each."""
    if not x.dim():
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    indices = choose(x.transpose(dim, -1)).transpose(dim, -1)
    values = x.gather(dim, indices)
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


def _ranked(rows: Tensor, rank: int) -> Tensor:
    return rows.argsort().select(-1, rank)[..., None]


@decomposes(aten.kthvalue.default)
def kth_value(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Selection:
    return _selected(x, dim, keepdim, functools.partial(_ranked, rank=k - 1))


@decomposes(aten.topk.default)
def top_of_scalar(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Selection:
    return NotImplemented if x.dim() else kth_value(x, 1)


@decomposes(aten.median.dim)
def median(x: Tensor, dim: int, keepdim: bool = False) -> Selection:
    """The lower of the two middle values, or the first NaN."""

    def choose(rows: Tensor) -> Tensor:
        middle, is_nan = _ranked(rows, (rows.shape[-1] - 1) // 2), rows != rows
        return torch.where(is_nan.any(-1, keepdim=True), is_nan.float().argmax(-1, keepdim=True), middle)

    return _selected(x, dim, keepdim, choose)


@decomposes(aten.nanmedian.dim)
def median_of_numbers(x: Tensor, dim: int, keepdim: bool = False) -> Selection:
    def choose(rows: Tensor) -> Tensor:
        count = (rows == rows).sum(-1, keepdim=True)
        return rows.argsort().gather(-1, (count - 1).clamp(min=0) // 2)

    return _selected(x, dim, keepdim, choose)


@decomposes(aten.median.default)
def median_of_all(x: Tensor) -> Tensor:
    return median(x.flatten(), 0)[0]


@decomposes(aten.nanmedian.default)
def median_of_all_numbers(x: Tensor) -> Tensor:
    return median_of_numbers(x.flatten(), 0)[0]


@decomposes(aten.mode.default)
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> Selection:
    """The smallest of the commonest values, at its last place."""

    def choose(rows: Tensor) -> Tensor:
        values, indices = rows.sort(stable=True)
        places = positions(rows, -1)
        run_starts = torch.where(values != values.roll(1, -1), places, 0).cummax(-1).values
        return indices.gather(-1, (places - run_starts).argmax(-1, keepdim=True))

    return _selected(x, dim, keepdim, choose)


@decomposes(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def search_sorted(
    boundaries: Tensor,
    values: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """PyTorch's own binary search, step for step, so that NaN and unsorted boundaries give its answers too."""
    dtype, length = torch.result_type(boundaries, values), boundaries.shape[-1]
    if isinstance(values, Tensor) and values.dim():
        dtype = torch.promote_types(boundaries.dtype, values.dtype)
    values = values.to(dtype) if isinstance(values, Tensor) else torch.full([], values, dtype=dtype)
    boundaries = (boundaries if sorter is None else boundaries.gather(-1, sorter)).to(dtype)
    # A search that has ended may still look one place past the end.
    padded = torch.cat([boundaries, boundaries.new_zeros([*boundaries.shape[:-1], 1])], -1)
    start = torch.zeros_like(values, dtype=torch.int64)
    stop = start + length
    halves = torch.arange(2 * length + 1) // 2  # a constant for a fixed length, so no consumer need divide integers
    for _ in range((length if isinstance(length, int) else _LONGEST_AXIS).bit_length()):
        middle = taken(halves, 0, start + stop)
        boundary = taken(padded, 0, middle) if padded.dim() == 1 else padded.gather(-1, middle)
        is_beyond = (boundary > values if right or side == "right" else boundary >= values) | (start == stop)
        start, stop = torch.where(is_beyond, start, middle + 1), torch.where(is_beyond, middle, stop)
    return start.int() if out_int32 else start


@decomposes(aten.bucketize.Tensor, aten.bucketize.Scalar)
def bucketize(values: Tensor | float, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    return search_sorted(boundaries, values, out_int32=out_int32, right=right)


@decomposes(aten.isin.Tensor_Tensor)
def is_in(x: Tensor, candidates: Tensor, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """PyTorch chooses its method by comparing the two sizes, which would fix them."""
    candidates = candidates.flatten()
    if not isinstance(candidates.shape[0], int) or candidates.shape[0] <= 32:
        found = (x[..., None] == candidates).any(-1)
    else:
        ordered = candidates.sort().values
        numbers = torch.where(ordered != ordered, torch.inf, ordered) if ordered.is_floating_point() else ordered
        found = ordered[search_sorted(numbers, x).clamp(max=len(ordered) - 1)] == x
    return ~found if invert else found
