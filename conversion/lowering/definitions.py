"""ONNX defines many operators as functions of others. Those need no rule."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from conversion.errors import Unsupported
from conversion.graph import Tensor
from conversion.lowering.onnx_values import node_like, type_proto
from conversion.lowering.parameters import Value


@functools.cache
def has_definition(domain: str, operator: str, opset: int) -> bool:
    if not onnx.defs.has(operator, opset, domain):
        return False
    schema: Any = onnx.defs.get_schema(operator, opset, domain)  # ONNX's stubs lack its functions
    return schema.has_function or schema.has_context_dependent_function


def definition(node: ir.Node, opset: int, inputs: Sequence[Value], attributes: Mapping[str, ir.Attr]) -> ir.Function:
    schema: Any = onnx.defs.get_schema(node.op_type, opset, node.domain)
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    version = max((version for version in versions if version <= opset), default=min(versions))
    if schema.has_context_dependent_function:
        call = node_like(node, inputs, attributes)
        types = [type_proto(x).SerializeToString() if isinstance(x, Tensor) else b"" for x in inputs]
        serialised = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)
    else:
        serialised = schema.get_function_with_opset_version(version)
    if not serialised:
        raise Unsupported("ONNX does not define it for these inputs")
    proto = onnx.FunctionProto.FromString(serialised)
    computed = {name for inner in proto.node for name in inner.output}
    proto.input.extend(name for name in proto.output if name not in computed)  # outputs not asked for come out as None
    del proto.attribute[:]
    proto.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.type)
    return ir.serde.deserialize_function(proto)
