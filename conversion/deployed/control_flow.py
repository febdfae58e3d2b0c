"""Which nodes lie inside a loop or a conditional."""

from __future__ import annotations

from conversion.deployed import kinds
from conversion.deployed.graph import Graph
from tf_runtime.contract import node_name


def enclosed_nodes(graph: Graph) -> set[str]:
    """The nodes whose results exist once for each step of a loop, or only if a branch is taken. None can be fetched."""
    if not any(node.op in kinds.SWITCHES or node.op in kinds.ENTERS for node in graph):
        return set()
    depths: dict[str, int] = {}
    for node in graph.in_order:
        depth = max((depths.get(node_name(name), 0) for name in node.input), default=0)
        operators = [graph.node(name).op for name in graph.operands(node)]
        opens_branch = node.op in kinds.SWITCHES and "LoopCond" not in operators
        closes_branch = node.op in kinds.MERGES and not any(op.endswith("NextIteration") for op in operators)
        if node.op in kinds.ENTERS or opens_branch:
            depth += 1
        elif node.op in kinds.EXITS or closes_branch:
            depth -= 1
        depths[node.name] = max(depth, 0)
    return {name for name, depth in depths.items() if depth}
