"""What an ONNX model declares about its values."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from conversion.errors import Unsupported
from tf_runtime.contract import NUMERIC_DTYPES


def fed_inputs(model: ir.Model) -> list[ir.Value]:
    """Old files list their weights among the inputs."""
    return [value for value in model.graph.inputs if value.const_value is None]


def declared_shape(value: ir.Value) -> list[int | None] | None:
    return None if value.shape is None else [n if isinstance(n, int) and n >= 0 else None for n in value.shape]


def numpy_type(code: int) -> np.dtype:
    kind = ir.DataType(code)
    if kind == ir.DataType.UNDEFINED or kind.numpy().name not in NUMERIC_DTYPES:
        raise Unsupported(f"tensors of type {kind.name.lower()} are not converted")
    return kind.numpy()
