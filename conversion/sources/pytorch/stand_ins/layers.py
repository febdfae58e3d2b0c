"""Layers that are better traced as other operators than PyTorch's own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from conversion.sources.pytorch.decompositions.resizing import resized
from conversion.sources.pytorch.recurrent import OPSET
from conversion.sources.pytorch.stand_ins.table import any_free, per_axis, stands_in


@stands_in
def local_response_norm(x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Any:
    """One operator instead of nine. An even window is left alone: it leans the other way in ONNX."""
    options: dict[str, Any] = {"size": size, "alpha": float(alpha), "beta": float(beta), "bias": float(k)}
    if size % 2 == 0 or x.dim() != 4:
        return NotImplemented
    return torch.onnx.ops.symbolic("LRN", [x], options, dtype=x.dtype, shape=x.shape, version=OPSET)


@stands_in
def interpolate(x: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", **options: Any) -> Any:
    """A scale that follows from a free size would fix it."""
    scales = per_axis(None if options.get("recompute_scale_factor") else scale_factor, x.dim() - 2)
    if not any_free(scales):
        y = functional.interpolate(x, size, scale_factor, mode, **options)
        return _nearest(x, y.shape[2:], scales, mode) if _onnx_picks_others(x, y, scales, mode) else y
    sizes = [torch.sym_int(old * scale) for old, scale in zip(x.shape[2:], scales, strict=True)]
    if mode.startswith("nearest"):
        return _nearest(x, sizes, scales, mode)
    if mode == "area" or options.get("align_corners"):  # then the scale gives only the size
        return functional.interpolate(x, sizes, None, mode, **options)
    return resized(x, scales, "cubic" in mode, bool(options.get("antialias")))


def _onnx_picks_others(x: Tensor, y: Tensor, scales: Sequence[float | None], mode: str) -> bool:
    """Its formula for the nearest neighbours agrees with PyTorch's float32 rounding only for powers of two."""
    if mode != "nearest":
        return mode == "nearest-exact"
    axes = zip(scales, x.shape[2:], y.shape[2:], strict=True)
    ratios = [scale or (None if any_free(old, new) else new / old) for scale, old, new in axes]
    return not all(ratio and math.log2(ratio).is_integer() for ratio in ratios)


def _nearest(x: Tensor, sizes: Sequence[int], scales: Sequence[float | None], mode: str) -> Tensor:
    for axis, (new, scale) in enumerate(zip(sizes, scales, strict=True), 2):
        old = x.shape[axis]
        step = torch.full([], old, dtype=torch.float32) / new
        if scale is not None:
            ignores_scale = (mode == "nearest" and x.dim() == 4) & ((step == 1) | (step == 0.5))
            step = torch.where(ignores_scale, step, torch.full([], 1 / scale))
        places = (torch.arange(new) + (0.5 if mode == "nearest-exact" else 0.0)) * step
        x = x.index_select(axis, places.long().clamp(max=old - 1))
    return x


@stands_in
def rrelu(x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False) -> Any:
    return NotImplemented if training else functional.leaky_relu(x, (lower + upper) / 2, inplace)
