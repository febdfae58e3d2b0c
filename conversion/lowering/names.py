"""What an ONNX graph's values are called in TensorFlow, and where in PyTorch its nodes came from."""

from __future__ import annotations

import ast
import contextlib

import onnx_ir as ir

from conversion.graph.serialise import valid_name

SCOPES = "pkg.torch.onnx.name_scopes"
OWN_DOMAIN = "torch2pb"  # of the operators that ONNX lacks
CALL = "torch2pb.call"  # in a node's `meta`, which is never saved: the PyTorch function and the line that called it


def node_names(graph: ir.Graph) -> dict[ir.Value, str]:
    """The TensorFlow node for each input and output: its ONNX name, changed only if TensorFlow forbids that."""
    values = [*graph.inputs, *graph.outputs]
    names = {value: value.name for value in values if value.name and valid_name(value.name) == value.name}
    for value in values:
        if value not in names:
            name = valid_name((value.name or "").removesuffix(":0"))
            while name in names.values():
                name += "_"
            names[value] = name
    return names


def module_paths(node: ir.Node) -> list[str]:
    """The PyTorch modules that a node came from, outermost first. The exporter's last scope is the node itself."""
    with contextlib.suppress(KeyError, ValueError, SyntaxError, TypeError):
        return [str(scope) for scope in ast.literal_eval(node.metadata_props[SCOPES])[:-1]]
    return []


def module_path(node: ir.Node) -> str:
    if paths := module_paths(node):
        return paths[-1] or "the top-level module"
    return node.name or f"the node that makes {node.outputs[0].name if node.outputs else 'nothing'}"
