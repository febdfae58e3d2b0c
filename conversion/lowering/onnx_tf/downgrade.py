"""Rewrite an ONNX model for opset 12, which onnx-tf reads. Verification catches any meaning that this changes."""

from __future__ import annotations

import numpy as np
import onnx
import onnx.inliner
import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import optimizer

from conversion.errors import Unsupported

OPSET = 12


def downgraded(source: ir.Model) -> onnx.ModelProto:
    proto = onnx.inliner.inline_local_functions(ir.to_proto(source))
    newer = {
        (node.domain, node.op_type) for node in proto.graph.node if not onnx.defs.has(node.op_type, OPSET, node.domain)
    }
    proto = onnx.inliner.inline_selected_functions(
        onnx.shape_inference.infer_shapes(proto), list(newer), inline_schema_functions=True
    )
    model = ir.from_proto(onnx.shape_inference.infer_shapes(proto))
    optimizer.fold_constants(model, onnx_shape_inference=True, input_size_limit=2**31)
    if model.opset_imports[""] > OPSET:
        for node in list(model.graph.all_nodes()):
            _downgrade(node, model.opset_imports[""])
        model.opset_imports.clear()
        model.opset_imports[""] = OPSET
    ir.passes.Sequential(common.RemoveUnusedNodesPass(), common.ClearMetadataAndDocStringPass(), common.NameFixPass())(
        model
    )
    model.ir_version = 7
    return ir.to_proto(model)


def _downgrade(node: ir.Node, opset: int) -> None:
    if not onnx.defs.has(node.op_type, OPSET, node.domain):
        raise Unsupported(f"onnx-tf reads opset {OPSET}, which has no {node.op_type}")
    old, new = (onnx.defs.get_schema(node.op_type, version, node.domain) for version in (OPSET, opset))
    if node.op_type == "Shape" and node.attributes:
        _slice_shape(node)
        return
    if node.op_type in ("Softmax", "LogSoftmax"):  # the default axis moved
        node.attributes.add(ir.AttrInt64("axis", node.attributes.get_int("axis", -1)))
    for name in set(node.attributes) - set(old.attributes):
        del node.attributes[name]
    for formal, value in zip(new.inputs[old.max_input :], node.inputs[old.max_input :], strict=False):
        tensor = None if value is None else ir.convenience.get_const_tensor(value)
        if tensor is not None and formal.name in old.attributes:
            node.attributes.add(ir.AttrInt64s(formal.name, tensor.numpy().ravel().tolist()))
        elif value is not None:
            raise Unsupported(f"onnx-tf reads opset {OPSET}, where {node.op_type} has no input {formal.name}")
    node.resize_inputs(min(len(node.inputs), old.max_input))
    if node.op_type == "Resize":  # its optional inputs were required
        for index in (index for index in (1, 2) if node.inputs[index] is None):
            node.replace_input_with(index, _constant(node, np.zeros(0, np.float32)))


def _slice_shape(node: ir.Node) -> None:
    bounds = [
        _constant(node, np.array([node.attributes.get_int(name, default)]))
        for name, default in [("start", 0), ("end", 99)]
    ]
    whole = ir.node("Shape", node.inputs)
    node.prepend(whole)
    node.op_type = "Slice"
    node.attributes.clear()
    node.resize_inputs(3)
    for index, value in enumerate([whole.outputs[0], *bounds]):
        node.replace_input_with(index, value)


def _constant(before: ir.Node, array: np.ndarray) -> ir.Value:
    constant = ir.node("Constant", [], {"value": ir.tensor(array)})
    before.prepend(constant)
    return constant.outputs[0]
