"""The table of translations, and the helpers that they share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
import torch
from onnxscript import opset20

aten = torch.ops.aten
op: Any = opset20
Value: TypeAlias = Any  # an ONNX value being traced; only a translation's own arguments know their shape and type
TRANSLATIONS: dict[Any, Callable[..., Any]] = {}


def translates(*overloads: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        function.__annotations__.clear()  # the exporter would read them as an ONNX signature
        TRANSLATIONS.update(dict.fromkeys(overloads, function))
        return function

    return register


def constant(value: Any, dtype: ir.DataType = ir.DataType.INT64) -> Value:
    return op.Constant(value=ir.tensor(np.asarray(value, dtype.numpy())))


def like(value: Any, x: Value) -> Value:
    return op.CastLike(value, x) if isinstance(value, ir.Value) else constant(value, x.dtype)


def size_of(x: Value, axis: int) -> Value:
    return op.Gather(op.Shape(x), constant(axis))


def positions(count: Value) -> Value:
    return op.Range(constant(0), count, constant(1))
