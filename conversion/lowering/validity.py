"""Whether a node is valid ONNX, by ONNX's own checks. This tells a bad model from a bug in a rule."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx
import onnx_ir as ir

from conversion.graph import Tensor
from conversion.lowering.onnx_values import node_like, type_proto
from conversion.lowering.parameters import Value
from tf_runtime.errors import first_line

_LARGEST_OPTION = 1024  # elements; shape inference reads the values of axes, sizes and scales, and never weights


def malformed_nodes(model: onnx.ModelProto) -> Iterator[str]:
    """What is wrong with the inputs, outputs and attributes that nodes list. Shapes are not looked at."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    opsets = context.opset_imports = {opset.domain: opset.version for opset in model.opset_import}
    for node in _plain_nodes(model.graph.node):
        try:
            if node.domain in opsets and _schema(node.domain, node.op_type, opsets[node.domain]) is not None:
                onnx.checker.check_node(node, context)
        except onnx.checker.ValidationError as error:
            yield f"{node.op_type} {node.name or ', '.join(node.output)}: {first_line(error)}"


def _plain_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """For a branch or loop, the nodes inside: the checker cannot take a body apart from the graph around it."""
    for node in nodes:
        bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
        for body in bodies:
            yield from _plain_nodes(body.node)
        if not bodies and not any(attribute.HasField("t") for attribute in node.attribute):  # nor copies of weights
            yield node


def violation(node: ir.Node, opset: int, inputs: Sequence[Value], attributes: Mapping[str, ir.Attr]) -> str | None:
    """Why ONNX rejects the node on inputs of these types and shapes. None if it does not, or cannot be asked."""
    schema = _schema(node.domain, node.op_type, opset)
    has_body = any(attribute.type == ir.AttributeType.GRAPH for attribute in attributes.values())
    if schema is None or has_body or any(isinstance(x, list) for x in inputs):
        return None
    call = node_like(node, inputs, attributes)
    tensors = {name: x for name, x in zip(call.input, inputs, strict=True) if isinstance(x, Tensor)}
    types = {name: type_proto(x) for name, x in tensors.items()}
    options = {name: x.value for name, x in tensors.items() if x.is_constant and x.value.size <= _LARGEST_OPTION}
    values = {name: onnx.numpy_helper.from_array(array) for name, array in options.items()}
    try:
        opsets = [onnx.helper.make_opsetid(node.domain, opset)]
        onnx.shape_inference.infer_node_outputs(schema, call, types, values, opset_imports=opsets)
    except Exception as error:  # ONNX's C++ raises several kinds
        return first_line(error)
    return None


def _schema(domain: str, operator: str, opset: int) -> onnx.defs.OpSchema | None:
    """None for an operator that ONNX does not know or has withdrawn, for which there may still be a rule."""
    if not onnx.defs.has(operator, opset, domain):
        return None
    schema = onnx.defs.get_schema(operator, opset, domain)
    return None if schema.deprecated else schema
