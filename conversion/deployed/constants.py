"""The values of a graph's small constants, such as axes, rates and predicates, worked out without TensorFlow."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np
from tensorboard.compat.proto.node_def_pb2 import NodeDef
from tensorboard.compat.proto.types_pb2 import DT_FLOAT
from tensorboard.util.tensor_util import make_ndarray

from conversion.deployed import kinds
from conversion.deployed.graph import Graph, Types, flag_in, type_code_in
from conversion.graph import folding
from conversion.graph.operators import type_name

MOST_VALUES = 2**20
_MOST_STEPS = 40

_FUNCTIONS: dict[str, Callable[..., object]] = {
    **folding.POINTWISE,
    **dict.fromkeys(kinds.COPIES, lambda x: x),
    **dict.fromkeys(kinds.SWITCHES, lambda x, predicate=None: x),
    "Add": np.add,
    "Select": np.where,
    "Squeeze": np.squeeze,
    "Reshape": np.reshape,
    "Pack": lambda *values: np.stack(values),
    "ConcatV2": lambda *values: np.concatenate(values[:-1], int(values[-1])),
    "Range": lambda *bounds: np.array(range(*map(int, bounds))[:MOST_VALUES], np.int64),
}
COMPUTABLE = {*_FUNCTIONS, "Cast", *kinds.ENTERS}


class Constants:
    def __init__(self, graph: Graph, given: Mapping[str, np.ndarray] | None = None, types: Types | None = None) -> None:
        """`given` has the values of some tensors. With `types`, ranks and fixed shapes are constants too."""
        self._graph, self._types = graph, types or {}
        self.known: dict[str, np.ndarray | None] = dict(given or {})

    def value(self, tensor: str, steps_left: int = _MOST_STEPS) -> np.ndarray | None:
        """None unless it is constant, small, and simple to compute."""
        if tensor not in self.known and steps_left:
            self.known[tensor] = self._computed(self._graph.node(tensor), steps_left - 1)
        return self.known.get(tensor)

    def number(self, tensor: str) -> float | None:
        value = self.value(tensor)
        return float(value.item()) if value is not None and value.size == 1 and value.dtype.kind in "biuf" else None

    def integers(self, tensor: str) -> list[int] | None:
        value = self.value(tensor)
        return value.ravel().tolist() if value is not None and value.dtype.kind in "iu" else None

    def sizes(self, tensor: str) -> list[int | None] | None:
        """The entries of a shape that may be only partly constant."""
        node = self._graph.node(tensor)
        if node.op != "Pack":
            entries = self.integers(tensor)
            return None if entries is None else list(entries)
        numbers = map(self.number, self._graph.operands(node))
        return [int(number) if number is not None and math.isfinite(number) else None for number in numbers]

    def _computed(self, node: NodeDef, steps_left: int) -> np.ndarray | None:
        operands = self._graph.operands(node)
        if node.op == "Const":
            return stored_value(node) if math.prod(stored_shape(node)) <= MOST_VALUES else None
        if node.op in ("Rank", "Shape"):
            shape = self._types[operands[0]].shape if operands[0] in self._types else None
            if shape is None or (node.op == "Shape" and None in shape):
                return None
            return np.array(shape if node.op == "Shape" else len(shape), np.int64)
        if node.op not in COMPUTABLE or (node.op in kinds.ENTERS and not flag_in(node, "is_constant")):
            return None
        values = []
        for operand in operands[:1] if node.op in kinds.SWITCHES else operands:
            value = self.value(operand, steps_left)
            if value is None:
                return None
            values.append(value)
        return _applied(node, values)


def _applied(node: NodeDef, values: list[np.ndarray]) -> np.ndarray | None:
    if math.prod(value.size for value in values) > MOST_VALUES:  # which bounds what broadcasting can make
        return None
    try:
        with np.errstate(all="ignore"):
            if node.op == "Cast":
                return values[0].astype(type_name(type_code_in(node, "DstT")))
            return values[0] if node.op in kinds.ENTERS else np.asarray(_FUNCTIONS[node.op](*values))
    except (TypeError, ValueError, OverflowError, IndexError):  # TensorFlow refuses such operands when it loads them
        return None


def stored_shape(constant: NodeDef) -> tuple[int, ...]:
    return tuple(dim.size for dim in constant.attr["value"].tensor.tensor_shape.dim)


def stored_value(constant: NodeDef) -> np.ndarray | None:
    """It may be read-only. None for a type that NumPy lacks, or a damaged tensor."""
    tensor = constant.attr["value"].tensor
    try:
        if tensor.dtype == DT_FLOAT and (content := tensor.tensor_content):  # make_ndarray would copy it twice more
            return np.frombuffer(content, np.float32).reshape(stored_shape(constant))
        return make_ndarray(tensor)
    except (TypeError, ValueError, KeyError):
        return None
