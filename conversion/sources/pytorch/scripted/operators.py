"""TorchScript's operators in Python. Its own versions of those on numbers and lists would fix every free size."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.nn import functional

from conversion.sources.pytorch.untraced import untraced

# In the order of the numbers that TorchScript has for them.
_DTYPES = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float16, torch.float32, torch.float64]
_DTYPES += [torch.complex32, torch.complex64, torch.complex128, torch.bool]
_DTYPES += [torch.qint8, torch.quint8, torch.qint32, torch.bfloat16]


@dataclass(frozen=True)
class _SizeTensor:
    """torch.jit.trace computes sizes as tensors. Here they stay numbers, until a tensor is needed."""

    number: Any


def _item(x: Tensor) -> Any:
    if isinstance(x, FakeTensor):
        return x.item()
    with untraced():  # a constant, such as a quantised layer's scale
        return x.item()


def _truncated(a: Any, b: Any) -> Any:
    return a // b if (a >= 0) == (b >= 0) else -(-a // b)


def _divided(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    return {None: operator.truediv, "floor": operator.floordiv, "trunc": _truncated}[rounding_mode](a, b)


def _extreme(of_two: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: functools.reduce(of_two, values if len(values) > 1 else values[0])


def _formatted(text: str, *values: object) -> str:
    return functools.reduce(lambda text, value: text.replace("{}", str(value), 1), values, text)


def _appended(items: list[Any], item: object) -> list[Any]:
    items.append(item)
    return items


def _with_item(items: Any, key: object, item: object) -> Any:
    items[key] = item
    return items


def _convolution(
    x: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, dilation: Any, transposed: bool, *rest: Any
) -> Tensor:
    """As the function that the traced code called, which verification knows for a layer."""
    extra, groups, axes = rest[0], rest[1], weight.dim() - 2
    if transposed:
        return getattr(torch, f"conv_transpose{axes}d")(x, weight, bias, stride, padding, extra, groups, dilation)
    return getattr(torch, f"conv{axes}d")(x, weight, bias, stride, padding, dilation, groups)


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, alpha=1: a + (b if alpha == 1 else alpha * b),
    "sub": lambda a, b, alpha=1: a - alpha * b,
    "rsub": lambda a, b, alpha=1: b - alpha * a,
    "mul": operator.mul,
    "div": _divided,
    "floordiv": operator.floordiv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "neg": operator.neg,
}
_WITHOUT_TENSORS: dict[str, Callable[..., Any]] = {
    **_ARITHMETIC,
    **{name: getattr(operator, name) for name in ["eq", "ne", "lt", "le", "gt", "ge", "__and__", "__or__", "abs"]},
    **{name: getattr(math, name) for name in ["floor", "ceil"]},
    **dict.fromkeys(["Int", "IntImplicit"], torch.sym_int),
    **dict.fromkeys(["Float", "FloatImplicit"], torch.sym_float),
    "ScalarImplicit": lambda number: number,
    "NumToTensor": _SizeTensor,
    "Bool": lambda number: number != 0,
    "__not__": torch.sym_not,
    "pow": lambda a, b: torch.sym_float(a) ** b,
    "sqrt": lambda a: torch.sym_float(a) ** 0.5,
    "min": _extreme(torch.sym_min),
    "max": _extreme(torch.sym_max),
    "is_grad_enabled": lambda: True,  # without gradients, a transformer layer calls a kernel that cannot be exported
    "len": len,
    "list": list,
    "dict": dict,
    "add_": operator.iadd,
    "extend": list.extend,
    "reverse": list.reverse,
    "pop": lambda items, *key: items.pop(*key),
    "slice": lambda items, *bounds: items[slice(*bounds)],
    "keys": list,
    "values": lambda items: list(items.values()),
    "items": lambda items: list(items.items()),
    "__contains__": operator.contains,
    "__getitem__": operator.getitem,
    "TupleIndex": operator.getitem,
    "__range_length": lambda start, stop, step: torch.sym_max(-((start - stop) // step), 0),
    "__derive_index": lambda turn, start, step: start + turn * step,
    "tensor": lambda data, dtype, *_: torch.tensor(data, dtype=None if dtype is None else _DTYPES[dtype]),
}
_ON_ANYTHING: dict[str, Callable[..., Any]] = {
    "__is__": operator.is_,
    "__isnot__": operator.is_not,
    "append": _appended,
    "insert": list.insert,
    "_set_item": _with_item,
    "format": _formatted,
}
_ON_TENSORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["size", "shape"], lambda x, *axis: x.size(*axis) if axis else list(x.shape)),
    **dict.fromkeys(["Int", "IntImplicit"], lambda x: torch.sym_int(_item(x))),
    **dict.fromkeys(["Float", "FloatImplicit"], lambda x: torch.sym_float(_item(x))),
    **dict.fromkeys(["item", "ScalarImplicit"], _item),
    **{name: operator.attrgetter(name) for name in ["device", "data", "is_quantized", "is_nested", "requires_grad"]},
    "Bool": lambda x: bool(_item(x)),
    "len": lambda x: x.size(0),
    "dim": Tensor.dim,
    "numel": Tensor.numel,
    "dtype": lambda x: _DTYPES.index(x.dtype),
    "_convolution": _convolution,
    "__interpolate": lambda x, size, factor, mode, corners, recompute, antialias=False: functional.interpolate(
        x, size, factor, mode, align_corners=corners, recompute_scale_factor=recompute, antialias=antialias
    ),
}


def call_operator(kind: str, schema: str, inputs: Sequence[Any]) -> Any:
    """NotImplemented for a node that is no operator of PyTorch's."""
    namespace, name = kind.split("::")
    if any(isinstance(x, _SizeTensor) for x in inputs) and (size := _on_sizes(name, inputs)) is not NotImplemented:
        return size
    inputs = [as_tensors(x) for x in inputs]
    table = _ON_TENSORS if any(isinstance(x, Tensor) for x in inputs) else _WITHOUT_TENSORS
    if namespace in ("aten", "prim") and (function := _ON_ANYTHING.get(name) or table.get(name)):
        return function(*inputs)
    if schema == "(no schema)":
        return NotImplemented
    args, kwargs = [], {}
    for parameter, value in zip(_parameters(schema), inputs, strict=False):
        if "ScalarType" in str(parameter.real_type) and value is not None:
            value = _DTYPES[value]
        if parameter.kwarg_only:
            kwargs[parameter.name] = value
        else:
            args.append(value)
    packet = getattr(getattr(torch.ops, namespace), name)
    if "names" in packet.overloads():  # an older PyTorch tries that one first, which fixes every free size
        return getattr(packet, torch._C.parse_schema(schema).overload_name or "default")(*args, **kwargs)
    return packet(*args, **kwargs)


@functools.cache
def _parameters(schema: str) -> list[Any]:
    return torch._C.parse_schema(schema).arguments


def _on_sizes(name: str, inputs: Sequence[Any]) -> Any:
    if any(isinstance(x, FakeTensor) or (isinstance(x, Tensor) and x.dim()) for x in inputs):
        return NotImplemented
    numbers = [x.number if isinstance(x, _SizeTensor) else _item(x) if isinstance(x, Tensor) else x for x in inputs]
    if name.rstrip("_") in _ARITHMETIC:
        return _SizeTensor(_ARITHMETIC[name.rstrip("_")](*numbers))
    if name in ("Int", "IntImplicit", "Float", "ScalarImplicit"):
        return _WITHOUT_TENSORS[name](*numbers)
    return NotImplemented


def as_tensors(value: Any) -> Any:
    """A list without sizes in it stays the same object, since TorchScript changes lists in place."""
    if isinstance(value, _SizeTensor):
        return torch.full([], value.number)
    if isinstance(value, (list, tuple)) and any(isinstance(item, _SizeTensor) for item in value):
        return type(value)(map(as_tensors, value))
    return value
