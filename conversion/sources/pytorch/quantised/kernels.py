"""PyTorch's quantised operators, computed in floats. Sums of products are of whole numbers, and so are exact.

Each takes the operator's own arguments, with a `Quantised` for each quantised tensor.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from conversion.sources.pytorch.quantised.steps import Grid, Quantised
from conversion.sources.pytorch.untraced import untraced

Packed: TypeAlias = Any  # a layer's weights and options: a ScriptObject, whose methods PyTorch does not declare
KERNELS: dict[str, Callable[..., Any]] = {}  # by their names in torch.ops.quantized, or else in torch
_SMALLEST_SCALE = 6.1e-5  # of a dynamic layer's input, in PyTorch's ChooseQuantizationParams


def _kernel(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        KERNELS.update(dict.fromkeys(names, function))
        return function

    return register


class _Weights(NamedTuple):
    steps: Tensor
    scales: np.ndarray  # one, or one for each output channel
    bias: np.ndarray

    @classmethod
    def of(cls, packed: Packed) -> _Weights:
        with untraced():
            weight, bias = packed.unpack() if packed._has_method("unpack") else packed.__getstate__()[0]
            bias = np.zeros(1, np.float32) if bias is None else bias.detach().numpy()
            if not weight.is_quantized:  # it was rounded to float16
                return cls(weight, np.ones(1, np.float32), bias)
            if weight.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
                return cls(
                    weight.int_repr().float() - weight.q_zero_point(), np.array([weight.q_scale()], np.float32), bias
                )
            zero_points = weight.q_per_channel_zero_points().view(-1, *[1] * (weight.dim() - 1))
            return cls(weight.int_repr().float() - zero_points, weight.q_per_channel_scales().float().numpy(), bias)


def _constant(array: np.ndarray, trailing_axes: int = 0) -> Tensor:
    with untraced():
        return torch.from_numpy(array.reshape(-1, *[1] * trailing_axes))


def _requantised(sums: Tensor, x: Quantised, weights: _Weights, grid: Grid, trailing_axes: int = 0) -> Quantised:
    """In the order of FBGEMM's float32 steps. Rounding the sums keeps those steps from being folded into weights."""
    scales = np.float32(x.grid.scale) * weights.scales
    biased = sums.round() + _constant(weights.bias / scales, trailing_axes)
    return grid.rounded(biased * _constant(scales / np.float32(grid.scale), trailing_axes))


@_kernel("linear")
def _linear(x: Quantised, packed: Packed, scale: float, zero_point: int) -> Quantised:
    weights = _Weights.of(packed)
    return _requantised(functional.linear(x.steps, weights.steps), x, weights, Grid(scale, zero_point))


