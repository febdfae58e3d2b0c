"""What an ONNX model declares about its values, and the way between those and tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from conversion.errors import Unsupported
from conversion.graph import Dim, Tensor, constant
from conversion.lowering.parameters import Value
from tf_runtime.contract import NUMERIC_DTYPES
from tf_runtime.errors import as_input_error

_TYPE_CODES = frozenset(ir.DataType)


def fed_inputs(model: ir.Model) -> list[ir.Value]:
    """Old files list their weights among the inputs."""
    return [value for value in model.graph.inputs if value.const_value is None]


def declared_shape(value: ir.Value) -> list[int | None] | None:
    return None if value.shape is None else [n if isinstance(n, int) and n >= 0 else None for n in value.shape]


def numpy_type(code: int) -> np.dtype:
    if code not in _TYPE_CODES:
        raise Unsupported(f"ONNX has no type numbered {code}")
    kind = ir.DataType(code)
    if kind == ir.DataType.UNDEFINED or kind.numpy().name not in NUMERIC_DTYPES:
        raise Unsupported(f"tensors of type {kind.name.lower()} are not converted")
    return kind.numpy()


def as_constant(tensor: ir.TensorProtocol) -> Tensor:
    with as_input_error(f"the ONNX model is invalid: cannot read the tensor {tensor.name}"):
        dtype = numpy_type(tensor.dtype)
        array = tensor.numpy()
    return constant(array, dtype)


def placeholders(inputs: Sequence[ir.Value]) -> dict[ir.Value, Tensor]:
    """Inputs share a free size that has one name on one axis."""
    shared: dict[tuple[int, str], Dim] = {}
    tensors = {}
    for value in inputs:
        if not isinstance(value.type, ir.TensorType) or value.shape is None:
            raise Unsupported(f"the input {value.name} must be a tensor of known rank")
        # Some files call all their free axes "?", equal or not.
        named = [(axis, str(size)) for axis, size in enumerate(value.shape) if _is_named(size)]
        shape: list[Dim | None] = list(declared_shape(value) or ())
        for axis, name in named:
            shape[axis] = shared.get((axis, name))
        tensor = tensors[value] = Tensor("Placeholder", [], numpy_type(value.type.dtype), shape)
        tensor.attributes["shape"], tensor.name = tensor.static_shape, value.name
        shared.update({(axis, name): tensor.shape[axis] for axis, name in named})
    return tensors


def _is_named(size: int | ir.SymbolicDim) -> bool:
    return isinstance(size, ir.SymbolicDim) and bool(size.value) and str(size).isidentifier()


def type_proto(x: Tensor) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(ir.DataType.from_numpy(x.dtype), x.static_shape)


def node_like(node: ir.Node, inputs: Sequence[Value], attributes: Mapping[str, ir.Attr]) -> onnx.NodeProto:
    """`node` on its own, to put a question about it to ONNX."""
    names = ["" if x is None else f"input{index}" for index, x in enumerate(inputs)]
    call = onnx.helper.make_node(node.op_type, names, [value.name or "" for value in node.outputs], domain=node.domain)
    for name, attribute in attributes.items():
        call.attribute.append(ir.serde.serialize_attribute(attribute))
        call.attribute[-1].name = name
    return call
