"""Shapes, writing at indices, and bags of embeddings."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from conversion.sources.pytorch.decompositions.table import along, aten, decomposes, positions, refused

_SUM, _MEAN, _MAX = range(3)  # the modes of a bag


def _is(size: int, number: int) -> bool:
    """Never for a free size."""
    return statically_known_true(size == number)


@decomposes(aten.squeeze.dim, aten.squeeze.dims)
def squeeze(x: Tensor, dims: int | Sequence[int]) -> Tensor:
    """An axis of another size than 1 stays, which in ONNX is an error."""
    if isinstance(dims, int):
        return NotImplemented if x.dim() and _is(x.shape[dims], 1) else x.clone()
    for dim in sorted({dim % max(x.dim(), 1) for dim in dims}, reverse=True):
        x = x.squeeze(dim)
    return x if dims else x.clone()


@decomposes(aten.cat.default)
def join_nothing(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    is_all_empty = all(x.dim() == 1 and _is(x.shape[0], 0) for x in tensors)
    return tensors[0].clone() if is_all_empty else NotImplemented


@decomposes(aten.scatter.reduce, aten.scatter.value_reduce)
def scatter_and_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor | float, *, reduce: str) -> Tensor:
    source = source if isinstance(source, Tensor) else x.new_full(index.shape, source)
    return x.scatter_reduce(dim, index, source, {"add": "sum", "multiply": "prod"}[reduce])


@decomposes(aten.put.default)
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put((index.flatten(),), source.flatten(), accumulate).view(x.shape)


@decomposes(aten.index_put.default)
def put_one_value_under_mask(
    x: Tensor, indices: Sequence[Tensor | None], value: Tensor, accumulate: bool = False
) -> Tensor:
    """That is a choice for each entry, and needs no list of positions, whose length would depend on the data."""
    *whole_axes, mask = indices
    is_one_value = all(_is(size, 1) for size in value.shape)
    if not is_one_value or mask is None or mask.dtype != torch.bool or any(axis is not None for axis in whole_axes):
        return NotImplemented
    mask = mask[(..., *[None] * (x.dim() - len(whole_axes) - mask.dim()))]
    return torch.where(mask, x + value.view([]) if accumulate else value.view([]), x)


@decomposes(aten.index_reduce.default)
def index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    source = torch.atleast_1d(source)
    places = along(index.flatten().long(), dim, source.dim()).expand(source.shape)
    return torch.atleast_1d(x).scatter_reduce(dim, places, source, reduce, include_self=include_self).view(x.shape)


@decomposes(aten.diagonal_scatter.default)
def diagonal_scatter(x: Tensor, source: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    matrices = x.movedim((dim1, dim2), (-2, -1))
    rows, columns = positions(matrices, -2), positions(matrices, -1)
    is_on_diagonal = columns - rows == offset
    padded = torch.cat([source.to(x.dtype), x.new_zeros([*source.shape[:-1], 1])], -1)  # the diagonal may be empty
    spread = padded[..., torch.where(is_on_diagonal, torch.minimum(rows, columns), 0)]
    return torch.where(is_on_diagonal, spread, matrices).movedim((-2, -1), (dim1, dim2))


@decomposes(aten.nonzero_static.default)
def nonzero_static(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    if not x.dim():
        return x.new_zeros([size, 0], dtype=torch.int64)
    seen = (x.flatten() != 0).cumsum(0)
    flat = torch.searchsorted(seen, torch.arange(size), right=True)
    is_found = flat < seen.shape[0]
    coordinates: list[Tensor] = []
    for length in (torch.sym_max(each, 1) for each in reversed(x.shape)):
        coordinates.insert(0, aten.remainder(flat, length))
        flat = flat.floor_divide(length)
    return torch.where(is_found[:, None], torch.stack(coordinates, 1), fill_value)


@decomposes(
    aten.embedding_bag.default,
    aten.embedding_bag.padding_idx,
    aten._embedding_bag.default,
    aten._embedding_bag_forward_only.default,
)
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Tensor, ...]:
    """Each row is scattered into its bag. Padding goes into one more bag, which is dropped."""
    length, count = indices.shape[0], offsets.shape[0] - include_last_offset
    starts = offsets[:count].long()
    bags = starts.new_zeros(length + 1).index_add(0, starts, torch.ones_like(starts)).cumsum(0)[:length] - 1
    if padding_idx is not None and padding_idx >= 0:
        bags = torch.where(indices == padding_idx, count, bags)
    rows = weight.index_select(0, indices)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]
    totals = weight.new_zeros(count + 1, weight.shape[1])
    if mode == _MAX:
        totals = totals.index_reduce(0, bags, rows, "amax", include_self=False)
    else:
        totals = totals.index_add(0, bags, rows)
    if mode == _MEAN:
        totals = totals / bags.new_zeros(count + 1).index_add(0, bags, torch.ones_like(bags)).clamp(min=1)[:, None]
    return totals[:count], *(refused(bags, "what it keeps for the gradient") for _ in range(3))
