"""TensorFlow 2 traces the model anew for each signature. Let those that compute the same share one copy of it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.control_flow import enclosed_nodes
from conversion.deployed.files.saved import Saved
from conversion.deployed.graph import Graph, output_index, rewire
from conversion.deployed.inference.declared import declared_type
from tf_runtime.contract import Signature, node_name

_CALLS = re.compile(r"((Stateful)?PartitionedCall(_\d+)?/)+")
_INCIDENTAL = {"frame_name", "_output_shapes", "_class"}


def with_shared_network(saved: Saved) -> Saved:
    """A signature that shares the first one's nodes keeps its keys, and is fed through the first one's placeholders."""
    if len(saved.signatures) < 2:
        return saved
    graph, signatures = saved.graph, dict(saved.signatures)
    first, *others = signatures
    for key in others:
        same_inputs = _same_inputs(graph, signatures[key], signatures[first])
        twins = _twins(graph, signatures[key], signatures[first], same_inputs) if same_inputs else {}
        if not any(graph.nodes[name].op in kinds.LAYERS for name in twins):
            continue
        own = [graph.nodes[name] for name in graph.ancestors(signatures[key].outputs.values())]
        shared = twins.keys() - enclosed_nodes(graph) - set(map(node_name, signatures[key].outputs.values()))
        read = {name for node in own for name in graph.operands(node) if node_name(name) in shared}
        rewire(own, {name: f"{twins[node_name(name)]}:{output_index(name)}" for name in read})
        graph = graph.with_nodes(graph)
        inputs = {each: same_inputs[name] for each, name in signatures[key].inputs.items()}
        signatures[key] = replace(signatures[key], inputs=inputs)
    fed = {name for signature in signatures.values() for name in signature.inputs.values()}
    unread = graph.descendants(name for name in saved.inputs if name not in fed) - graph.ancestors(saved.outputs)
    graph = graph.only(graph.ancestors(graph.nodes.keys() - unread))
    return replace(saved, graph=graph, signatures=signatures, inputs=[name for name in saved.inputs if name in fed])


def _same_inputs(graph: Graph, ours: Signature, theirs: Signature) -> dict[str, str]:
    """From each of our inputs to theirs of the same key and type. Empty unless all have one."""
    if len(ours.inputs) == len(theirs.inputs) == 1:
        pairs = dict(zip(ours.inputs.values(), theirs.inputs.values(), strict=True))
    elif ours.inputs.keys() == theirs.inputs.keys():
        pairs = {name: theirs.inputs[key] for key, name in ours.inputs.items()}
    else:
        return {}
    nodes = [(graph.node(one), graph.node(other)) for one, other in pairs.items()]
    alike = all(a.op == b.op == "Placeholder" and a != b and declared_type(a) == declared_type(b) for a, b in nodes)
    return pairs if alike else {}


def _twins(graph: Graph, ours: Signature, theirs: Signature, inputs: Mapping[str, str]) -> dict[str, str]:
    """From each of our nodes to the one of theirs that computes the same. Names only suggest the pairs."""
    their_nodes = graph.ancestors(theirs.outputs.values())
    by_inner_name = {_CALLS.sub("", name): name for name in sorted(their_nodes)}
    own = graph.ancestors(ours.outputs.values()) - their_nodes
    twins = {name: by_inner_name[inner] for name in own if (inner := _CALLS.sub("", name)) in by_inner_name}
    fed = {node_name(one): node_name(other) for one, other in inputs.items()}
    twins.update(fed)
    different = [
        name
        for name in own - fed.keys()
        if name not in twins or not _is_alike(graph, graph.nodes[name], graph.nodes[twins[name]], twins)
    ]
    spoilt = graph.descendants(different)
    return {name: twin for name, twin in twins.items() if name not in spoilt}


def _is_alike(graph: Graph, node: NodeDef, twin: NodeDef, twins: Mapping[str, str]) -> bool:
    translated = [
        f"{twins.get(node_name(name), node_name(name))}:{output_index(name)}" for name in graph.operands(node)
    ]
    attributes = [{key: each.attr[key] for key in each.attr if key not in _INCIDENTAL} for each in (node, twin)]
    is_repeatable = "Random" not in node.op and node.op not in {*kinds.PLACEHOLDERS, *kinds.VARIABLES}
    return (
        is_repeatable and node.op == twin.op and translated == graph.operands(twin) and attributes[0] == attributes[1]
    )
