"""Let a part compute a shape from a tensor that it has, where the graph took it from one that a cut hides.

before:  Reshape(softmax, Shape(hidden))
after:   Reshape(softmax, Pack(Shape(logits)[0], 1, 1, 10))
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from conversion.deployed import kinds
from conversion.deployed.constants import Constants
from conversion.deployed.examples.feeds import Examples, NeedsExample
from conversion.deployed.graph import Graph, Types, constant_node, number_in, type_code_of, typed_node
from conversion.deployed.parts.cutting import Parts
from conversion.deployed.session import Session

Size = int | tuple[str, int]  # a number, or an axis of another tensor


def without_cuts_at_shapes(graph: Graph, types: Types, parts: Parts, examples: Examples, session: Session) -> Graph:
    """Gives `graph` itself if there is nothing to change."""
    inputs, outputs = ([cut.name for cut in cuts] for cuts in (parts.inputs, parts.outputs))
    nodes = []
    for name in [*inputs, *outputs]:
        node = graph.node(name)
        if node.op == "Shape":
            at_hand = inputs if name in inputs else [*outputs, *inputs]
            at_hand = [each for each in at_hand if graph.node(each).op != "Shape"]
            sizes = _sizes(graph, types, node, at_hand, examples, session)
            nodes += _packed(node, sizes, types) if sizes else []
    return graph.with_nodes([*graph, *nodes]) if nodes else graph


def _sizes(
    graph: Graph, types: Types, node: NodeDef, at_hand: Sequence[str], examples: Examples, session: Session
) -> list[Size] | None:
    [hidden] = graph.operands(node)
    shape = types[hidden].shape or ()
    twin = next((name for name in at_hand if _is_elementwise_from(graph, types, name, hidden)), None)
    needed = _axes_read(graph, node, len(shape))
    sizes: list[Size] = []
    for axis, size in enumerate(shape):
        if size is not None or axis not in needed:
            sizes.append(-1 if size is None else size)
        elif source := (twin, axis) if twin else _same_batch(hidden, axis, at_hand, examples, session):
            sizes.append(source)
        else:
            return None
    return sizes


def _is_elementwise_from(graph: Graph, types: Types, tensor: str, source: str) -> bool:
    node = graph.node(tensor)
    while tensor != source and node.op in kinds.ELEMENTWISE:
        tensor, *others = graph.operands(node)
        if any(types[name].rank not in (0, 1) for name in others):
            return False
        node = graph.node(tensor)
    return tensor == source


def _axes_read(graph: Graph, node: NodeDef, rank: int) -> set[int]:
    constants, axes = Constants(graph), set()
    for reader in graph.consumers(node.name):
        is_one_entry = reader.op == "StridedSlice" and number_in(reader, "shrink_axis_mask") == 1
        begin = constants.integers(graph.operands(reader)[1]) if is_one_entry and rank else None
        axes |= {begin[0] % rank} if begin else set(range(rank))
    return axes


def _same_batch(
    hidden: str, axis: int, at_hand: Sequence[str], examples: Examples, session: Session
) -> tuple[str, int] | None:
    """Other free sizes could be equal on the examples, and yet differ by a rounding on a client's input."""
    try:
        runs = [(batch, examples.feeds(batch=batch)) for batch in (3, 7)]
    except NeedsExample:
        return None
    seen = [(batch, session.shapes(feeds, [hidden, *at_hand])) for batch, feeds in runs]
    for name in at_hand:
        if all(shapes[name][:1] == shapes[hidden][axis : axis + 1] == (batch,) for batch, shapes in seen):
            return name, 0
    return None


def _packed(node: NodeDef, sizes: Sequence[Size], types: Types) -> list[NodeDef]:
    dtype = types[f"{node.name}:0"].dtype
    code, nodes, entries = type_code_of(dtype), [], []
    for axis, size in enumerate(sizes):
        name = f"{node.name}/axis_{axis}"
        entries.append(name)
        if isinstance(size, int):
            nodes.append(constant_node(name, np.array(size, dtype)))
            continue
        source, place = size
        shape = typed_node(f"{name}/Shape", "Shape", [source], T=type_code_of(types[source].dtype), out_type=code)
        bounds = [
            constant_node(f"{name}/{role}", np.array([value], np.int32))
            for role, value in (("begin", place), ("end", place + 1), ("strides", 1))
        ]
        operands = [shape.name, *(bound.name for bound in bounds)]
        entry = typed_node(name, "StridedSlice", operands, T=code, Index=types_pb2.DT_INT32)
        entry.attr["shrink_axis_mask"].i = 1
        nodes += [shape, *bounds, entry]
    pack = typed_node(node.name, "Pack", entries, T=code)
    pack.attr["N"].i = len(entries)
    return [*nodes, pack]
