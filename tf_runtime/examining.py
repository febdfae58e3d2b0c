"""What the parent needs to know of an old graph, and only TensorFlow can tell."""

from __future__ import annotations

import collections
from typing import Mapping, Sequence

import numpy as np

from .graphs import Graph, tensorflow

_SHAPES_PER_NODE = 32  # a node keeps all its operands in memory until the last is ready


def measure(graph: Graph, feeds: Mapping[str, np.ndarray], tensors: Sequence[str]) -> list[list[int]]:
    """The shapes of `tensors` on these feeds. Fetching the tensors themselves would hold them all at once."""
    by_type = collections.defaultdict(list)
    for name in dict.fromkeys(tensors):
        if name not in graph.shape_tensors:
            tensor = graph.session.graph.get_tensor_by_name(name)
            by_type[tensor.dtype.base_dtype].append(tensor)
    with graph.session.graph.as_default():
        for alike in by_type.values():
            for start in range(0, len(alike), _SHAPES_PER_NODE):
                group = alike[start : start + _SHAPES_PER_NODE]
                shapes = tensorflow().raw_ops.ShapeN(input=group, name="torch2pb/shapes")
                graph.shape_tensors.update({tensor.name: shape.name for tensor, shape in zip(group, shapes)})
    return [shape.tolist() for shape in graph.run(feeds, [graph.shape_tensors[name] for name in tensors])]


def name_results(operators: Sequence[str]) -> dict[str, list[tuple[str, str]]]:
    """For each that is an operator: each result's name and, for a list, the attribute that gives its length."""
    tensorflow()
    from tensorflow.python.framework import op_def_registry

    look_up = getattr(op_def_registry, "get", None) or op_def_registry.get_registered_ops().get  # in TensorFlow 1
    definitions = filter(None, map(look_up, operators))
    return {
        definition.name: [(each.name, each.number_attr or each.type_list_attr) for each in definition.output_arg]
        for definition in definitions
    }
