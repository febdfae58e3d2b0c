"""Pooling, padding, sampling and distances."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from conversion.sources.pytorch.decompositions.table import along, aten, decomposes

_UNREDUCED, _MEAN = 0, 1  # ATen's numbers for a loss's reductions


def _register_average_pool(rank: int) -> None:
    pool = getattr(aten, f"avg_pool{rank}d").default

    @decomposes(pool)
    def with_divisor(
        x: Tensor,
        kernel_size: Sequence[int],
        stride: Sequence[int] = (),
        padding: Sequence[int] = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """The exporter ignores the divisor, and takes no single size for all axes."""
        given = kernel_size, stride or kernel_size, padding
        kernel, steps, margins = (list(sizes) * (rank // len(sizes)) for sizes in given)
        if divisor_override is None:
            is_spelt_out = len(kernel_size) == rank and len(stride) in (0, rank)
            return NotImplemented if is_spelt_out else pool(x, kernel, steps, margins, ceil_mode, count_include_pad)
        sizes = pool(x, kernel, steps, margins, ceil_mode).shape[-rank:]
        # With a step more of zeros at the end, every window is whole.
        widths = [width for axis in reversed(range(rank)) for width in (margins[axis], margins[axis] + steps[axis])]
        means = pool(functional.pad(x, widths), kernel, steps)
        return means[(..., *map(slice, sizes))] * (math.prod(kernel) / divisor_override)


_register_average_pool(2)
_register_average_pool(3)


@decomposes(aten.conv2d.default)
def convolve_free_groups(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
) -> Tensor:
    """With one group for each sample, as in StyleGAN. ONNX needs their number now, so patches are multiplied."""
    if isinstance(groups, int) or x.dim() != 4:
        return NotImplemented
    patches = _patches(x, weight.shape[2:], dilation, padding, stride)
    batch, *_, height, width = patches.shape
    depth = math.prod(weight.shape[1:])
    kernels = weight.contiguous().view(groups, weight.shape[0] // groups, depth)
    y = kernels @ patches.view(batch, groups, depth, height * width)
    y = y.contiguous().view(batch, weight.shape[0], height, width)
    return y if bias is None else y + bias[:, None, None]


def _patches(x: Tensor, *geometry: Sequence[int]) -> Tensor:
    """[batch, channels, *kernel, *steps], from the kernel's size, dilation, padding and stride."""
    by_axis = zip(*(list(sizes) * (2 // len(sizes)) for sizes in geometry), strict=True)
    for axis, (length, spacing, margin, step) in enumerate(by_axis, 2):
        x = functional.pad(x, [0, 0] * (x.dim() - 1 - axis) + [margin, margin])
        x = x.unfold(axis, spacing * (length - 1) + 1, step)[..., ::spacing]
    return x.permute(0, 1, 4, 5, 2, 3).contiguous()


@decomposes(aten.pad.default)
def pad_and_crop(x: Tensor, widths: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """PyTorch mirrors or repeats the edge before a negative width crops, and ONNX after."""
    if mode not in ("reflect", "replicate") or not any(isinstance(width, int) and width < 0 for width in widths):
        return NotImplemented
    padded = aten.pad(x, [torch.sym_max(width, 0) for width in widths], mode)
    return aten.pad(padded, [torch.sym_min(width, 0) for width in widths])


@decomposes(aten.grid_sampler_3d.default)
def sample_volume(x: Tensor, grid: Tensor, interpolation: int, padding: int, align_corners: bool) -> Tensor:
    return aten.grid_sampler(x, grid, interpolation, padding, align_corners)


@decomposes(aten.affine_grid_generator.default)
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """PyTorch's own decomposition fixes the sizes. Sampling magnifies rounding, so the steps are its kernel's."""
    rank = len(size) - 2
    columns = theta.mT[(slice(None), slice(None), *[None] * rank)]  # x first, and the shift last
    terms = [
        along(_centres(length, align_corners, theta.dtype), axis, rank + 1) * columns[:, rank - 1 - axis]
        for axis, length in enumerate(size[2:])
    ]
    return functools.reduce(torch.add, reversed(terms)) + columns[:, rank]


def _centres(length: int, align_corners: bool, dtype: torch.dtype) -> Tensor:
    """From -1 to 1. One alone is at 0."""
    end = torch.ones([], dtype=dtype)
    corners = aten.mul(evenly_spaced(-end, end, length), torch.sym_min(length - 1, 1))
    return corners if align_corners else aten.div(aten.mul(corners, length - 1), length)


def evenly_spaced(first: Tensor, last: Tensor, steps: int) -> Tensor:
    """As `linspace` does it: each half is counted from its own end."""
    places, intervals = torch.arange(steps), torch.sym_max(steps - 1, 1)
    step = aten.div(last - first, intervals)
    is_early = places < torch.sym_max(steps // 2, 1)
    return torch.where(is_early, first + step * places, last - step * (intervals - places))


@decomposes(aten.cdist.default, aten._cdist_forward.default)
def distances(x: Tensor, other: Tensor, p: float = 2.0, compute_mode: int | None = None) -> Tensor:
    return torch.linalg.vector_norm(x.unsqueeze(-2) - other.unsqueeze(-3), p, -1)


@decomposes(aten._pdist_forward.default)
def distances_of_pairs(x: Tensor, p: float = 2.0) -> Tensor:
    """Row 0 with each later row, then row 1, and so on."""
    count = x.shape[0]
    rows = torch.arange(count)
    ends = (count - 1 - rows).cumsum(0)
    pairs = torch.arange(count * (count - 1) // 2)
    first = torch.searchsorted(ends, pairs, right=True)
    return torch.linalg.vector_norm(x[first] - x[pairs - ends[first] + count], p, -1)


@decomposes(aten.cross_entropy_loss.default)
def mean_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN, *options: float
) -> Tensor:
    """Given probabilities, PyTorch 2.11 would divide by the example's batch size."""
    if reduction != _MEAN or not target.is_floating_point():
        return NotImplemented
    return aten.cross_entropy_loss(x, target, weight, _UNREDUCED, *options).mean()
