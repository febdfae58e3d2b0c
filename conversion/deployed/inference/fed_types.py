"""The types of the tensors that clients feed, which need not be placeholders."""

from __future__ import annotations

from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.graph import Graph, TensorType, output_index, placeholder_node
from conversion.deployed.inference.declared import declared_code, declared_type
from conversion.deployed.inference.endpoints import Endpoints
from conversion.deployed.inference.pruning import with_placeholders
from tf_runtime.child import TensorFlow
from tf_runtime.contract import DTYPES
from tf_runtime.errors import InputError, abridged
from tf_runtime.safety import known_operators

_LAST_VERSION_WITHOUT_SCALAR_SHAPES = 21  # until then, a placeholder's empty shape meant any shape


def fed_types(graph: Graph, ends: Endpoints, tensorflow: TensorFlow) -> dict[str, TensorType]:
    """Of the tensors that are to become plain placeholders. An input that has a default keeps it."""
    types, inner = {}, []
    for name in [*ends.inputs, *ends.ignored]:
        node = graph.node(name)
        if name in ends.inputs and node.op == "PlaceholderWithDefault" and _has_constant_default(graph, node):
            continue
        if node.op in kinds.PLACEHOLDERS or node.op == "Const" or _is_iterator(node):
            types[name] = _type_at_source(graph, name)
        else:
            inner.append(name)
    if inner:
        before = _without_outside_world(graph.only(graph.ancestors(inner)))
        described = tensorflow.describe(before.graph_def().SerializeToString())
        if unknown := [name for name in inner if name not in described]:
            raise InputError(f"the graph has no {abridged(unknown)}")
        types.update({name: TensorType.of(*described[name]) for name in inner})
    if strange := [f"{name} ({each.dtype})" for name, each in types.items() if each.dtype not in DTYPES]:
        raise InputError(f"clients cannot feed {abridged(strange)}; name what they do feed with --old-inputs")
    return types


def _is_iterator(node: NodeDef) -> bool:
    return node.op.startswith("IteratorGetNext")


def _has_constant_default(graph: Graph, node: NodeDef) -> bool:
    return not any(kinds.INPUT_PIPELINE.fullmatch(graph.nodes[name].op) for name in graph.ancestors([node.name]))


def _type_at_source(graph: Graph, name: str) -> TensorType:
    node = graph.node(name)
    declared = declared_type(node, output_index(name))
    is_old = graph.header.versions.producer <= _LAST_VERSION_WITHOUT_SCALAR_SHAPES
    if node.op == "Placeholder" and is_old and declared.shape == ():
        return TensorType(declared.dtype, None)
    return declared


def _without_outside_world(graph: Graph) -> Graph:
    """A reader or a Python function is never loaded, even if only to learn the type of a tensor after it."""
    unknown = [node for node in graph if node.op not in known_operators()]
    stand_ins = [placeholder_node(node.name, declared_code(node) or types_pb2.DT_STRING, None) for node in unknown]
    pipelines = {
        name: declared_type(graph.node(name), output_index(name))
        for node in graph
        for name in graph.operands(node)
        if _is_iterator(graph.node(name))
    }
    sinks = [node.name for node in graph if not graph.consumers(node.name)]
    graph = with_placeholders(graph.with_nodes([*graph, *stand_ins]), pipelines)
    return graph.only(graph.ancestors(sinks))
