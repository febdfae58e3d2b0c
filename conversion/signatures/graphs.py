"""Join the TensorFlow graphs of several signatures into one that stores each weight once."""

from __future__ import annotations

import collections
import hashlib
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.writers.nodes import add_node, move_into_scope
from conversion.writers.weights import is_weight, value_of
from tf_runtime.contract import node_name


class _Twin(NamedTuple):
    """A stored weight that has the values of another."""

    name: str
    is_transposed: bool  # as a tied decoder's is


def join_graphs(graphs: Mapping[str, GraphDef]) -> GraphDef:
    """Each goes into the scope that is its key, and is changed by that."""
    joined = GraphDef(versions=next(iter(graphs.values())).versions)
    stored: dict[Hashable, str] = {}
    for scope, graph in graphs.items():
        move_into_scope(graph, scope)
        first, users = len(joined.node), _users(graph)
        twins = {node.name: _twin(node, users[node.name], stored) for node in graph.node if is_weight(node)}
        for node in graph.node:
            if twin := twins.get(node.name):
                add_node(joined, node.name, "Identity", twin.name, T=node.attr["dtype"].type)
            else:
                joined.node.add().CopyFrom(node)  # `append` would serialise it
        _flip_products(joined.node[first:], {name for name, twin in twins.items() if twin and twin.is_transposed})
        joined.library.function.extend(graph.library.function)
    return joined


def _users(graph: GraphDef) -> dict[str, list[NodeDef]]:
    users = collections.defaultdict(list)
    for node in graph.node:
        for tensor in node.input:
            users[node_name(tensor)].append(node)
    return users


def _twin(weight: NodeDef, users: Sequence[NodeDef], stored: dict[Hashable, str]) -> _Twin | None:
    """A weight that has none is added to `stored`."""
    value = value_of(weight)
    content = _content(value)
    if content in stored:
        return _Twin(stored[content], is_transposed=False)
    only_multiplies = bool(users) and all(user.op == "MatMul" for user in users)
    if only_multiplies and (twin := stored.get(_content(value.T))):
        return _Twin(twin, is_transposed=True)
    stored[content] = weight.name
    return None


def _content(value: np.ndarray) -> Hashable:
    return value.dtype, value.shape, hashlib.sha256(np.ascontiguousarray(value).data).digest()


def _flip_products(nodes: Sequence[NodeDef], transposed: set[str]) -> None:
    for node in nodes:
        for operand, attribute in zip(node.input, ["transpose_a", "transpose_b"], strict=False):
            if node_name(operand) in transposed:
                node.attr[attribute].b = not node.attr[attribute].b
