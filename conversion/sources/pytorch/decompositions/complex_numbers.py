"""Complex operators, as real ones on the two parts. ONNX keeps those along a last axis of size 2.

These apply only to a call that holds a complex tensor, number or type.
"""

from __future__ import annotations

import cmath
import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch._ops import OpOverload, OpOverloadPacket
from torch.onnx._internal.exporter._registration import ONNXRegistry
from torch.utils import _pytree as pytree

from conversion.sources.pytorch.decompositions.table import Decomposition, F, aten, prims

Number: TypeAlias = Tensor | complex
# All else is written with these, which the exporter translates.
_PRIMITIVES = [aten.view_as_real.default, aten.view_as_complex.default, aten.complex.default]
_PRIMITIVES += [aten._fft_r2c.default, aten._fft_c2c.default, aten._fft_c2r.default]
_TABLE: dict[OpOverload, Decomposition] = {}


def keep_only_primitives(registry: ONNXRegistry) -> None:
    """The exporter's other complex translations mistake a real operand's last axis for the two parts."""
    for name, functions in list(registry.functions.items()):
        registry.functions[name] = [each for each in functions if not each.is_complex or each.fx_target in _PRIMITIVES]
        if not registry.functions[name]:
            del registry.functions[name]
    [size] = registry.get_decomps(aten.sym_size.int)
    registry.register_op(aten.sym_size.int, size.onnx_function, is_complex=True)


def table(pytorchs: Mapping[Any, Decomposition]) -> dict[OpOverload, Decomposition]:
    """An operator that is not written here is decomposed by PyTorch, even if a real one would be translated."""
    chosen = {**pytorchs, **_TABLE}
    return {overload: _if_complex(chosen[overload]) for overload in chosen if overload not in _PRIMITIVES}


def _if_complex(function: Decomposition) -> Decomposition:
    def decomposition(*args: object, **kwargs: object) -> object:
        return function(*args, **kwargs) if pytree.tree_any(_is_complex, (args, kwargs)) else NotImplemented

    return decomposition


def _is_complex(value: object) -> bool:
    dtype = value.dtype if isinstance(value, Tensor) else value
    return isinstance(value, complex) or (isinstance(dtype, torch.dtype) and dtype.is_complex)


def _overloads(*operators: OpOverloadPacket) -> list[OpOverload]:
    """Those that return their result, and write into no argument."""
    overloads = [getattr(operator, name) for operator in operators for name in operator.overloads()]
    return [overload for overload in overloads if not overload._schema.is_mutable]


def _decomposes(*operators: OpOverloadPacket) -> Callable[[F], F]:
    def register(function: F) -> F:
        _TABLE.update(dict.fromkeys(_overloads(*operators), function))
        return function

    return register


def _part(value: Number, index: int) -> Any:
    """The real part for 0, and the imaginary part for 1."""
    if isinstance(value, Tensor) and value.is_complex():
        return torch.view_as_real(value).select(-1, index)
    if isinstance(value, complex):
        return value.imag if index else value.real
    return value if index == 0 else torch.zeros_like(value) if isinstance(value, Tensor) else 0


def _parts(value: Number) -> tuple[Any, Any]:
    return _part(value, 0), _part(value, 1)


def _joined(real: Tensor, imaginary: Tensor) -> Tensor:
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imaginary), -1).contiguous())


def _with_real_types(arguments: Any) -> Any:
    return pytree.tree_map_only(torch.dtype, torch.dtype.to_real, arguments)


def _on_each_part(overload: OpOverload, data: tuple[int, ...], *args: Any, **kwargs: Any) -> Any:
    """`data` are the places of the arguments that hold numbers, and not indices or options."""
    args, kwargs = _with_real_types((args, kwargs))

    def result(index: int) -> Any:
        take = functools.partial(_part, index=index)
        parts = [pytree.tree_map(take, arg) if place in data else arg for place, arg in enumerate(args)]
        return overload(*parts, **kwargs)

    return pytree.tree_map(_joined, result(0), result(1))


# The operators that move or add up numbers, by the places of the arguments that hold those.
_LINEAR = {
    (0,): "alias clone cumsum detach diagonal expand flip gather index index_select lift_fresh_copy mean neg permute"
    " repeat roll select slice split split_with_sizes squeeze sum t transpose tril triu unbind unfold unsqueeze view"
    " _unsafe_view _unsafe_index cat stack scalar_tensor",
    (1,): "full",
    (0, 1): "diagonal_scatter fill full_like select_scatter slice_scatter",
    (0, 2): "constant_pad_nd index_put masked_fill new_full",
    (0, 3): "index_add index_copy scatter scatter_add",
    (1, 2): "where",
}
for _data, _names in _LINEAR.items():
    for _overload in _overloads(*(getattr(aten, name) for name in _names.split())):
        _TABLE[_overload] = functools.partial(_on_each_part, _overload, _data)


