"""Refuse a damaged graph at the door, so that what walks it need not look where it steps."""

from __future__ import annotations

import collections
import re
from collections.abc import Sequence
from pathlib import Path

from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.constants import stored_shape
from conversion.deployed.graph import Graph, operands, output_index
from conversion.graph.operators import TENSORFLOW
from tf_runtime.contract import node_name
from tf_runtime.errors import InputError, printable
from tf_runtime.safety import known_operators

_NAME = r"[^:^\s][^:\s]*"
_INPUT = re.compile(rf"\^{_NAME}|{_NAME}(:\d{{1,9}})?", re.ASCII)
_MOST_BYTES = 2**31  # a constant may be stored as one value and a shape


def checked_graph(graph_def: GraphDef, file: Path) -> Graph:
    require_well_formed(graph_def.node, str(file))
    graph = Graph.of(graph_def)
    require_no_cycle(graph)
    return graph


def require_well_formed(nodes: Sequence[NodeDef], subject: str) -> None:
    if not nodes or not all(node.op and re.fullmatch(_NAME, node.name) for node in nodes):
        raise InputError(f"cannot read {subject} as a TensorFlow graph: it holds no graph")
    by_name = {node.name: node for node in nodes}
    counts = collections.Counter(node.name for node in nodes)
    for node in nodes:
        problem = "is not the only node of that name" if counts[node.name] > 1 else _problem(node, by_name)
        if problem:
            raise InputError(printable(f"{subject} is malformed: {node.name} ({node.op}) {problem}"))


def require_no_cycle(graph: Graph) -> None:
    _ = graph.in_order


def _problem(node: NodeDef, by_name: dict[str, NodeDef]) -> str | None:
    for name in node.input:
        if not _INPUT.fullmatch(name) or node_name(name) not in by_name:
            return f"uses the node {name}, which the graph lacks"
        if not _has_result(by_name[node_name(name)], output_index(name)):
            return f"uses {name}, but that node has no such result"
    if not _has_enough_operands(node):
        return f"has {len(operands(node))} operands, which is not what that operator takes"
    if node.op == "Const":
        return _constant_problem(node)
    return None


def is_tensor(graph: Graph, name: str) -> bool:
    is_spelt_right = re.fullmatch(rf"{_NAME}:\d{{1,3}}", name, re.ASCII)
    return bool(is_spelt_right) and name in graph and _has_result(graph.node(name), output_index(name))


def _has_result(node: NodeDef, index: int) -> bool:
    if node.op == "IdentityN":
        return index < len(operands(node))
    definition = TENSORFLOW.get(node.op)
    if definition is None or any(result.list_attribute for result in definition.outputs):
        return True  # TensorFlow checks these when it loads the graph
    return index < max(len(definition.outputs), 1)


def _has_enough_operands(node: NodeDef) -> bool:
    definition, count = TENSORFLOW.get(node.op), len(operands(node))
    if node.op not in known_operators() and node.op != "RestoreV2" and not kinds.FILLS_TABLE.fullmatch(node.op):
        return True  # it is refused, if it would run
    if definition is None:
        return count > 0 or "Random" not in node.op and node.op not in kinds.ELEMENTWISE
    single = sum(not argument.list_attribute for argument in definition.inputs)
    if node.op in {*kinds.MERGES, *kinds.CONCATENATIONS, "AddN", "Pack", "ShapeN"}:
        return count > single
    return count == single if single == len(definition.inputs) else count >= single


def _constant_problem(node: NodeDef) -> str | None:
    if "value" not in node.attr or "dtype" not in node.attr:
        return "has no value"
    size = 1
    for side in stored_shape(node):
        size *= side
        if not 0 <= size <= _MOST_BYTES or side < 0:
            return f"has a shape that is negative, or past the limit of {_MOST_BYTES:,} values"
    return None
