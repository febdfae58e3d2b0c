"""What stops a GraphDef from loading or running in TensorFlow 1.15."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

from conversion.graph.operators import operator, type_name
from conversion.graph.serialise import PRODUCER
from tf_runtime.errors import abridged
from tf_runtime.safety import all_nodes


def obstacles(graph_def: Any, current: bool = False) -> list[str]:
    """One line for each cause. With `current`, those of our own graphs that current TensorFlow shares."""
    functions = {function.signature.name for function in graph_def.library.function}
    nodes = collections.defaultdict(list)
    for node in all_nodes(graph_def):
        for cause in () if node.op in functions else _causes(node, current):
            nodes[cause].append(node.name)
    if graph_def.versions.min_consumer > PRODUCER and not current:
        return [f"the graph asks for format version {graph_def.versions.min_consumer}, past its {PRODUCER}"]
    return [f"{cause} (in {abridged(names, 3)})" for cause, names in nodes.items()]


def _causes(node: Any, current: bool) -> Iterator[str]:
    definition = operator(node.op)
    if definition is None:
        yield f"there is no operator {node.op}"
        return
    for name in node.attr:
        if name not in definition.attributes and not name.startswith("_"):
            yield f"{node.op} has no attribute {name}"
    kernels = definition.current_types if current else definition.types
    if kernels is None:
        yield f"{node.op} has no CPU kernel"
    for name, types in (kernels or {}).items():
        kind = type_name(node.attr[name].type) if name in node.attr else None
        if kind and kind not in types and kind not in ("string", "resource") and not kind.startswith("q"):
            yield f"{node.op} has no CPU kernel for {kind}"
    if "padding" in node.attr and node.attr["padding"].s == b"EXPLICIT" and not node.op.startswith("Conv2D"):
        yield f"{node.op} has no explicit padding"
    if node.op == "DepthwiseConv2dNative" and "dilations" in node.attr and set(node.attr["dilations"].list.i) - {1}:
        yield "DepthwiseConv2dNative silently ignores dilation"
    if "_groups" in node.attr and not current:
        yield f"{node.op} has no groups"
