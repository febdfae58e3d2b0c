"""Functions that read a size as a plain number, which would fix it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from conversion.sources.pytorch.decompositions import layers
from conversion.sources.pytorch.decompositions.table import taken
from conversion.sources.pytorch.stand_ins.table import any_free, per_axis, stands_in

Sizes = int | Sequence[int]


@stands_in
def linspace(
    start: float | Tensor, end: float | Tensor, steps: int, *, dtype: torch.dtype | None = None, **placement: object
) -> Tensor:
    dtype = dtype or torch.get_default_dtype()
    has_tensor = isinstance(start, Tensor) or isinstance(end, Tensor)  # PyTorch's decomposition fails for one step
    if not (has_tensor or any_free(start, end, steps)) or dtype.is_complex:
        return NotImplemented
    precise = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else torch.float64
    first, last = (x if isinstance(x, Tensor) else torch.full([], x, dtype=precise) for x in (start, end))
    first, last = first.to(dtype).to(precise), last.to(dtype).to(precise)
    return layers.evenly_spaced(first, last, steps).to(dtype)


@stands_in
def chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """A short axis gives fewer chunks, which is another program. So the graph takes only sizes that give them all."""
    size = x.shape[dim]
    if not any_free(size) or any_free(chunks):
        return NotImplemented
    step = (size + chunks - 1) // chunks
    if statically_known_true(size % chunks == 0):
        step = size // chunks
    elif not (size == 0 or size > (chunks - 1) * step):
        return NotImplemented
    lengths = [step] * (chunks - 1) + [size - (chunks - 1) * step]
    return x.split_with_sizes(lengths, dim)


@stands_in
def take_along_dim(x: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """PyTorch's broadcasting fixes the batch size."""
    if dim is None:
        return take_along_dim(x.flatten(), indices.flatten(), 0)
    shape = list(torch.broadcast_shapes(x.narrow(dim, 0, 1).shape, indices.narrow(dim, 0, 1).shape))
    shape[dim] = -1
    return x.expand(shape).gather(dim, indices.expand(shape) % x.shape[dim])


def _pooled(
    x: Tensor, rank: int, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, is_max: bool, ceil_mode: bool
) -> Tensor:
    """With a kernel or stride that follows from a free size. Windows are gathered, one axis at a time."""
    if not any_free(kernel_size, stride) or ceil_mode or any(per_axis(padding, rank)):
        return NotImplemented
    reduce = torch.amax if is_max else torch.mean
    kernels, steps = per_axis(kernel_size, rank), per_axis(kernel_size if stride in (None, (), []) else stride, rank)
    for axis, (kernel, step) in enumerate(zip(kernels, steps, strict=True), x.dim() - rank):
        if statically_known_true(kernel == x.shape[axis]):
            x = reduce(x, axis, keepdim=True)
        else:
            starts = torch.arange((x.shape[axis] - kernel) // step + 1) * step
            x = reduce(taken(x, axis, starts[:, None] + torch.arange(kernel)), axis + 1)
    return x


def _register_pooling(rank: int) -> None:
    def average(
        x: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        return NotImplemented if divisor_override else _pooled(x, rank, kernel_size, stride, padding, False, ceil_mode)

    def largest(
        x: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Tensor:
        if return_indices:
            return NotImplemented
        if any_free(kernel_size, stride) and set(per_axis(dilation, rank)) == {1}:
            return _pooled(x, rank, kernel_size, stride, padding, True, ceil_mode)
        if rank > 1 or not any_free(x.shape[-1]):
            return NotImplemented
        # PyTorch's pooling in one dimension reads the length as a number. That in two does not.
        [length], [step] = per_axis(kernel_size, 1), per_axis(stride or kernel_size, 1)
        [margin], [spacing] = per_axis(padding, 1), per_axis(dilation, 1)
        row = x.unsqueeze(-2)
        return functional.max_pool2d(row, (1, length), (1, step), (0, margin), (1, spacing), ceil_mode).squeeze(-2)

    average.__name__, largest.__name__ = f"avg_pool{rank}d", f"max_pool{rank}d"
    stands_in(average)
    stands_in(largest)


for _rank in (1, 2, 3):
    _register_pooling(_rank)


@stands_in
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Any:
    """PyTorch works out even the result's shape with `linspace`."""
    return layers.affine_grid(theta, size, bool(align_corners)) if any_free(size) else NotImplemented
