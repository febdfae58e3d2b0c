"""Outputs that hold a class, as a position or as a label that was looked up."""

from __future__ import annotations

from conversion.deployed import kinds
from conversion.deployed.constants import Constants
from conversion.deployed.graph import reachable
from conversion.deployed.model import Deployed

_PICKS = {"ArgMax", "TopK", "TopKV2"}


def class_count(model: Deployed, tensor: str) -> int | None:
    """Among how many values the ArgMax or top k picks that `tensor` comes from. None if there is none."""
    graph = model.graph

    def sources(name: str) -> list[str]:
        node = graph.node(name)
        is_end = node.op in _PICKS | kinds.READS_ONLY_SHAPE or node.name in model.parts.learnt
        return [] if is_end else graph.operands(node)

    counts = set()
    for node in map(graph.node, reachable([tensor], sources)):
        if node.op in _PICKS and node.name in model.parts.back | model.parts.network:
            values, *others = graph.operands(node)
            axes = Constants(graph).integers(others[0]) if node.op == "ArgMax" else [-1]
            shape = model.types[values].shape
            counts.add(shape[axes[0]] if shape and axes else None)
    return counts.pop() if len(counts) == 1 else None
