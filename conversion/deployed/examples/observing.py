"""Complete the shapes that TensorFlow cannot infer, from two runs that differ in every free size."""

from __future__ import annotations

import re

from conversion.deployed.control_flow import enclosed_nodes
from conversion.deployed.examples.feeds import Examples, NeedsExample
from conversion.deployed.graph import Graph, Shape, TensorType, Types
from conversion.deployed.inference.preparing import Inference
from conversion.deployed.session import Session
from tf_runtime.contract import node_name

_SIZED_BY_VALUES = re.compile("Where|Unique.*|.*NonMaxSuppression.*|CTC.*|StringSplit.*|DynamicPartition|ListDiff")


def completed_types(
    inference: Inference, inferred: Types, examples: Examples, session: Session
) -> dict[str, TensorType]:
    """Without feeds, and inside loops and branches, they stay as they were inferred."""
    graph, ends = inference.graph, inference.endpoints
    measurable = graph.ancestors(ends.outputs, fed=ends.inputs) - enclosed_nodes(graph)
    unsure = [
        name
        for name, each in inferred.items()
        if (node_name(name) in measurable or name in ends.inputs) and _is_incomplete(each)
    ]
    if not unsure:
        return dict(inferred)
    try:
        first, second = (session.shapes(feeds, unsure) for feeds in examples.contrasting())
    except NeedsExample:
        return dict(inferred)
    by_chance = sized_by_values(graph)
    types = dict(inferred)
    for name in unsure:
        rank = len(first[name])
        trusted_axes = 0 if node_name(name) in by_chance else 1 if examples.contrast_is_slight and rank > 2 else rank
        shape = _agreed(inferred[name].shape, first[name], second[name], trusted_axes)
        types[name] = TensorType(inferred[name].dtype, shape)
    return types


def sized_by_values(graph: Graph) -> set[str]:
    """The nodes after a search, whose results may have other sizes for other values."""
    return graph.descendants(node.name for node in graph if _SIZED_BY_VALUES.fullmatch(node.op))


def _is_incomplete(tensor_type: TensorType) -> bool:
    is_handle = tensor_type.dtype in ("resource", "variant")
    return not is_handle and (tensor_type.shape is None or None in tensor_type.shape[1:])


def _agreed(inferred: Shape | None, first: tuple[int, ...], second: tuple[int, ...], trusted_axes: int) -> Shape | None:
    """Among the first `trusted_axes`, a size that was the same in both runs is fixed."""
    if len(first) != len(second) or (inferred is not None and len(inferred) != len(first)):
        return inferred
    sizes = list(inferred or (None,) * len(first))
    for axis in range(trusted_axes):
        if first[axis] == second[axis]:
            sizes[axis] = first[axis]
    return tuple(sizes)