def _made_real(overload: OpOverload, *args: Any, **kwargs: Any) -> Tensor:
    """For a new tensor of real numbers. Any tensor among the arguments gives only its shape and type."""
    templates = [arg for arg in args if isinstance(arg, Tensor)]
    is_complex = (kwargs.get("dtype") or templates[0].dtype).is_complex
    real = overload(*(_part(arg, 0) for arg in args), **_with_real_types(kwargs))
    return _joined(real, torch.zeros_like(real)) if is_complex else real


for _name in "empty empty_like eye new_empty new_ones new_zeros ones ones_like zeros zeros_like".split():  # noqa: SIM905
    for _overload in _overloads(getattr(aten, _name)):
        _TABLE[_overload] = functools.partial(_made_real, _overload)


def _product(multiply: Callable[[Any, Any], Tensor], x: Number, y: Number) -> Tensor:
    if not _is_complex(x):
        return _joined(*(multiply(x, part) for part in _parts(y)))
    if not _is_complex(y):
        return _joined(*(multiply(part, y) for part in _parts(x)))
    (a, b), (c, d) = _parts(x), _parts(y)
    return _joined(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))


for _operator in (aten.mul, aten.mm, aten.bmm, aten.mv, aten.dot):
    _decomposes(_operator)(functools.partial(_product, _operator))


@_decomposes(aten.add)
def add(x: Tensor, y: Number, alpha: complex = 1) -> Tensor:
    (a, b), (c, d) = _parts(x), _parts(y if alpha == 1 else y * alpha)
    return _joined(a + c, b + d)


@_decomposes(aten.sub)
def subtract(x: Tensor, y: Number, alpha: complex = 1) -> Tensor:
    return add(x, -y, alpha)


@_decomposes(aten.div)
def divide(x: Tensor, y: Number, rounding_mode: None = None) -> Tensor:
    if not _is_complex(y):
        return _joined(*(part / y for part in _parts(x)))
    if not isinstance(y, Tensor):
        return x * (1 / y)
    (a, b), (c, d), size = _parts(x), _parts(y), y.abs()
    cosine, sine = torch.where(size == 0, 1, c / size), torch.where(size == 0, 0, d / size)  # no square overflows
    return _joined((a * cosine + b * sine) / size, (b * cosine - a * sine) / size)


@_decomposes(aten.reciprocal)
def reciprocal(x: Tensor) -> Tensor:
    return divide(torch.ones_like(_part(x, 0)), x)


@_decomposes(aten._conj, aten._conj_physical, aten.conj_physical)
def conjugate(x: Tensor) -> Tensor:
    return _joined(_part(x, 0), -_part(x, 1))


@_decomposes(aten.abs)
def size(x: Tensor) -> Tensor:
    return torch.hypot(*_parts(x))


@_decomposes(aten.angle)
def angle(x: Tensor) -> Tensor:
    return torch.atan2(_part(x, 1), _part(x, 0))


@_decomposes(aten.exp)
def exp(x: Tensor) -> Tensor:
    return torch.polar(_part(x, 0).exp(), _part(x, 1))


@_decomposes(aten.log)
def log(x: Tensor) -> Tensor:
    return _joined(x.abs().log(), x.angle())


@_decomposes(aten.sqrt)
def square_root(x: Tensor) -> Tensor:
    return torch.polar(x.abs().sqrt(), x.angle() / 2)


@_decomposes(aten.pow)
def power(x: Number, y: Number) -> Tensor:
    if not isinstance(x, Tensor):
        return aten.mul(y, cmath.log(x)).exp()
    if isinstance(y, (int, float)):
        return x * x if y == 2 else torch.polar(x.abs() ** y, x.angle() * y)
    return (y * x.to(torch.result_type(x, y)).log()).exp()


@_decomposes(aten.eq)
def equal(x: Tensor, y: Number) -> Tensor:
    (a, b), (c, d) = _parts(x), _parts(y)
    return (a == c) & (b == d)


@_decomposes(aten.ne)
def unequal(x: Tensor, y: Number) -> Tensor:
    return ~equal(x, y)


@_decomposes(aten._to_copy, prims.convert_element_type)
def converted(x: Tensor, dtype: torch.dtype | None = None, **placement: object) -> Tensor:
    dtype = dtype or x.dtype
    if dtype.is_complex:
        return _joined(*(part.to(dtype.to_real()) for part in _parts(x)))
    return x != 0 if dtype == torch.bool else _part(x, 0).to(dtype, copy=True)


@_decomposes(aten.copy)
def copy(x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return converted(source, x.dtype).expand(x.shape)


@_decomposes(aten.linalg_vector_norm)
def vector_norm(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return torch.linalg.vector_norm(x.abs(), *args, **_with_real_types(kwargs))
