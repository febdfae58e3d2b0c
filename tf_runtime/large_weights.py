"""Check a graph whose weights are too large to be its constants.

As TensorFlow loads and optimises a graph, it holds some fourteen copies of each constant, and one of each variable. So
the largest constants become variables with the same names and values. All other nodes stay as they were saved, and are
optimised as they are for a client.
"""

from __future__ import annotations

import uuid
from typing import TYPE_CHECKING

import numpy as np

from .graphs import tensorflow

if TYPE_CHECKING:
    import tensorflow as tf
    from tensorboard.compat.proto.graph_pb2 import GraphDef
    from tensorboard.compat.proto.node_def_pb2 import NodeDef

MAX_CONSTANT_BYTES = 10**8  # a graph with no more is left as it is
MAX_EXAMINED_BYTES = 2**22  # of the constants that stay in a graph that is run for many sets of fetches


class LargeWeights:
    def __init__(self) -> None:
        self._scope = f"torch2pb/weights_{uuid.uuid4().hex}"  # a name that no graph has
        self._values: dict[str, np.ndarray] = {}  # by the tensor that each is fed to
        self._assignments: list[str] = []

    def taken_from(self, graph_def: GraphDef, most_bytes: int) -> GraphDef:
        """A new graph, since a message frees none of its memory until all of it goes."""
        chosen = _largest(graph_def, most_bytes)
        lighter = type(graph_def)(versions=graph_def.versions, library=graph_def.library)
        for node in graph_def.node:
            if node.name in chosen:
                self._add_variable(lighter, node)
            else:
                lighter.node.extend([node])
        return lighter

    def restore(self, session: tf.compat.v1.Session) -> None:
        if self._assignments:
            session.run(self._assignments, self._values)
        self._values.clear()

    def _add_variable(self, graph_def: GraphDef, constant: NodeDef) -> None:
        tensor, scope = constant.attr["value"].tensor, f"{self._scope}/{len(self._assignments)}"
        variable = graph_def.node.add(name=f"{scope}/variable", op="VarHandleOp")
        fed = graph_def.node.add(name=f"{scope}/value", op="Placeholder")
        assignment = graph_def.node.add(name=f"{scope}/assign", op="AssignVariableOp", input=[variable.name, fed.name])
        reading = graph_def.node.add(name=constant.name, op="ReadVariableOp", input=[variable.name])
        variable.attr["shared_name"].s = variable.name.encode()
        for node in (variable, fed):
            node.attr["shape"].shape.CopyFrom(tensor.tensor_shape)
        for node in (variable, fed, assignment, reading):
            node.attr["dtype"].type = tensor.dtype
        numbers = np.frombuffer(tensor.tensor_content, tensorflow().as_dtype(tensor.dtype).as_numpy_dtype)
        self._values[f"{fed.name}:0"] = numbers.reshape(_shape(constant))
        self._assignments.append(assignment.name)


def _largest(graph_def: GraphDef, most_bytes: int) -> set[str]:
    """As few constants as will bring the rest within `most_bytes`."""
    sizes = {node.name: _movable_bytes(node) for node in graph_def.node}
    chosen, remaining = set(), sum(sizes.values())
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if remaining <= most_bytes:
            break
        chosen.add(name)
        remaining -= sizes[name]
    return chosen


def _movable_bytes(node: NodeDef) -> int:
    """A constant with an input waits for it inside a loop or a branch, where no variable can be."""
    if node.op != "Const" or node.input or not node.attr["value"].tensor.tensor_content:
        return 0
    dtype = tensorflow().as_dtype(node.attr["value"].tensor.dtype)
    return dtype.size * int(np.prod(_shape(node))) if dtype.is_floating or dtype.is_integer else 0


def _shape(constant: NodeDef) -> list[int]:
    return [dim.size for dim in constant.attr["value"].tensor.tensor_shape.dim]
