"""What stops a GraphDef from loading or running in a target."""

from __future__ import annotations

import collections
from collections.abc import Iterator

from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.graph.operators import type_name
from conversion.graph.targets import CURRENT, DEFAULT_TARGET, TARGETS, Target, target_named
from tf_runtime.errors import abridged
from tf_runtime.safety import all_nodes


def obstacles(graph_def: GraphDef, target: str = DEFAULT_TARGET) -> list[str]:
    """One line for each cause."""
    consumer = target_named(target)
    wanted, known = graph_def.versions.min_consumer, consumer.operators.graph_version
    if wanted > known:
        return [f"the graph asks for format version {wanted}, past its {known}"]
    functions = {function.signature.name for function in graph_def.library.function}
    nodes = collections.defaultdict(list)
    for node in all_nodes(graph_def):
        for cause in () if node.op in functions else causes_in(node, consumer):
            nodes[cause].append(node.name)
    return [f"{cause} (in {abridged(names, 3)})" for cause, names in nodes.items()]


def obstacles_by_release(graph_def: GraphDef) -> dict[str, list[str]]:
    """For each of the TensorFlows that are older than the current one."""
    releases = [target for target in TARGETS.values() if target.oldest_tensorflow and target is not CURRENT]
    return {target.name: obstacles(graph_def, target.name) for target in releases}


def causes_in(node: NodeDef, target: Target) -> Iterator[str]:
    definition = target.operators.get(node.op)
    if definition is None:
        yield f"there is no operator {node.op}"
        return
    operands = sum(not name.startswith("^") for name in node.input)
    if operands > len(definition.inputs) and not any(argument.list_attribute for argument in definition.inputs):
        yield f"{node.op} takes only {len(definition.inputs)} of its {operands} operands"
    for name in node.attr:
        if name not in definition.attributes and not name.startswith("_"):
            yield f"{node.op} has no attribute {name}"
    if definition.types is None:
        yield f"{node.op} has no CPU kernel"
    for name, types in (definition.types or {}).items():
        kind = type_name(node.attr[name].type) if name in node.attr else None
        if kind and kind not in types and _is_recorded(kind):
            yield f"{node.op} has no CPU kernel for {kind}"
    for limit in target.limits:
        if cause := limit(node):
            yield cause


def _is_recorded(kind: str) -> bool:
    """The tables leave out strings, resources and quantised types."""
    return kind not in ("string", "resource") and not kind.startswith("q")