@_kernel("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def _convolution(x: Quantised, packed: Packed, scale: float, zero_point: int) -> Quantised:
    weights, axes = _Weights.of(packed), x.steps.dim() - 2
    with untraced():
        kernel = weights.steps.squeeze(2) if axes == 1 else weights.steps  # it is packed as one of height 1
        names = ["stride", "padding", "dilation", *(["output_padding"] if packed.transpose() else [])]
        options = {name: getattr(packed, name)()[-axes:] for name in names} | {"groups": packed.groups()}
        convolve = getattr(functional, f"conv_transpose{axes}d" if packed.transpose() else f"conv{axes}d")
    return _requantised(convolve(x.steps, kernel, **options), x, weights, Grid(scale, zero_point), axes)


def dynamic_weights(packed: Packed) -> list[Tensor]:
    """The steps, the scales and the bias."""
    weights = _Weights.of(packed)
    return [weights.steps, _constant(weights.scales), _constant(weights.bias)]


def dynamic_product(x: Tensor, weights: Sequence[Tensor], levels: int | None) -> Tensor:
    """The input is quantised to `levels` steps over its own range, that of the whole batch, or else stays as it is."""
    weight_steps, scales, bias = weights
    if levels is None:
        return functional.linear(x, weight_steps) + bias
    with_zero = torch.cat([x.flatten(), x.new_zeros(1)])
    lowest, highest = with_zero.amin(0), with_zero.amax(0)
    scale = (highest - lowest) / levels
    scale = scale.masked_fill(scale == 0, 0.1)
    zero_point = (-lowest / scale).round()
    scale = scale.clamp(min=_SMALLEST_SCALE)
    steps = (x * scale.reciprocal() + zero_point).round().clamp(0, 255) - zero_point
    return functional.linear(steps, weight_steps) * (scale * scales) + bias


def levels_of(reduce_range: bool) -> int:
    return 127 if reduce_range else 255


@_kernel("linear_dynamic")
def _dynamic_linear(x: Tensor, packed: Packed, reduce_range: bool = False) -> Tensor:
    return dynamic_product(x, dynamic_weights(packed), levels_of(reduce_range))


@_kernel("linear_dynamic_fp16")
def _float16_linear(x: Tensor, packed: Packed) -> Tensor:
    return dynamic_product(x, dynamic_weights(packed), None)


def _table(packed: Packed) -> Tensor:
    with untraced():
        return torch.ops.quantized.embedding_bag_unpack(packed).dequantize()


@_kernel("embedding_byte")
def _embedding(packed: Packed, indices: Tensor, pruned_weights: bool = False) -> Tensor:
    return functional.embedding(indices, _table(packed))


@_kernel("quantize_per_tensor")
def _quantise(x: Tensor, scale: float, zero_point: int, dtype: torch.dtype) -> Quantised:
    return Grid(scale, zero_point, dtype).quantised(x)


@_kernel("cat")
def _concatenate(parts: Sequence[Quantised], dim: int, scale: float | None, zero_point: int | None) -> Quantised:
    first = parts[0].grid
    grid = Grid(scale or first.scale, first.zero_point if zero_point is None else zero_point, first.dtype)
    return grid.quantised(torch.cat([part.values() for part in parts], dim))


@_kernel("mul")
def _multiply(a: Quantised, b: Quantised, scale: float, zero_point: int) -> Quantised:
    factor = np.float32(a.grid.scale) * np.float32(b.grid.scale) * (np.float32(1) / np.float32(scale))
    return Grid(scale, zero_point, a.grid.dtype).rounded(a.steps * b.steps * float(factor))


@_kernel("mul_scalar")
def _scaled(x: Quantised, factor: float) -> Quantised:
    limits = torch.iinfo(x.grid.dtype)
    zero_point = x.grid.zero_point if factor > 0 else limits.max + limits.min - x.grid.zero_point
    return Quantised(x.steps * float(np.sign(factor)), Grid(x.grid.scale * abs(factor) or 1, zero_point, x.grid.dtype))


@_kernel("add_scalar")
def _shifted(x: Quantised, term: float) -> Quantised:
    """The zero point moves. If that leaves the type's range, the scale grows."""
    (scale, zero_point, dtype), limits = x.grid, torch.iinfo(x.grid.dtype)
    shift = round(term / scale)
    moved = min(max(zero_point - shift, limits.min), limits.max)
    growth = 1 + abs(moved - (zero_point - shift)) / (limits.max - limits.min)
    return Grid(scale * growth, moved, dtype).rounded((x.steps + shift) / growth)


@_kernel("relu6")
def _relu6(x: Quantised, inplace: bool = False) -> Quantised:
    return x.grid.quantised(x.values().clamp(0, 6))


@_kernel("elu")
def _elu(x: Quantised, scale: float, zero_point: int, alpha: float = 1) -> Quantised:
    return Grid(scale, zero_point).quantised(functional.elu(x.values(), alpha))


def _in_floats(function: Callable[..., Tensor]) -> Callable[..., Quantised]:
    """For an operator that takes the arguments of `function`, and then its result's scale and zero point."""

    def kernel(*args: Any, **kwargs: Any) -> Quantised:
        *operands, scale, zero_point = *args, *kwargs.values()
        floats = [x.values() if isinstance(x, Quantised) else x for x in operands]
        return Grid(scale, zero_point, operands[0].grid.dtype).quantised(function(*floats))

    return kernel


def _batch_norm(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, eps: float) -> Tensor:
    return functional.batch_norm(x, mean, variance, weight, bias, eps=eps)


_FLOAT_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(functional, name) for name in ["hardswish", "softmax", "layer_norm", "group_norm"]},
    **{name: getattr(torch, name) for name in ["add", "matmul", "sigmoid"]},
    **dict.fromkeys(["batch_norm", "batch_norm1d", "batch_norm2d", "batch_norm3d"], _batch_norm),
    "leaky_relu": lambda x, slope, inplace: functional.leaky_relu(x, slope),
    "instance_norm": lambda x, weight, bias, eps: functional.instance_norm(x, weight=weight, bias=bias, eps=eps),
}
KERNELS.update({name: _in_floats(function) for name, function in _FLOAT_FUNCTIONS.items()})


def _then_relu(kernel: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    result = kernel(*args, **kwargs)
    return result._replace(steps=result.steps.relu()) if isinstance(result, Quantised) else result.relu()


def kernel_named(name: str) -> Callable[..., Any] | None:
    plain = name.replace("_relu", "")
    if name not in KERNELS and plain in KERNELS:
        return functools.partial(_then_relu, KERNELS[plain])
    return KERNELS.get(name)
