"""Layers that are better traced as other operators than PyTorch's own."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from conversion.sources.pytorch.recurrent import OPSET
from conversion.sources.pytorch.stand_ins.table import per_axis, stands_in


@stands_in
def local_response_norm(x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Any:
    """One operator instead of nine. An even window is left alone: it leans the other way in ONNX."""
    options: dict[str, Any] = {"size": size, "alpha": float(alpha), "beta": float(beta), "bias": float(k)}
    if size % 2 == 0 or x.dim() != 4:
        return NotImplemented
    return torch.onnx.ops.symbolic("LRN", [x], options, dtype=x.dtype, shape=x.shape, version=OPSET)


@stands_in
def interpolate(x: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", **options: Any) -> Any:
    """Nearest neighbours are chosen with PyTorch's own float32 rounding, which ONNX's formula does not reproduce."""
    y = functional.interpolate(x, size, scale_factor, mode, **options)
    factors = per_axis(None if options.get("recompute_scale_factor") else scale_factor, x.dim() - 2)
    pairs = list(zip(x.shape[2:], y.shape[2:], strict=True))
    fixed = [isinstance(old, int) and isinstance(new, int) for old, new in pairs]
    axes = list(zip(factors, fixed, pairs, strict=True))
    if "linear" in mode and all(factors) and not options.get("antialias"):  # PyTorch copies an axis that keeps its size
        real_factors = [1.0 if known and old == new else factor for factor, known, (old, new) in axes]
        return functional.interpolate(x, None, real_factors, mode, **options)
    ratios = [factor or (new / old if known else 3) for factor, known, (old, new) in axes]  # 3 is no power of two
    if not mode.startswith("nearest") or (mode == "nearest" and all(math.log2(ratio).is_integer() for ratio in ratios)):
        return y
    for axis, factor in enumerate(factors, 2):
        old, new = x.shape[axis], y.shape[axis]
        step = torch.full([], 1 / factor) if factor else torch.full([], old, dtype=torch.float32) / new
        if mode == "nearest" and x.dim() == 4 and fixed[axis - 2] and new in (old, 2 * old):
            step = torch.full([], old / new)
        places = (torch.arange(new) + (0.5 if mode == "nearest-exact" else 0.0)) * step
        x = x.index_select(axis, places.long().clamp(max=old - 1))
    return x


@stands_in
def rrelu(x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False) -> Any:
    return NotImplemented if training else functional.leaky_relu(x, (lower + upper) / 2, inplace)
