"""Keep only what runs when clients feed and fetch."""

from __future__ import annotations

import collections
from collections.abc import Collection, Mapping

from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed.control_flow import enclosed_nodes
from conversion.deployed.graph import (
    Graph,
    TensorType,
    control_inputs,
    output_index,
    placeholder_node,
    rewire,
    type_code_in,
    type_code_of,
    typed_node,
)
from tf_runtime.contract import node_name


def with_placeholders(graph: Graph, fed: Mapping[str, TensorType]) -> Graph:
    """Each of `fed` becomes a placeholder, under the same tensor name."""
    by_node: dict[str, dict[int, TensorType]] = collections.defaultdict(dict)
    for name, tensor_type in fed.items():
        by_node[node_name(name)][output_index(name)] = tensor_type
    added: list[NodeDef] = []
    for name, types in by_node.items():
        added += _rest_of(graph, name, types) + _placeholders(name, types)
    return graph.with_nodes([*graph, *added])


def _placeholders(name: str, types: Mapping[int, TensorType]) -> list[NodeDef]:
    """A placeholder has only a result 0. So that `name:1` can be fed, an IdentityN stands in, and never runs."""
    if set(types) == {0}:
        return [placeholder_node(name, type_code_of(types[0].dtype), types[0].shape)]
    results = [types.get(index, TensorType("float32", None)) for index in range(max(types) + 1)]
    codes = [type_code_of(result.dtype) for result in results]
    holders = [placeholder_node(f"{name}/fed_{i}", codes[i], result.shape) for i, result in enumerate(results)]
    group = NodeDef(name=name, op="IdentityN", input=[holder.name for holder in holders])
    group.attr["T"].list.type.extend(codes)
    return [*holders, group]


def _rest_of(graph: Graph, name: str, fed: Collection[int]) -> list[NodeDef]:
    """The node under another name, if it has results that are read and not fed."""
    readers = graph.consumers(name)
    read = {tensor for reader in readers for tensor in graph.operands(reader) if node_name(tensor) == name}
    unfed = {tensor: f"{name}/unfed:{output_index(tensor)}" for tensor in read if output_index(tensor) not in fed}
    if not unfed:
        return []
    rewire(readers, unfed)
    rest = NodeDef()
    rest.CopyFrom(graph.nodes[name])
    rest.name = f"{name}/unfed"
    return [rest]


def simplified(graph: Graph, fed: Collection[str]) -> Graph:
    """Without devices, groups of copies, and the assertions and updates that a tensor only waits for."""
    enclosed = enclosed_nodes(graph)
    fed_nodes = set(map(node_name, fed))
    for node in graph:
        node.device = ""
        node.attr.pop("_class", None)
        if node.name not in enclosed and control_inputs(node):  # inside, they also hold a node in its branch or loop
            node.input[:] = [name for name in node.input if not name.startswith("^")]
    copied: dict[str, str] = {}
    for node in graph.in_order:
        if node.op == "IdentityN" and node.name not in fed_nodes:
            for index, operand in enumerate(graph.operands(node)):
                copied[f"{node.name}:{index}"] = copied.get(operand, operand)
    rewire(graph, copied)
    taps = [node for node in graph if node.op == "PlaceholderWithDefault" and node.name not in fed_nodes]
    copies = [typed_node(node.name, "Identity", node.input, T=type_code_in(node, "dtype")) for node in taps]
    return graph.with_nodes([*graph, *copies])
