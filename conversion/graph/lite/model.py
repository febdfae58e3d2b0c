"""A Lite model in memory. It follows Lite's schema.fbs, with objects where that has indices."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

Option = int | float | bool


class Quantisation(NamedTuple):
    """A real number is `(integer - zero_point) * scale`. With several scales, each is for one slice along `axis`."""

    scales: np.ndarray
    zero_point: int = 0
    axis: int = 0


@dataclass(eq=False)
class Value:
    dtype: np.dtype  # strings are objects
    shape: list[int | None] | None
    data: np.ndarray | None = None  # a constant's; for strings, the bytes in which Lite packs them
    name: str = ""
    quantisation: Quantisation | None = None

    @classmethod
    def constant(cls, data: np.ndarray, quantisation: Quantisation | None = None) -> Value:
        return cls(data.dtype, list(data.shape), data, quantisation=quantisation)


@dataclass(eq=False)
class Node:
    operator: str  # as in the schema's BuiltinOperator
    inputs: list[Value]
    outputs: list[Value]
    options: dict[str, Option] = field(default_factory=dict)  # by the schema's names
    bodies: dict[str, Subgraph] = field(default_factory=dict)  # by the options that give their places in the file
    version: int = 1  # of its kernel, at least


@dataclass(eq=False)
class Subgraph:
    """The main one stands for the whole model. Lite runs every node, in order, whether or not an output needs it."""

    inputs: list[Value]
    outputs: list[Value]
    nodes: list[Node]

    def with_bodies(self) -> list[Subgraph]:
        bodies = [body for node in self.nodes for body in node.bodies.values()]
        return [self, *(inner for body in bodies for inner in body.with_bodies())]

    def values(self) -> list[Value]:
        inner = (value for node in self.nodes for value in (*node.inputs, *node.outputs))
        return list(dict.fromkeys([*self.inputs, *inner, *self.outputs]))

    def users(self) -> dict[Value, list[Node]]:
        users = collections.defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                users[value].append(node)
        return users

    def leading_to(self, values: Iterable[Value]) -> list[Node]:
        """The nodes that `values` depend on, in order."""
        needed, nodes = set(values), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                nodes.append(node)
        return nodes[::-1]

    def substitute(self, replacements: Mapping[Value, Value]) -> None:
        """Changes what the nodes read."""
        for node in self.nodes:
            node.inputs = [replacements.get(value, value) for value in node.inputs]

    def separate_outputs(self, names: Sequence[str] = (), in_loop: bool = False) -> None:
        """Lite wants each output to be a tensor of its own that a node writes, so any other is copied.

        A variable that a loop leaves unchanged need not be.
        """
        written = {value for node in self.nodes for value in node.outputs}
        for place, value in enumerate(self.outputs):
            if value not in written and not (in_loop and value is self.inputs[place]):
                self.outputs[place] = self.copy_of(value)
            written.discard(value)
        for value, name in zip(self.outputs, names, strict=False):
            value.name = name

    def copy_of(self, value: Value) -> Value:
        if value.shape is not None and None not in value.shape:
            shape = Value.constant(np.array(value.shape, np.int32))
        else:
            shape = Value(np.dtype(np.int32), [None if value.shape is None else len(value.shape)])
            self.nodes.append(Node("SHAPE", [value], [shape]))
        copy = Value(value.dtype, value.shape, quantisation=value.quantisation)
        self.nodes.append(Node("RESHAPE", [value, shape], [copy]))
        return copy


ABSENT = Value(np.dtype(np.float32), None)  # in the place of an optional operand
