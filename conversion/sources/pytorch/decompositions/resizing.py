"""Linear and cubic resizing by a scale. PyTorch rounds the new size down, and places the pixels by the scale itself."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch._ops import OpOverload

from conversion.sources.pytorch.decompositions.table import aten, decomposes, taken
from conversion.sources.pytorch.size_arithmetic import has_few_bits


def _weights(distances: Tensor, is_cubic: bool, antialias: bool) -> Tensor:
    d = distances.abs()
    if not is_cubic:
        return (1 - d).clamp(min=0)
    a = -0.5 if antialias else -0.75
    return torch.where(
        d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, torch.where(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0)
    )


def resized(x: Tensor, scales: Sequence[float], is_cubic: bool, antialias: bool) -> Tensor:
    """One axis at a time, as a weighted sum of gathers. Sizes and scales may be free."""
    for axis, scale in enumerate(scales, 2):
        old, new = x.shape[axis], torch.sym_int(x.shape[axis] * scale)
        step = torch.full([], 1 / scale)
        if antialias or not is_cubic:  # these copy an axis that keeps its size
            step = torch.where(torch.full([], old) == new, 1, step)
        stretch = step.clamp(min=1) if antialias else 1
        reach = (1 + is_cubic) * (math.ceil(1 / scale) if antialias else 1)
        sources = ((torch.arange(new) + 0.5) * step - 0.5)[:, None]
        taps = sources.floor().long() + torch.arange(1 - reach, 1 + reach)
        inside = taps.clamp(0, old - 1)
        weights = _weights((taps - sources) / stretch, is_cubic, antialias)
        if antialias:
            weights = torch.where(taps == inside, weights, 0)
            weights = weights / weights.sum(1, keepdim=True)
        weights = weights.to(x.dtype)[(..., *[None] * (x.dim() - 1 - axis))]
        x = (taken(x, axis, inside) * weights).sum(axis + 1)
    return x


def _onnx_agrees(old: int, scale: float) -> bool:
    """ONNX's Resize works out the new size in float32, and copies no axis."""
    if not isinstance(old, int):
        return has_few_bits(scale)
    new = int(old * scale)
    return new == int(np.float32(old) * np.float32(scale)) and (new != old or scale == 1)


def _register(resize: OpOverload, is_cubic: bool = False, antialias: bool = False) -> None:
    @decomposes(resize)
    def by_scale(x: Tensor, size: Sequence[int] | None, align_corners: bool, scales: Sequence[float] | None) -> Tensor:
        if scales is None or not x.is_floating_point():
            return NotImplemented
        axes = list(zip(x.shape[2:], scales, strict=True))
        if align_corners:  # then the scale gives only the size
            return resize(x, [torch.sym_int(old * scale) for old, scale in axes], True, None)
        if not antialias and all(_onnx_agrees(*axis) for axis in axes):
            return NotImplemented
        if all(isinstance(old, int) and (old * scale).is_integer() for old, scale in axes):
            return resize(x, [int(old * scale) for old, scale in axes], False, None)
        return resized(x, scales, is_cubic, antialias)


_register(aten.upsample_bilinear2d.vec)
_register(aten.upsample_trilinear3d.vec)
_register(aten.upsample_bicubic2d.vec, is_cubic=True)
_register(aten._upsample_bilinear2d_aa.vec, antialias=True)
_register(aten._upsample_bicubic2d_aa.vec, is_cubic=True, antialias=True)


@decomposes(aten.upsample_linear1d.vec)
def resize_row(x: Tensor, size: Sequence[int] | None, align_corners: bool, scales: Sequence[float] | None) -> Tensor:
    """The exporter ignores the scale in one dimension."""
    if scales is None:
        return NotImplemented
    return aten.upsample_bilinear2d.vec(x[:, :, None], None, align_corners, [1.0, *scales])[:, :, 0]
