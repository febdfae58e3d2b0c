"""A GraphDef as the loader of TensorFlow.js reads it."""

from __future__ import annotations

import numpy as np
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.function_pb2 import FunctionDef
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.graph.operators import TENSORFLOW, type_code, type_name
from conversion.graph.serialise import set_attribute
from conversion.writers.nodes import free_scope
from conversion.writers.tfjs.loops import return_what_is_collected
from tf_runtime.contract import NUMERIC_DTYPES, STRING, Contract, TensorSpec, node_name
from tf_runtime.safety import all_nodes
from tf_runtime.tfjs import narrow_type

# TensorFlow's defaults, where the loader has none or others.
_DEFAULTS: dict[str, dict[str, object]] = {
    "Conv2D": {"dilations": [1, 1, 1, 1]},
    "Conv3D": {"dilations": [1, 1, 1, 1, 1], "data_format": "NDHWC"},
    "DepthToSpace": {"data_format": "NHWC"},
    "DepthwiseConv2dNative": {"dilations": [1, 1, 1, 1]},
    "FusedBatchNorm": {"epsilon": 1e-4},
    "FusedBatchNormV2": {"epsilon": 1e-4},
    "FusedBatchNormV3": {"epsilon": 1e-4},
    "TensorListStack": {"num_elements": -1},
    "TopKV2": {"sorted": True},
}


def code_of(spec: TensorSpec) -> int:
    return types_pb2.DT_STRING if spec.dtype == STRING else type_code(narrow_type(spec.numpy_dtype))


def keep_what_runs(graph_def: GraphDef, contract: Contract) -> None:
    """Removes the nodes that neither lead to an output nor are inputs."""
    inputs = {node.name: [node_name(name) for name in node.input] for node in graph_def.node}
    kept: set[str] = set()
    pending = [node_name(spec.name) for spec in (*contract.inputs, *contract.outputs)]
    while pending:
        name = pending.pop()
        if name not in kept:
            kept.add(name)
            pending += inputs[name]
    for index in reversed(range(len(graph_def.node))):
        if graph_def.node[index].name not in kept:
            del graph_def.node[index]


def fit_to_loader(graph_def: GraphDef) -> None:
    return_what_is_collected(graph_def)
    scope = free_scope("function", graph_def)
    for number, function in enumerate(graph_def.library.function):
        _rename_nodes(function, f"{scope}/{number}")
        for argument in (*function.signature.input_arg, *function.signature.output_arg):
            argument.type = _narrow_code(argument.type)
    for node in all_nodes(graph_def):
        _fit_node(node)


def _fit_node(node: NodeDef) -> None:
    if node.op == "EnsureShape":  # which would take a free size for a wrong one
        node.op = "Identity"
        del node.attr["shape"]
    for name in [name for name in node.attr if name.startswith("_")]:
        del node.attr[name]
    for value in node.attr.values():
        if value.HasField("type"):
            value.type = _narrow_code(value.type)
        elif value.list.type:
            value.list.type[:] = list(map(_narrow_code, value.list.type))
    for name, default in _DEFAULTS.get(node.op, {}).items():
        definition = TENSORFLOW.get(node.op)
        if definition and name not in node.attr:
            set_attribute(node.attr[name], definition.attributes[name], default)


def _narrow_code(code: int) -> int:
    name = type_name(code)
    return type_code(narrow_type(np.dtype(name))) if name in NUMERIC_DTYPES else code


def _rename_nodes(function: FunctionDef, scope: str) -> None:
    """The weights of all functions share one set of names. A result goes by its number, as in the main graph."""
    operators = {node.name: node.op for node in function.node_def}

    def renamed(reference: str) -> str:
        if reference.startswith("^"):
            return f"^{renamed(reference[1:])}"
        name, *result = reference.split(":")
        if not result:
            return f"{scope}/{name}"
        definition = TENSORFLOW.get(operators[name])
        assert definition
        first = [argument.name for argument in definition.outputs].index(result[0])
        return f"{scope}/{name}:{first + int(result[1])}"

    for named in (*function.signature.input_arg, *function.node_def):
        named.name = renamed(named.name)
    for node in function.node_def:
        node.input[:] = list(map(renamed, node.input))
    for name in function.ret:
        function.ret[name] = renamed(function.ret[name])
