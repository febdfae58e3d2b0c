"""Add plain nodes to a finished GraphDef."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

from tensorboard.compat.proto.attr_value_pb2 import AttrValue
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef
from tensorboard.compat.proto.types_pb2 import DT_STRING

from conversion.graph.serialise import set_shape
from tf_runtime.safety import all_nodes


def add_strings(graph: GraphDef, name: str, strings: Sequence[str], shape: Sequence[int]) -> str:
    tensor = add_node(graph, name, "Const", dtype=DT_STRING).attr["value"].tensor
    tensor.dtype = DT_STRING
    tensor.string_val.extend(text.encode() for text in strings)
    set_shape(tensor.tensor_shape, shape)
    return name


def add_node(graph: GraphDef, name: str, op: str, *inputs: str, **types: int) -> NodeDef:
    attributes = {key: AttrValue(type=code) for key, code in types.items()}
    return graph.node.add(name=name, op=op, input=inputs, attr=attributes)


def free_name(wanted: str, taken: Collection[str]) -> str:
    """An old graph's own nodes may have the usual names already."""
    candidates = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(1)))
    return next(name for name in candidates if name not in taken)


def free_scope(wanted: str, graph: GraphDef) -> str:
    return free_name(wanted, {node.name.partition("/")[0] for node in graph.node})


def move_into_scope(graph: GraphDef, scope: str) -> None:
    """Renames every node and function, so that the graph can be joined to another."""
    functions = {each.signature.name: f"{scope}_{each.signature.name}" for each in graph.library.function}
    for function in graph.library.function:
        function.signature.name = functions[function.signature.name]
    for node in all_nodes(graph):
        node.op = functions.get(node.op, node.op)
        for value in node.attr.values():
            for called in (value.func, *value.list.func):
                if called.name in functions:
                    called.name = functions[called.name]
    for node in graph.node:
        node.name = f"{scope}/{node.name}"
        node.input[:] = [f"^{scope}/{name[1:]}" if name.startswith("^") else f"{scope}/{name}" for name in node.input]
        node.attr.pop("_class", None)  # it names another node, to be placed on the same device
