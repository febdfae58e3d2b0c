"""Complete the shapes that TensorFlow cannot infer, from two runs that differ in every free size."""

from __future__ import annotations

import re

from conversion.deployed.control_flow import enclosed_nodes
from conversion.deployed.examples.feeds import Examples, NeedsExample
from conversion.deployed.graph import Shape, TensorType, Types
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
    by_chance = graph.descendants(node.name for node in graph if _SIZED_BY_VALUES.fullmatch(node.op))
    types = dict(inferred)
    for name in unsure:
        shape = _agreed(inferred[name].shape, first[name], second[name], node_name(name) not in by_chance)
        types[name] = TensorType(inferred[name].dtype, shape)
    return types


def _is_incomplete(tensor_type: TensorType) -> bool:
    is_handle = tensor_type.dtype in ("resource", "variant")
    return not is_handle and (tensor_type.shape is None or None in tensor_type.shape[1:])


def _agreed(inferred: Shape | None, first: tuple[int, ...], second: tuple[int, ...], trusted: bool) -> Shape | None:
    if len(first) != len(second) or (inferred is not None and len(inferred) != len(first)):
        return inferred
    sizes = zip(inferred or (None,) * len(first), first, second, strict=True)
    return tuple(one if known is None and trusted and one == other else known for known, one, other in sizes)
